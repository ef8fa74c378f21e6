"""Lets a trace call the functions that a user has had Numba compile. Importing its modules imports Numba."""
