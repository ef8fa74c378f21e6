"""Loops: the rounds of one that is unrolled, and the step of a scan."""
