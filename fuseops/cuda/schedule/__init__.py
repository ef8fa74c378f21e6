"""Chooses how a kernel is spread over blocks and threads."""
