"""The NumPy functions, methods and operators that fuse. A rule takes a Builder and the real one's arguments.

It gets only the dtypes and keywords that it accepts: see `registry.NumPyRule`. Any other call, and one for which it
raises Unfused, is left to NumPy. `table.py` gathers them all.
"""
