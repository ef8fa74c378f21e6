"""Single formulas, reductions, short runs of statements, gradients and layers."""
