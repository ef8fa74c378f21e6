"""The CPU target's thresholds. Times are estimates for one core of a current machine, in picoseconds."""

PS_PER_VECTOR_OP = 110
"""A core retires between two and three vector operations a cycle."""
PS_PER_BYTE = 11
"""Streaming from the second-level cache."""
PS_PER_THREAD = 2_500_000
"""Each thread must get this much work, to repay the hand-off and the cache lines that change cores."""
PS_PER_TILE = 2_500_000
"""Long enough to hide the cost of claiming a tile, and short enough for threads to finish together."""
CLAIMS_PER_THREAD, MAX_CLAIM = 64, 32
"""A long job's tiles are claimed several at a time, since each claim waits for all earlier stores to reach memory."""
PS_PER_UFUNC_TILE = 2 * PS_PER_TILE
"""Numba's loop takes longer to start, and its last elements are scalar."""
PS_PER_SEAM = 40_000
"""The least work in one row of a scan's strip. At its edge, two threads store into one cache line in every round."""
MIN_TILE = 2048
"""Elements. A tile's two masked steps are lost in this many."""

CHAIN_BYTES = 24 << 10
"""What one link of a chain reads and writes in a tile. It is then in the first-level cache for the next link."""

INTERLEAVE = 2
"""Vectors in flight in the main loop. A polynomial is one long chain, which alone leaves the units idle."""
LIGHT_SWEEP, HEAVY_SWEEP = 10, range(30, 300)
"""Costs at which twice as many are in flight. That gains up to a fifth; past these it only slows the compiler."""
WIDE_NETWORK = 16
"""From so many comparators, a network's wires fill the registers. Masked steps alone are then the fastest."""
OUTLINED_BODY, OUTLINED_OP, OUTLINED_USES = 1000, 16, 6
"""In a body of this cost, an op of this cost is called if it has so many uses. Inlining all takes half a second."""
ALIGNED_ROW = 512
"""From this many elements a row repays the masked step that aligns its stores."""
PREFETCH_BYTES = 4 << 10
"""How far ahead a large map asks for its inputs. The hardware alone falls behind a long formula or a stencil."""
ROW_PREFETCH_BYTES = 512
"""How far ahead a fold down columns asks along each row, where it cannot ask for later rows. It reads many at once."""
STREAM_BYTES = 24 << 20
"""Results this large will not stay in a cache, so they are stored without reading the old contents first."""

BLOCK_STEPS = 16
"""Elements that an accumulator adds before it is carried into a total. NumPy's pairwise sum adds as many in a row."""
SEARCHED_STEPS = 8
"""Steps in a row from which `any` and the like stop early. A shorter row takes less than a mispredicted branch."""
SKIPPED_ROW = 64
"""Elements from which a row that its mask hides is skipped. A shorter one takes less than a mispredicted branch."""
SKIPPED_ARM = 18
"""The cost from which a side of a select is skipped where no lane takes it: an `exp`, which outweighs such a branch."""
ARM_SHARE = 0.7
"""Its least share of a sweep's cost. The rest is compiled twice, and bounds what skipping can gain."""
RUN_GROWTH, MAX_RUN = 4, 256
"""How fast the steps between two tests of a dense mask grow, and the most: the tests then cost under 1%."""
COSTLY_ROW_OP = 16
"""Such an op on a row's totals, as `exp` is and `sqrt` is not, repays the trip to a vector that the rows share."""
MIN_SPARED_TESTS, MAX_REPEATED_SWEEP = 2, 80
"""A map this light is compiled twice, if it has so many more of the chain rule's products than it has results."""
GROUP_ROWS, GROUP_ELEMENTS = 8, 2048
"""The most that one sweep takes before the next: enough rows to overlap, and few enough for the first-level cache."""
SHORT_ROW_VECTORS = 2
"""Up to this many vectors long, a row costs less to transpose than to fold across its lanes."""
HANDWRITTEN_ROW, HANDWRITTEN_SIZE = 100, 1 << 14
"""Shorter rows get a hand-written kernel only from this many elements in all, as Numba takes a second to compile it."""
PIECE_BYTES = 64 << 10
"""What a piece of a split row reads. Its partial result is then too small to matter."""
STRIP_BYTES = 4 << 10
"""The widest strip of rows that are folded side by side. Their totals stay in the first-level cache."""
MIN_STRIP_BYTES = 256
"""The narrowest, which is still a run that the prefetchers follow."""
ALIASED_STRIDE = 2 << 10
"""Rows that are a multiple of this apart compete for the same few sets of each cache."""
ROW_CACHE_BYTES = 2 << 20
"""What several sweeps can read from a core's caches. A longer row is split, and read once for each sweep."""
ROW_SCRATCH_BYTES = 512 << 10
"""The most that a tile keeps between sweeps. More would not stay in the cache, and is computed again."""
STACK_BYTES = 20 << 10
"""Scratch up to this size goes on the calling thread's stack, which may be small. More is allocated."""
STAGED_ROW_BYTES = 128 << 10
"""The most scratch that whole rows may be copied to. They are then still in the second-level cache."""
MIN_PIECES = 4
"""Pieces of a row, or threads' shares of a job, below which a split does not repay its extra phase."""
JOINED_ROWS, JOINED_PIECE = 16, 128
"""The most rows of a narrow table that are folded as one, and how many of those keep a piece's result small."""
MIN_REUSE = 8
"""Uses of a transposed tile that make the cost of transposing it vanish."""
ENOUGH_TILES = 32
"""Rows are split if there are fewer than this, so that all threads have work. It must not depend on their number."""
FEW_TILES = 4
"""The same, where splitting would compute expensive values twice, or give few pieces."""

SCRATCH_BYTES = 16 << 10
"""Staged operands stay in the first-level cache, beside those that are read in place."""
TRANSPOSE_SCRATCH_BYTES = 64 << 10
TRANSPOSE_RUN_BYTES = 256
"""What a tile reads of each row of a transposed operand: enough for the adjacent-line prefetcher to help."""
MAX_RECORD, MAX_PLANES = 16, 8
"""Elements in a record that shuffles move: in order, and into a row for each field, which takes more of them."""
MAX_HALVED_PLANES = 12
"""The latter, with AVX-512, for a record of even length with no gaps. A longer one is faster to transpose."""
MAX_FIELDS = 40
"""The same, where at least half of the fields are operands of one kernel, which would each be moved alone."""
DIRECT_SOURCES = 3
"""Shuffles that each draw on at most this many vectors gain nothing from going in stages."""
PICKED_STEP = 4
"""Up to this step between a row's elements, picking them costs less than transposing a tile."""
PACKED_ROW_VECTORS = 4
"""A longer row wastes too few lanes to be worth joining to the next."""
UNROLLED_FIELDS, UNROLLED_COST = 4, 24
"""The longest last axis that is unrolled to interleave a few short rows, and the most work in the unrolled body."""
MOVE_COST, MASK_COST, ROW_COST = 4, 6, 20
"""In vector operations: moving a vector through scratch, masking a step, and starting a row."""
SMALL_TILE = 128
"""Below this many elements in the last two axes, the cost of a tile outweighs its work."""

PS_PER_TRANSFORMED_POINT = 2_000
"""In a Fourier transform of a few hundred points. A longer one takes up to ten times as much."""
PS_PER_TRANSFORM_TILE, SIGNALS_PER_PLAN = 8_000_000, 32
"""The least work in a tile of transforms, and the signals that hide the making of a plan, which costs about one."""
TRANSFORM_VECTOR_BYTES = 16
"""NumPy builds pocketfft for these vectors, in which each lane has a signal."""
FEW_SIGNALS = 8
"""Fewer are left to SciPy's own function, since their threads would not make up for making the plans."""
STAGED_SIGNALS = 16
"""The columns that are copied out of a table at once to be transformed: a few cache lines of each row."""

ALIGNED_BYTES = 32 << 10
"""From this size BLAS splits a product among threads, which lose a quarter of their time if they share cache lines."""
POOLED_BYTES = 256 << 10
"""From this size `malloc` may go to the operating system, and fresh pages cost more than the kernel that fills them."""
UNTOUCHED_BYTES = 1 << 20
"""From this size a result of `zeros` or `empty` may get fresh pages, which cost nothing until they are touched."""
ZEROS_PER_WRITE = 16
"""A program may write one in so many such zeros. Faulting in more pages takes longer than filling a pooled block."""
WRITES_BEFORE_FILL = 64
"""The most earlier writes that a fill is compared with, which keeps planning linear."""
POOL_BLOCKS = 16
POOL_BYTES = 1 << 30
"""The most that is kept for reuse after its arrays are freed."""
SMALL_POOL_BYTES = 32 << 20
"""What is kept with no look at the process's memory. Filling this many fresh pages takes far longer than a look."""
POOL_SHARE = 0.2
"""The pool's part of the memory that is left, and what it may add to the peak. The contract allows a quarter."""
TICK_SECONDS, IDLE_TICKS = 0.125, 8
"""How often a large pool is looked at, and when a block is idle. Fresh pages cost little beside a second's work."""
QUIET_TICKS = 240
"""The thread that trims the pool ends this long after the pool was last large, which outlasts most calls."""

MIN_SIGNAL_NANOSECONDS, MAX_SIGNAL_NANOSECONDS = 20_000_000, 100_000_000
"""The time between checks for signals. Nobody notices the first, and the second still feels prompt."""
WORK_PER_GIL_WAIT = 16
"""A busy Python thread keeps the GIL for 5 ms. A launch works this many times as long as it waited, and loses 6%."""
PS_PER_POLL = 100_000_000
"""Work between looks at the clock. It hides their cost, and is still short if the estimate is 100 times too low."""
PS_PER_JOB = 5_000
"""Starting a job or a round, which is all that the smallest take."""
PS_PER_SLICE = 500_000_000
"""A tile's part of a time slice of rows that run in order. Those wait on each other, and may take 20 times as long."""
PS_PER_CHAIN_SLICE = 60_000_000_000
"""A thread's part of a time slice of a chain that writes to the caller's array. Each reads the array from memory."""
MIN_SLICE_ELEMENT_PS = 4_000
"""The least work on each element in such a slice: more than the trip to memory, and about that of a few NumPy calls."""
MAX_TILE_PS = 10_000_000_000
"""The longest tile of a reduction. A launch stops only between tiles, and shorter ones need more partial results."""
LONG_REDUCTION, LONG_ROW = 1 << 24, 64
"""Elements in all, and in a row, from which a reduction may outlast a check for signals, and dwarfs a copy of it."""
MAX_PS = 1 << 60
"""Estimates stop here, so that they fit in a word."""

PS_PER_STRETCH, POLLS_PER_STRETCH = 20_000_000_000, 1_000
"""The work of a nest between checks for signals, and the polls after which that estimate was far too low."""
TILES_PER_THREAD = 8
"""The parts of such a stretch. They even out rounds of unequal cost."""
SAVED_BYTES = 256 << 10
"""What is saved before a stretch that may have to be taken back. It stays in the second-level cache."""

TRIED_PS = 100_000_000
"""A loop's job that is shorter may lose more on threads than it gains, if their cores share no cache."""
JOBS_PER_TRIAL, TRIAL_JOBS = 1024, (24, 8)
"""How often such jobs are timed, and how many with threads and without. The first half of each only moves the data."""

MAX_TABLES, TABLES_BYTES = 32, 8 << 20
"""The most private copies of a tally's bins, and their size in all. Neither may depend on the thread count."""
PS_PER_TALLY, PS_PER_COMPACTION = 500, 100
"""For each element of a stream, beside the map that computes it."""
PS_PER_SORT, PS_PER_SELECTION, PS_PER_SEGMENT = 2_000, 500, 3_000
"""For each element that is sorted, each that a rank is selected from, and each segment that `reduceat` folds."""
BUCKETS, BUCKETED_ROW = 4, 1 << 15
"""One row of this length is sorted in so many ranges of values. Each reads all of it twice, so they are few."""
SORTED_ROW, SELECTED_RANKS = 128, 8
"""A row that is this short, or that has more pairs of ranks to select than this, is quicker to sort."""
MIN_SAMPLE, MAX_SAMPLE = 16, 512
"""What selection sorts to bracket a rank. A sample of `m` leaves about `2 / sqrt(m)` of the row."""

QUEUED_ELEMENTS = 8192
"""A compiled loop's statement on so many elements waits for others, to be run in tiles and on threads."""
QUEUE_TILE_BYTES = 16 << 10
"""What such a tile has of each array. The next statement finds it in the first-level or the second-level cache."""
WEDGES_PER_GRID, WEDGE_BYTES = 8, 1 << 20
"""Limits on the rows by which the last statement trails the first: one thread does them, and they stay in a cache."""

WAKE_PS = 150_000_000
BURST_NANOSECONDS = 150_000
"""Waking a worker takes 9 us, and it arrives 60 us later. That pays for a long call, or one in a burst of calls."""
UFUNC_WAKE_PS = 40_000_000
"""A ufunc has no clock to tell a burst by, so it wakes workers for any call that hides the cost of doing so."""
SPINS = 10_000
"""Polls before a waiting thread sleeps: about 0.2 ms, which spans the Python between the calls of a loop."""
SPINS_PER_YIELD = 256
"""Polls, counted across jobs, between a worker's offers of its core. More offers would slow a loop of short calls."""
NAP_MICROSECONDS = 20
"""A caller that has spun in vain for a preempted worker sleeps this long, which frees its core for that worker."""
MAX_THREADS = 256
"""The pool's tables have a fixed size. Memory, not arithmetic, limits most kernels well before this many."""

PS_PER_MATRIX, PS_PER_PRODUCT, PS_PER_PIVOT = 60_000, 30, 1000
"""A call of BLAS or LAPACK on a small matrix; and each multiplication in a product, and in a factorisation."""
SERIAL_BLAS_WORK = 64**3
"""Multiplications. Up to so many OpenBLAS uses one thread, so ours may share a stack."""
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 64, 512
"""In a block of a tall product. Fewer would not repay reading the other factor, and more would make few tiles."""
PANEL_ROWS, FEW_PANEL_ROWS, ENOUGH_PANELS = 512, 132, 8
"""The most rows in a tile of a blocked product, which repay packing a panel; and where few panels make few tiles."""
FEW_TERMS, STORED_ROWS = 16, 24
"""A wide product of so few terms waits on its stores, so a tile has no more rows than the prefetchers can follow."""
UNCACHED_FACTOR_BYTES, PREFETCHING_ROWS = 1 << 20, 24
"""A right operand of this size is in no core's caches. The work on so many rows hides asking for its next panel."""
PRODUCTS_PER_TILE = 1 << 19
"""Multiplications in such a tile, with the lanes that it wastes. They hide the making of its tables."""
