"""Runs a program on a GPU, or in the emulator."""
