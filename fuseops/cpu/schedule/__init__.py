"""Chooses how a kernel runs: its nest, its tiles, and the jobs that the runtime is given."""
