"""The build benchmark. `python -m ci.benchmark --help` lists its rows; docs/speed.md has results."""
