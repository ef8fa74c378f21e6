"""Python's side of a trace: the functions, objects and containers that come from outside."""
