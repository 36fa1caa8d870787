"""Checks that an artifact works."""
