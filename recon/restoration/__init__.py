"""Restore plain pictures and cubes, with the priors and solvers of reconstruction."""
