"""The command line: options in, Rich or JSON out, and no logic."""
