"""Twelve programs around matrix products, each at three sizes."""
