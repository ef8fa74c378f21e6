"""Functions from a graph to a graph. Those that only prepare for fusion are in `fusion/rewrites/`."""
