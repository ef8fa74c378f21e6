"""The NumPy functions, methods and operators that fuse. A twin takes the tracer and the real one's arguments.

A twin that raises Unfused, or that does not take the arguments, leaves the step to NumPy.
"""

from fuseops.trace.twins import copies, maps, reductions, views
from fuseops.trace.twins.registry import TWINS
from fuseops.trace.twins.views import attribute

__all__ = ["TWINS", "attribute", "copies", "maps", "reductions", "views"]
