"""Fitting a wheel to the torch of a Python environment."""
