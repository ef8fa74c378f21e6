"""Rebuilds the syntax tree of a function that has no source.

    flow        a code object's instructions as a graph, in the same terms for every version of Python
    operands    what each instruction does to a stack of expressions
    statements  finds the loops and branches in the graph

Nothing here has to be right. A tree counts only if it compiles to code that `flow.is_equivalent` accepts.
"""
