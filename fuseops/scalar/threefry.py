"""Threefry-2x32 with 20 rounds, the counter-based generator of Salmon, Moraes, Dror and Shaw (SC11)."""

from __future__ import annotations

from typing import Any

from fuseops.scalar.op import ScalarOp

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(key0: Any, key1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    """Two random words for a key and a counter. All are uint32, as arrays or as a kernel's values."""
    keys = key0, key1, key0 ^ key1 ^ _PARITY
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x0, x1


class _Word(ScalarOp):
    """A kernel that needs both words runs the rounds once, since LLVM merges what they have in common."""

    is_regenerated = True

    def __init__(self, index: int) -> None:
        def word(*args: Any) -> Any:
            return threefry(*args)[index]

        super().__init__(f"threefry{index}", word, word, 2 if index else 70)  # the second comes only with the first


WORDS = _Word(0), _Word(1)
