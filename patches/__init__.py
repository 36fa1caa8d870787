"""Patches by recipe, installed as `buildkit_patches`."""
