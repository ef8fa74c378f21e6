"""Rules that compute from many elements at once: reductions, running totals, products and searches."""
