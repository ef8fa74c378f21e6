"""pandas and xarray objects, and memory maps. Their values fuse, and their library works out the labels."""

from fuseops.trace.labelled.calls import apply

__all__ = ["apply"]
