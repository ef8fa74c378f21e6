"""Operators and ufuncs on numbers.

The op table gives NumPy's types and values. Between two Python numbers the value is the same too, apart from the cases
that raise or that need more than 64 bits, and those bail out.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import COMPLEX, FLOAT, INT, PYTHON_TYPES, Choice, Item, NotCompiled, Number
from fuseops.proxies.operators import BINARY, COMPARISONS, UFUNC_NAMES, UNARY
from fuseops.scalar import special
from fuseops.scalar.complex.arithmetic import is_finite, plain_multiply, python_divide
from fuseops.scalar.complex.table import for_operands, takes_complex
from fuseops.scalar.flow import Variable, either, repeat
from fuseops.scalar.half import is_half
from fuseops.scalar.math import has_constant_power
from fuseops.scalar.op import Kind, ScalarOp, Signature
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import BOOL, DType, Value, llvm_type, part_of, select

OPERATORS: dict[Callable[..., object], ScalarOp] = {
    (BINARY | COMPARISONS | UNARY)[name]: OPS[ufunc] for name, ufunc in UFUNC_NAMES.items() if name != "divmod"
} | {operator.pow: OPS["power"], abs: OPS["absolute"]}
"""The op of each operator."""

_COMPARISONS = {OPERATORS[function] for function in COMPARISONS.values()}
_KEEP_BOOLS = ("bitwise_and", "bitwise_or", "bitwise_xor")
_UFUNC_NAMES = {"pow": "power", "atan2": "arctan2", "lgamma": "gammaln"} | {
    f"a{name}{end}": f"arc{name}{end}" for name in ("sin", "cos", "tan") for end in ("", "h")
}
"""Those that differ from the C library's."""
_EXACT = 1 << 53
"""Integers up to this are floats too."""


class NeedsStaticKinds(Exception):
    """An operation's type depends on whether an operand is a Python number, which is known only at run time."""


def signature(op: ScalarOp, operands: Sequence[Number | DType]) -> Signature:
    """NumPy's dtypes for an op on numbers and on arrays of some dtypes."""

    def kinds(operand: Number | DType) -> list[Kind]:
        if not isinstance(operand, Number):
            return [operand]
        dtype = operand.value.dtype
        if operand.is_python is False or dtype == BOOL or (dtype == INT and is_integer_comparison):
            return [dtype]
        return [PYTHON_TYPES[dtype]] if operand.is_python is True else [dtype, PYTHON_TYPES[dtype]]

    dtypes = [x.value.dtype if isinstance(x, Number) else x for x in operands]
    is_integer_comparison = op in _COMPARISONS and all(dtype.kind in "biu" for dtype in dtypes)  # which is exact
    try:
        found = {op.signature(each) for each in itertools.product(*map(kinds, operands))}
    except TypeError:
        raise NotCompiled(f"{op.name} does not take {' and '.join(map(str, dtypes))}") from None
    if len(found) > 1:
        raise NeedsStaticKinds
    known = "biufc" if takes_complex(op) else "biuf"
    if any(is_half(dtype) or dtype.kind not in known for each in found for dtype in (*each.inputs, each.output)):
        raise NotCompiled(f"{op.name} of {' and '.join(map(str, dtypes))} has a dtype that loops do not compute in")
    return found.pop()


def check_operands(site: Site, op: ScalarOp, operands: Sequence[Number | DType], inputs: Sequence[DType]) -> None:
    """Bail out if a Python int does not fit the integers that it meets."""
    dtypes = [x.value.dtype if isinstance(x, Number) else x for x in operands]
    for operand, dtype in zip(operands, inputs, strict=True):
        if isinstance(operand, Number) and operand.value.dtype == INT and op not in _COMPARISONS:
            for each in {dtype, *dtypes} if op is OPS["divide"] else [dtype]:
                if each.kind in "iu":
                    site.require(fits(operand.value, each), operand.is_python)


def fits(value: Value, dtype: DType) -> Value | bool:
    """Whether an integer, or a float without its fraction, is in an integer dtype's range."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if value.dtype.kind == "f":
        return (value > float(low - 1)) & (value < float(high + 1))
    if np.can_cast(value.dtype, dtype):
        return True
    own = np.iinfo(value.dtype)
    if (literal := value.literal) is not None and low <= literal <= high:
        return True
    return (value >= max(low, own.min)) & (value <= min(high, own.max))


def converted(number: Number, dtype: DType) -> Value:
    """An operand in the dtype that an op takes. A constant stays one, since some ops have faster forms for those."""
    value = number.value
    if value.dtype == dtype:
        return value
    is_float = dtype.kind in "fc"
    is_python_int = number.is_python is not False and value.dtype == INT
    if (literal := value.literal) is not None and (is_float or value.dtype.kind != "f") and dtype != BOOL:
        with np.errstate(all="ignore"):
            return value.emitter.constant(float(literal) if is_float else literal, dtype)
    return cast(value.astype(FLOAT) if is_python_int and is_float else value, dtype)


def require_cast(old: DType, new: DType) -> None:
    if old.kind == "c" and new.kind not in "bc":
        raise NotCompiled("it uses a complex number as a real one")


def cast(value: Value, dtype: DType) -> Value:
    require_cast(value.dtype, dtype)
    return CAST.emit([value], dtype)


def emit(op: ScalarOp, args: list[Value], dtype: DType) -> Value:
    """An op on real or complex operands, which have been cast."""
    return for_operands(op, [each.dtype for each in args]).emit(args, dtype)


def apply_ufunc(site: Site, op: ScalarOp, numbers: Sequence[Number]) -> Number:
    inputs, output = signature(op, numbers)
    check_operands(site, op, numbers, inputs)
    args = list(map(converted, numbers, inputs))
    if op.name in ("floor_divide", "remainder") and output.kind in "iu":
        result = _floored(op, *args)
        if op.name == "remainder" and output == INT:
            site.note_remainder(result, args[1])
        return Number(result, False)
    if op is OPS["power"] and output.kind == "i":
        site.require(args[1] >= 0)
    return Number(emit(op, args, output), False)


def apply_operator(site: Site, function: Callable[..., object], numbers: Sequence[Number]) -> Number:
    if any(each.value.dtype.kind == "c" for each in numbers):
        return _complex_operator(site, OPERATORS[function], numbers)
    op, is_python = OPERATORS[function], all_python(site, numbers)
    if is_python is not False and op not in _COMPARISONS and all(x.value.dtype == BOOL for x in numbers):
        if op.name in _KEEP_BOOLS:
            return Number(op.emit([x.value for x in numbers], BOOL), is_python)
        if is_python is not True:
            raise NeedsStaticKinds
        numbers = [Number(x.value.astype(INT), True) for x in numbers]
    inputs, output = signature(op, numbers)
    if op is OPS["power"] and output.kind == "f":  # both Python and NumPy's scalars leave it to the C library
        base, exponent = map(converted, numbers, inputs)
        is_quick = exponent.literal is not None and has_constant_power(exponent.literal)
        result = (
            base * base
            if exponent.literal == 2
            else op.emit([base, exponent], output)
            if is_quick
            else c_function("pow", base, exponent)
        )
        site.require((abs(result) < np.inf) | (base != base), is_python)
        return Number(result, is_python)
    if is_python is not False and not site.is_proved:
        _check_python(site, op, list(map(converted, numbers, inputs)), numbers, is_python)
    return Number(apply_ufunc(site, op, numbers).value, is_python)


def _complex_operator(site: Site, op: ScalarOp, numbers: Sequence[Number]) -> Number:
    """Scalars round every term of a product. Python's own special cases and errors are left to it."""
    first, last = numbers[0], numbers[-1]
    takes_as_float = first.value.dtype == COMPLEX and last.value.dtype == FLOAT  # a float64 is one of Python's floats
    is_python = all_python(site, numbers[:1] if takes_as_float else numbers)
    inputs, output = signature(op, numbers)
    args = list(map(converted, numbers, inputs))
    a, b = args[0], args[-1]
    result = plain_multiply(a, b) if op is OPS["multiply"] else emit(op, args, output)
    if is_python is False:
        return Number(result, False)
    if op is OPS["divide"]:
        result = select(site.truth(is_python), python_divide(a, b), result)
    elif op is OPS["power"] and b.real.literal == 2:
        result = select(site.truth(is_python), plain_multiply(result.constant(1), plain_multiply(a, a)), result)
    if op.name in ("divide", "power", "absolute"):
        site.require(is_finite(result.astype(COMPLEX)), is_python)
    elif op in _COMPARISONS:
        site.require(op.name in ("equal", "not_equal"), is_python)
        for number in numbers:
            site.require(number.value.dtype != INT or abs(number.value).view("u8") <= _EXACT, is_python)
    return Number(result, is_python)


def all_python(site: Site, numbers: Sequence[Number]) -> bool | Value:
    flags = [number.is_python for number in numbers if number.is_python is not True]
    if any(flag is False for flag in flags):
        return False
    return functools.reduce(operator.and_, flags) if flags else True


def _check_python(
    site: Site, op: ScalarOp, args: list[Value], numbers: Sequence[Number], only_if: bool | Value
) -> None:
    """Bail out where Python's result is not NumPy's."""
    a, b, name = args[0], args[-1], op.name
    if name in ("divide", "floor_divide", "remainder"):
        site.require(bool(b.literal) or b != 0, only_if)
    if a.dtype == FLOAT and (op in _COMPARISONS or (name == "divide" and all(x.value.dtype != FLOAT for x in numbers))):
        for number in numbers:
            if number.value.dtype == INT and not site.is_small(number.value):
                site.require((number.value + _EXACT).view("u8") <= 2 * _EXACT, only_if)
    if a.dtype != INT:
        return
    if name in _WITH_OVERFLOW:
        site.require(site.is_small(op.emit(args, INT)) or ~_overflows(_WITH_OVERFLOW[name], a, b), only_if)
    elif name in ("negative", "absolute", "floor_divide"):
        site.require(site.is_small(a) or a != np.iinfo(INT).min, only_if)
    elif name == "right_shift":
        site.require((b.literal or -1) > 0 or b >= 0, only_if)
    elif name == "left_shift":
        site.require((b.view("u8") < 63) & ((a << (b & 63)) >> (b & 63) == a), only_if)
    elif name == "power":
        site.require(~_power_overflows(a, b), only_if)


_WITH_OVERFLOW = {"add": "sadd", "subtract": "ssub", "multiply": "smul"}


def _overflows(operation: str, a: Value, b: Value) -> Value:
    if a.lanes > 1 or b.lanes > 1:
        if operation == "smul":  # it errs on the safe side
            return abs(a.astype(FLOAT) * b.astype(FLOAT)) >= 2.0**63 - 2.0**16
        result = a + b if operation == "sadd" else a - b
        return (a ^ result) & ((b ^ result) if operation == "sadd" else (a ^ b)) < 0
    builder = a.emitter.builder
    pair = getattr(builder, f"{operation}_with_overflow")(a.ir, b.ir)
    return Value(a.emitter, builder.extract_value(pair, 1), BOOL)


def _power_overflows(base: Value, exponent: Value) -> Value:
    """Whether a power does not fit a word. Any base but 0, 1 and -1 overflows within 64 multiplications."""
    if exponent.literal == 2:
        return _overflows("smul", base, base)
    if base.lanes > 1 or exponent.lanes > 1:
        return OPS["power"].emit([abs(base.astype(FLOAT)), exponent.astype(FLOAT)], FLOAT) >= 2.0**62
    product, left, failed = Variable(base.constant(1)), Variable(exponent), Variable(base != base)
    with repeat(base.emitter, lambda: (left.value > 0) & ~failed.value & ((base > 1) | (base < -1))):
        failed.value = _overflows("smul", product.value, base)
        product.value *= base
        left.value -= 1
    return failed.value


def _floored(op: ScalarOp, a: Value, b: Value) -> Value:
    """A quotient or a remainder of integers. An index that wraps around is seldom more than one period away."""

    def divided() -> Value:
        return _divide(a, b)[op.name == "remainder"] if a.lanes == b.lanes == 1 else op.emit([a, b], a.dtype)

    if op.name != "remainder" or a.dtype.kind == "u" or b.literal is not None:
        return divided()
    near = select(a < 0, a + b, select(a < b, a, a - b))
    return either(((near < 0) | (near >= b)).any(), divided, lambda: near)


def _divide(a: Value, b: Value) -> tuple[Value, Value]:
    """NumPy's quotient and remainder of integers. For one lane, the processor's division beats the table's floats."""
    if a.dtype.kind == "u":
        safe = select(b == 0, 1, b)
        return select(b == 0, 0, a // safe), a % safe
    if b.literal is not None and b.literal > 0 and int(b.literal).bit_count() == 1:
        return a >> int(b.literal).bit_length() - 1, a & int(b.literal) - 1
    safe = select((b == 0) | (b == -1), 1, b)
    quotient, rest = a // safe, a % safe
    is_short = (rest != 0) & ((rest ^ b) < 0)
    quotient = select(b == 0, 0, select(b == -1, -a, quotient - is_short.astype(a.dtype)))
    return quotient, select(is_short, rest + b, rest)


def c_function(name: str, *args: Value) -> Value:
    """A function of the C library on floats of one dtype. Lanes get the op table's version of it."""
    first = args[0]
    if any(arg.lanes > 1 for arg in args):
        op = OPS.get(name := _UFUNC_NAMES.get(name, name))
        return op.emit(list(args), first.dtype) if op else special.ENTRIES[name][0](*args)
    symbol = name if first.dtype == FLOAT else f"{name}f"
    result = first.emitter.call(symbol, llvm_type(first.dtype), *(arg.ir for arg in args))
    for attribute in ("nounwind", "readnone"):  # nothing reads errno
        first.emitter.builder.module.globals[symbol].attributes.add(attribute)
    return first.like(result)


def choose(site: Site, condition: Value, if_true: Item | Choice, if_false: Item | Choice) -> Item | Choice:
    """One of two items."""
    if type(if_true) is Number and type(if_false) is Number and if_true.value.dtype == if_false.value.dtype:
        value, (first, second) = _unbranched(condition, if_true.value, if_false.value), (if_true[1], if_false[1])
        if first is second:
            return Number(value, first)
        if site.merges:
            return Number(value, select(condition, site.truth(first), site.truth(second)))
    return Choice(condition, if_true, if_false)


def _unbranched(condition: Value, if_true: Value, if_false: Value) -> Value:
    """A `select` that LLVM does not turn into a branch, as it would for a least integer in a recurrence."""
    if condition.lanes > 1 or if_true.dtype.kind in "fc":
        return select(condition, if_true, if_false)
    value = select(condition.emitter.freeze(condition), if_true, if_false)
    value.ir.set_metadata("unpredictable", condition.emitter.builder.module.add_metadata([]))
    return value


def stored(site: Site, number: Number, dtype: DType) -> Value:
    """A number as an array of some dtype takes it. One that is out of range is left to NumPy."""
    require_cast((value := number.value).dtype, dtype)
    if dtype.kind in "iu":
        site.require(value.dtype == BOOL or fits(value, dtype))
    elif part_of(dtype) == np.float32 and value.dtype in (INT, np.uint64) and number.is_python is not True:
        site.require(abs(value.astype(FLOAT)) < _EXACT)  # so that it does not matter how often it is rounded
    return converted(number, dtype)
