"""The two halves of a sorting network's comparator. Together they exchange two values, or leave them.

Each is one instruction, since neither looks for NaN.
"""

from __future__ import annotations

import numpy as np

from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import select

LOWER = ScalarOp("lower", lambda a, b: np.where(a < b, a, b), lambda a, b: select(a < b, a, b))
UPPER = ScalarOp("upper", lambda a, b: np.where(a < b, b, a), lambda a, b: select(a < b, b, a))
