"""Compiles Python loops to native code that keeps Python's and NumPy's meaning.

    tracing   decides what becomes of each loop of a traced function
    cases     runs the cases of a batch as a loop
    steps     makes a compiled loop a step of the replay, with its `tails`
    untraced  runs a loop that does not compile as a whole, on real values
    captures  reads what a loop uses from outside, and `guarded` does so through the tracer
    runner    compiles a loop, and calls the native code
    reading   turns what that hands over into Python objects, and `heap` its lists
    scans/    makes a scan of a loop, under a gradient and on a GPU
    nests/    runs independent rounds in lanes and on threads
    emit/     specialises the instructions to the types at hand, with `rules/` for the functions that they call
    front/    from a function's source to instructions, and the interpreter of those

Native code does only the usual case of each operation. Before any other, such as an index out of bounds or an integer
that outgrows 64 bits, it *bails out*: it hands over its variables, and Python goes on from that very operation.
"""
