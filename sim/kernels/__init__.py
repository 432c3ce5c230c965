"""Compiled loops for the CPU, and the means to write them. They know nothing of optics."""
