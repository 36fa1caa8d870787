"""Each check takes a Machine and yields findings."""
