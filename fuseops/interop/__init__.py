"""Other libraries, whose arrays and functions meet fused code."""
