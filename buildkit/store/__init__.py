"""The content-addressed cache of components."""
