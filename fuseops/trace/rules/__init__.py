"""The NumPy functions, methods and operators that fuse. A rule takes the tracer and the real one's arguments.

It gets only the dtypes and keywords that it accepts: see `registry.NumPyRule`. Any other call, and one for which it
raises Unfused, is left to NumPy.
"""

from fuseops.trace.rules import (
    borrowed,
    copies,
    correlations,
    creation,
    cumulative,
    indexing,
    joins,
    maps,
    primitives,
    products,
    reductions,
    searches,
    statistics,
    views,
)
from fuseops.trace.rules.registry import RULES
from fuseops.trace.rules.views import attribute

__all__ = ["RULES", "attribute", "borrowed", "copies", "correlations", "creation", "cumulative", "indexing", "joins"]
__all__ += ["maps", "primitives", "products", "reductions", "searches", "statistics", "views"]
