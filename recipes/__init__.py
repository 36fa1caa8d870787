"""The recipes that ship with buildkit, installed as `buildkit_recipes`."""
