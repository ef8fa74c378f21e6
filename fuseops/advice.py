"""What a user can change, for each common reason that a call is not fused or not replayed."""

from __future__ import annotations

import re

_ADVICE = {
    r"loop .* is not compiled": "Move that construct out of the loop, or do the loop's work on whole arrays.",
    r"^bool\(\)": "If both sides are cheap, np.where, np.minimum or np.maximum chooses with no break.",
    r"^(float|int)\(\)|\.item\(\)|computed float": "Keep the NumPy scalar, and convert it outside the fused function.",
    r"^(format|str|repr)\(\)": "Pass the value to print or to the logger, or write the f-string in that call.",
    r"kernels do not compute in": "Convert the array to a float or an integer dtype first.",
    r"np\.errstate": 'Use "ignore" or "warn" around the call, and check the result with np.isfinite.',
    r"may overlap|overlaps another": "Pass arrays that share no memory, or copy one of them.",
    r"differs from call to call": "Keep that step outside the fused function, and pass in or return its data.",
    r"whole of a container": "Read the container before changing it, or outside the fused function.",
    r"there are more than": "Work on whole arrays, or fuse the loop's body and keep the loop outside.",
    r"^(random\.|Random\.)": "Draw from a np.random.Generator, whose methods are replayed.",
    r"is not fused.*NumPy does the": "Make that call outside the fused function, so that the rest can be replayed.",
    r"is not fused": "If that step takes much of the time, write it with functions that fuse.",
}


def advice_for(reason: str) -> str | None:
    """The first that applies."""
    return next((text for pattern, text in _ADVICE.items() if re.search(pattern, reason)), None)
