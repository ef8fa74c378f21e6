"""The primitives: operations on whole arrays that a library does, between the kernels."""
