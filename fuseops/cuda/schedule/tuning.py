"""The CUDA target's thresholds. They are reasoned from an H100's figures, and none has been measured."""

WARP = 32
WIDE_BYTES = 16
"""The most that one thread loads or stores in one instruction."""
BLOCK_THREADS = 256
"""Eight such blocks fill a multiprocessor, and each of their threads may take all the registers that it needs."""
MAX_THREADS, LIGHT_BODY = 1024, 150
"""The largest block, which leaves a thread 64 registers, and the cost of a body that can be trusted to fit them."""
SCAN_THREADS = 64
"""Series are often few. These are the smallest blocks that can fill a multiprocessor, so they spread the furthest."""

BYTES_IN_FLIGHT, MAX_CHUNKS = 64, 8
"""What a thread asks for before it waits. 3 TB/s for 600 ns is 14 KB for each multiprocessor, of up to 2,048 threads.

The margin covers the threads that are computing, and those that registers leave no room for.
"""
MAP_BYTES_IN_FLIGHT = 32
"""A map needs few registers, so more threads are resident and each asks for less."""
UNROLLED_COST = 2400
"""Additions' worth of code in the copies of a body. More compiles slowly, and such a body is not bound by memory."""
HELD_WORDS = 32
"""Registers in which a thread keeps its share of a row from sweep to sweep: half of what a full block allows it."""
LOADED_WORDS = 64
"""Registers that a thread's loads in flight may fill.

Ragged chunks get half of each of these two, because their masks and their two ways to load take the rest.
"""

MIN_GROUP = 4
"""Threads along even a short row, so that what they store together comes near a 32-byte sector."""
SKEWED_ROW = 256
"""From this many elements, a row that starts between two wide accesses repays its two ragged ends."""
INDEX_LIMIT = 2**31
"""Below this, indices and byte offsets are 32 bits wide, which halves their registers and their arithmetic."""

ENOUGH_BLOCKS = 256
"""About two for each of 132 multiprocessors. It is fixed, so that a result is the same on every GPU."""
SPLIT_BLOCKS = 1024
"""What split rows are spread over: about as many blocks as are resident at once."""
SPLIT_ELEMENTS = 1 << 15
"""What one block reads in about the time of a launch. A split adds a launch or two for each reduction."""

SPLIT_ROUNDS, ENOUGH_SERIES = 2048, 1 << 15
"""A running total is cut into pieces from this length, at which one thread's waits for memory outlast four more
launches, unless its series alone give each multiprocessor eight warps.
"""
PIECE_ROUNDS, TOP_ROUNDS = 64, 256
"""The rounds of a piece, which are a few batches, and the most that the top level takes rather than add a level."""

TILE_SIDE, SMALL_TILE_SIDE = 64, 32
"""A transposed tile. The larger keeps more loads in flight, and the smaller makes room for more operands."""
MIN_TILED = 16
"""With an axis shorter than this, most of a tile's threads would idle, and the cache serves as well."""
TILE_BYTES, SHARED_BYTES = 17 << 10, 48 << 10
"""The shared memory that lets eight blocks be resident, and the most that a block gets without asking."""
