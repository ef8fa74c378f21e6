"""Code for Python's own objects: lists, dicts, strings, attributes, and what a `for` loop goes through."""
