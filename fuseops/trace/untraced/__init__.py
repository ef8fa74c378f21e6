"""The steps that NumPy or Python does itself: a break, the rest of a call, or the whole of a small one."""
