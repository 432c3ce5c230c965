"""Design a binary mask: a tile that repeats over the aperture."""
