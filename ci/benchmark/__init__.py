"""The build benchmark. docs/speed.md gives its method and results."""
