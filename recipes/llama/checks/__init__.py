"""Checks of a llama.cpp artifact."""
