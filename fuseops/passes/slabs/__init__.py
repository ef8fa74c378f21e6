"""Strip-mines the work around matrix products, so that what one step stores is still in the cache for the next.

A *slab* is some consecutive rows, or items of a batch, of all the arrays in a *region* of the graph. One thread takes a
slab through all of the region's steps, and the arrays between those exist only for that slab, in scratch memory.
"""
