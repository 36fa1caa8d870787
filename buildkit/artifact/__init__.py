"""What a build leaves: ELF files, GPU code objects and manifests."""
