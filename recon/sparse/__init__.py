"""Sparse models: dictionaries of patches, and convolutional filters."""
