"""ROCm toolchains: finding, installing and checking them."""
