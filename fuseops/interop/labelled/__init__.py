"""pandas and xarray objects, and memory maps. Their values fuse, and their library works out the labels."""

from fuseops.interop.labelled.calls import apply, by_position

__all__ = ["apply", "by_position"]
