"""Tracing: runs a function on proxies, which record a graph, and the guards under which it can be replayed.

Each part imports only those below it:

    entry            begins a trace, and falls back on the plain function if it fails
    sizes/           makes symbols of the sizes that change from trace to trace
    function_tracer  joins the parts below to the tracer
    ending           runs the last kernels, and writes a replay's deferred effects and result
    calls            decides what becomes of each operation on a proxy: a rule, a copied function, or a break
    python/, numpy/  functions, objects and containers from outside; NumPy's own Python code
    untraced/        the steps that NumPy, Python or compiled code does itself
    floats           `math` on a scalar that a kernel computes
    paths            the branches of a batch's case, each of which is traced
    deferred         Python numbers that a kernel is still to compute
    host, flushing   work on numbers alone; planning and running the pending work on arrays
    stability        whether a call changes what its own guards check
    tracer           the transitions between a trace's phases
    recording        the state of a trace
    journal/         every read of outside state, and every effect on it
    state/, loops/   the other parts of that state
    replay/          writes the replay
"""
