"""Readers of ELF files, offload bundles and kernels, and the slimming of libraries."""
