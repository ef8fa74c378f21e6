"""The parts of a tracer's state. None of them knows the tracer."""
