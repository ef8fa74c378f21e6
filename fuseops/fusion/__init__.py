"""Fusion: which nodes share a kernel, and the loops and buffers that follow. It knows no target."""
