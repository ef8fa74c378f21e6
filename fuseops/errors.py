"""The one exception of fuseops' own."""


class FusionError(Exception):
    """A function could not be compiled in the way that was asked for, such as with no break under `strict=True`."""
