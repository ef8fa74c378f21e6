"""Writes the code of GPU kernels, and hands it to numba-cuda."""
