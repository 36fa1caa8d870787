"""Turns a request into a plan, and a plan into stored components."""
