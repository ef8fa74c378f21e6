"""The parts of NumPy that need the tracer, because they run Python code or read real arrays."""
