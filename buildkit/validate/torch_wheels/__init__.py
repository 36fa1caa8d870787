"""Checks of wheels that run beside a torch."""
