"""Short programs on complex numbers, linear algebra, sorting and derivatives."""
