"""Records work on arrays as graph nodes, for the NumPy rules."""
