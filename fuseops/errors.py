"""The one exception of fuseops' own."""


class FusionError(Exception):
    """A step cannot be compiled, and NumPy may not do it instead: under `strict=True`, in a gradient, or on a GPU."""
