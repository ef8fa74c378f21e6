"""From source to instructions, and their interpreter. Nothing here knows a type."""
