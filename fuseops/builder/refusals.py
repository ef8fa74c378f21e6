"""How a rule refuses a step, and the dtypes that it must refuse."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Selected
from fuseops.scalar.half import is_half
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES
from fuseops.scalar.value import DType


class Unfused(Exception):
    """NumPy has to do this step. The message says why, if the function's name does not."""


class Allowed(Unfused):
    """NumPy has to do this step for a reason that the function's code is not at fault for, so `strict` allows it."""


class NeedsValues(BaseException):
    """Abandons the step of a scan, which cannot be traced on stand-ins. The message says why."""


ARGUMENT_ERRORS = (TypeError, ValueError, IndexError, OverflowError)
"""What a rule raises for arguments that are at fault. NumPy then gets to raise its own."""


def leave_to_numpy() -> NoReturn:
    """The `raise_error` of a check whose failure NumPy has to deal with, by an error or by a result of its own."""
    raise Allowed("these values need NumPy's own code")


def kernel_dtype(dtype: DType) -> bool:
    """Whether this is a real dtype that kernels compute in. They read it in either byte order."""
    return dtype in DTYPES or is_half(dtype) or (not dtype.isnative and dtype.newbyteorder("=") in DTYPES)


def real_or_complex(dtype: DType) -> bool:
    """Whether kernels compute in this dtype. A rule takes complex operands only if it names this as its `dtypes`."""
    return kernel_dtype(dtype) or (dtype.kind == "c" and dtype.newbyteorder("=") in COMPLEX_DTYPES)


def check_cast(old: DType, new: DType) -> None:
    """Raises Unfused if NumPy warns of the cast."""
    if old.kind == "c" and new.kind not in "cb":
        raise Unfused("it drops an imaginary part, which `.real` does with no break")


def unsupported(dtype: DType) -> Unfused:
    """The refusal of a dtype."""
    if real_or_complex(dtype):
        return Unfused(f"it is not fused for {dtype}")
    return Unfused(f"kernels do not compute in {dtype}")


def not_an_array(value: object) -> Unfused:
    """The refusal of an operand. For a sequence, it names the first item that is no number and no array."""
    if type(value) is Selected:
        return Unfused("the elements that a mask picks are needed on their own")
    kind = type(sample := trees.specimen(value))
    odd = (type(x) for x in trees.walk(sample) if type(x) not in (list, tuple, np.ndarray, bool, *classify.NUMBERS))
    return Unfused(f"an operand of type {next(odd, kind).__name__} is not fused")


def supported(dtype: DType) -> DType:
    """The dtype in which a kernel holds such values. Raises Unfused if there is none."""
    if dtype in DTYPES:
        return dtype
    if not real_or_complex(dtype):
        raise unsupported(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def storable(dtype: DType) -> DType:
    """The dtype itself. Raises Unfused unless a kernel can make an array of it."""
    if supported(dtype) != dtype:
        raise Unfused(f"kernels store in the machine's byte order, and not as {dtype}")
    return dtype
