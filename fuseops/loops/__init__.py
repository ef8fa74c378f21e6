"""Compiles Python loops to native code that keeps Python's and NumPy's meaning.

    tracing   offers each long loop of a traced function, and makes a compiled one a step of the replay
    captures  reads what a loop uses from outside, through the tracer
    runner    calls the native code, and has Python finish whatever that leaves
    reading   turns what the native code hands over into Python objects
    emit/     specialises the instructions to the types at hand
    front/    from a function's source to instructions, and the interpreter of those

Native code does only the usual case of each operation. Before any other, such as an index out of bounds or an integer
that outgrows 64 bits, it *bails out*: it hands over its variables, and Python goes on from that very operation.
"""
