"""Source trees: naming, fetching, unpacking and patching them."""
