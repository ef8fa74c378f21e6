"""Writes the replay of a trace, and decides when a call is better left to NumPy."""
