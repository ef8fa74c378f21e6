"""Python's side of a trace: the proxies, and the functions, objects and containers that they pass through."""
