"""Tracing: runs a function on proxies, which record a graph, and the guards under which it can be replayed."""
