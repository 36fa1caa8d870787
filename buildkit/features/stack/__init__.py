"""The software around a build: PyTorch, requirements files, settings and container images."""
