"""The virtual card: a stand-in for the amdgpu driver, and an interpreter of the cards' code."""
