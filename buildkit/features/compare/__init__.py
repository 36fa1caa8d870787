"""How two builds differ: in what they were made from, in their kernels, and in speed."""
