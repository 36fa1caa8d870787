"""Cached, checked HIP builds for AMD GPUs."""
