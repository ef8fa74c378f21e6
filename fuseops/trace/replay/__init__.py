"""Writes the replay of a trace, and limits what a trace may cost."""
