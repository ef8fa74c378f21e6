"""Tracing: runs a function on proxies, which record a graph, and the guards under which it can be replayed.

A call runs through these files in order:

    entry        begins the trace, and falls back on the plain function if it fails
    tracer       holds its state
    scopes       copies the function, so that what it reads from outside comes as proxies
    proxies      hand each operation to the tracer
    calls        decides what becomes of it, which is one of these:
      twins        NumPy's functions add nodes, through elementwise, writes, masks and scans
      host         work on numbers is done at once
      objects      reads from other objects are guarded
      labelled     pandas and xarray objects are taken apart
      boundary     anything else runs untraced, with the care that its effects call for
    pending      has the graph planned and run
    recorder     writes the replay
"""
