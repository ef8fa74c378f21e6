"""Thirty formulas from six fields, which every library runs unchanged."""
