"""Finding the run settings and build options that are really faster on the owner's cards."""
