"""Each program rewritten by hand for Numba. The runner compiles every function here that is not a `driver`."""
