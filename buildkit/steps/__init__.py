"""The kinds of work that a recipe can ask for."""
