"""What the targets share: whole functions written in Values, and the means to compile and cache them."""
