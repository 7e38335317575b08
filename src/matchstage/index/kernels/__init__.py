"""Numba kernels and formulas that the indexes share."""
