"""A build's folder: its manifest, its layout, and copies of it."""
