"""Profiles: stable links to builds, which move only to a build that has been checked."""
