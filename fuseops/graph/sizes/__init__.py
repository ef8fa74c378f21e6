"""Extents that are symbols, and the guards under which what is decided about them holds for other sizes too."""
