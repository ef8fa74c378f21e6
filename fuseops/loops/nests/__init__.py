"""Runs the rounds of a `for` loop in lanes and on threads, where it can prove that they are independent.

    launching     decides whether a loop gets a nest, and calls it from the loop's serial code
    rounds, paths emit its loops and its branches, with a mask for the lanes that take each
    accumulators  the variables that rounds only add to, or keep the largest value in
    merging       the values of a variable that came by different paths
    site, memory  what the operations are emitted with
    dependence    which loops are independent, and which gain most from lanes
    indices       the integers of a nest as polynomials, and the checks that are made before it starts

A *nest* is a loop with all that is inside it, as a native function of its own. It does only the usual case of each
operation. At any other it *fails*, and the serial code goes on from an earlier round. `cpu/runtime/nests.py` shares the
rounds out, and takes back those after a failure.
"""
