"""Under a gradient and on a GPU, where no loop is native code, a long `for` loop becomes a scan.

Its first rounds are traced, to show what it writes and to settle the types. So is its last, which leaves the variables
as Python would. One more trace of its body stands for all the rounds in between.
"""
