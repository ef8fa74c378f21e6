"""Complex numbers in kernels. Each formula is real operations on a complex Value's `real` and `imag`.

Infinities, NaN and signed zeros follow NumPy, which for the math functions follows C99. Those cases are `amend`ed, so a
vector that has none pays one test for them. `table.py` has the op for each formula.
"""
