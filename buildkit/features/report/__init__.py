"""The history as one HTML page, and as Markdown for a bug report."""
