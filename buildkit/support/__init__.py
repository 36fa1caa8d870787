"""Plumbing: processes, pip, files, downloads, progress and the home."""
