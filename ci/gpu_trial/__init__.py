"""The trial of the validation ladder on a real GPU."""
