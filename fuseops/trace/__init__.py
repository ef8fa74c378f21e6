"""Tracing: runs a function on proxies, which record a graph, and the guards under which it can be replayed.

A call runs through these in order:

    entry      begins the trace, and falls back on the plain function if it fails
    tracer     holds its state, and `phase` how far it has got
    python/    copies the function, so that what it reads from outside comes as proxies, and guards those reads
    calls      decides what becomes of each operation on a proxy, which is one of these:
      rules/     NumPy's functions add nodes to the graph, through arrays/
      labelled/  pandas and xarray objects are taken apart
      state/     anything else runs untraced, once the pending work has been planned and run
    replay/    writes the replay
"""
