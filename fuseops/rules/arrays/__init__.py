"""Rules that make arrays, view them, and move their elements."""
