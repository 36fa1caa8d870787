"""Writing, naming and installing wheels."""
