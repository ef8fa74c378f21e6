"""Writes the code of kernels: the SIMD loop nests, and the routines that move their operands."""
