"""Random programs over mixed dtypes, shapes and layouts give NumPy's bits and NumPy's memory order."""

import operator
import os
import random

import numpy as np
from hypothesis import example, given, note
from random_support import generated, repeatable
from support import same, values

import fuseops
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES

PROGRAMS = int(os.environ.get("FUSEOPS_TEST_PROGRAMS", 120))
TARGETS = ["cpu"] * 7 + ["vectorize"]
NAMES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f4", "f8", "f8"]
EXTENTS = [0, *[1, 2, 3, 4, 5, 8, 17, 33, 70] * 4]
NUMBERS = [0, 1, 2, 3, -1, 7, 100, 0.5, -0.0, 1e-3, True, np.float32(1.5), np.int16(3), np.float64(0.1)]
UNARY = [operator.neg, abs, operator.invert, np.sqrt, np.floor, np.sign, np.square, np.isnan, np.logical_not]
BINARY = [
    *[operator.add, operator.sub, operator.mul] * 3,
    *(operator.truediv, operator.floordiv, operator.mod, operator.and_, operator.xor, operator.lshift),
    *(operator.rshift, operator.lt, operator.eq, operator.ge, np.logical_or, np.fmod, np.maximum, np.minimum),
]


def laid_out(rng, shape, dtype):
    """An array of that shape that may be transposed, strided, reversed, unaligned or byte-swapped."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else list(range(len(shape)))
    steps = [rng.choice([1] * 6 + [-1, 2, 3, 5]) for _ in shape]
    full = values(*(shape[axis] * abs(steps[axis]) for axis in order), dtype=dtype, seed=rng.randrange(99))
    full = np.asarray(full).astype(np.dtype(dtype).newbyteorder(rng.choice("=======S")))
    if rng.random() < 0.1:
        full = np.frombuffer(bytearray(b"\0" + full.tobytes()), full.dtype, offset=1).reshape(full.shape)
    return full.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


def random_view(rng, x):
    choice, rank = rng.randrange(5), np.ndim(x)
    if choice == 0:
        return operator.methodcaller("transpose", rng.sample(range(rank), rank))
    if choice == 1:
        return operator.methodcaller("reshape", rng.choice([(-1,), x.shape[::-1], (1, *x.shape), (-1, 2), (3, -1)]))
    pieces = [slice(None)] * 3 + [slice(None, None, -1), slice(1, None), slice(None, -1), slice(None, None, 2), 0, None]
    return operator.itemgetter(tuple(rng.choice(pieces) for _ in range(rank)))


def random_reduction(rng, x):
    """One whose bits no order changes: floats are summed as small whole numbers, and zeros lose their sign."""
    axes = rng.sample(range(x.ndim), rng.randint(min(1, x.ndim), x.ndim))
    axis, keepdims = rng.choice([None, tuple(axes), *axes * 3]), rng.random() < 0.7
    function = rng.choice([np.sum, np.sum, np.max, np.min, np.argmax, np.argmin, np.any, np.all, np.count_nonzero])
    if x.dtype.kind != "f":
        function = rng.choice([function] * 5 + [np.prod])
        return lambda x: function(x, axis, keepdims=keepdims)
    if function is np.sum:
        return lambda x: np.sum(np.floor(np.clip(x, -9, 9)), axis, keepdims=keepdims)
    return lambda x: function(x + 0.0, axis, keepdims=keepdims)


def random_step(rng, known):
    """A function, and its operands as positions in `known` or as numbers in a list."""

    def pick():
        return len(known) - 1 - min(rng.randrange(len(known)), rng.randrange(len(known)))

    first, choice = pick(), rng.random()
    if choice < 0.2 and isinstance(known[first], np.ndarray):
        return random_view(rng, known[first]), [first]
    if choice < 0.3:
        return random_reduction(rng, known[first]), [first]
    if choice < 0.36:
        return rng.choice(UNARY), [first]
    if choice < 0.43:  # a float cast to an integer that cannot hold it is unspecified
        names = NAMES if known[first].dtype.kind != "f" else ["?", "f4", "f8"]
        return operator.methodcaller("astype", rng.choice(names)), [first]
    if choice < 0.5:
        return np.where, [first, pick(), pick()]
    operands = [first, pick() if rng.random() < 0.7 else [rng.choice(NUMBERS)]]
    return rng.choice(BINARY), rng.sample(operands, 2)


def complex_step(rng, known):
    """A step that rounds as NumPy's does, whichever loop that takes."""
    first, second = (len(known) - 1 - min(rng.randrange(len(known)), rng.randrange(len(known))) for _ in range(2))
    x, choice = known[first], rng.random()
    if choice < 0.25 and isinstance(x, np.ndarray):
        return random_view(rng, x), [first]
    if choice < 0.37:
        axis, keepdims = rng.choice([None, *range(x.ndim)]), rng.random() < 0.7
        return lambda x: np.sum(
            np.rint(np.where(abs(x.real) + abs((x * 1j).real) < 9, x, 1j)), axis, keepdims=keepdims
        ), [first]
    if choice < 0.55:
        return rng.choice(
            [np.real, np.imag, np.conjugate, operator.neg, np.isfinite] if x.dtype.kind == "c" else [np.real]
        ), [first]
    if choice < 0.62:
        return operator.methodcaller("astype", rng.choice(["c8", "c16"])), [first]
    if choice < 0.7:
        return np.where, [first, second, rng.randrange(len(known))]
    if choice < 0.8:
        return operator.mul, [first, [rng.choice([1j, -2j, 0.5, np.complex64(4j)])]]
    other = second if rng.random() < 0.8 else [rng.choice([1, 0.1 - 2j, np.complex64(1 + 1j), np.complex128(0.3j)])]
    return rng.choice([operator.add, operator.sub, operator.lt, operator.eq]), rng.sample([first, other], 2)


def apply(function, operands, known):
    return function(*(known[operand] if isinstance(operand, int) else operand[0] for operand in operands))


@np.errstate(all="ignore")
def random_program(rng, names=NAMES, make_step=random_step):
    shape = [rng.choice(EXTENTS) for _ in range(rng.randint(1, 4))]
    while np.prod(shape) > 30_000:  # NumPy reuses larger temporaries, and their memory order with them
        shape.pop()
    shapes = [[rng.choice([n, n, n, 1]) for n in shape[rng.choice([0, 0, 0, 1, len(shape)]) :]] for _ in range(3)]
    args = [laid_out(rng, each, rng.choice(names)) for each in (shape, *shapes[: rng.randint(0, 3)])]
    known, steps, length = list(args), [], rng.randint(1, 14)
    while len(steps) < length:
        step = make_step(rng, known)
        try:
            result = apply(*step, known)
        except (TypeError, ValueError, OverflowError, IndexError):
            continue
        swapped_copy = not result.dtype.isnative and not np.may_share_memory(result, known[step[1][0]])
        if result.dtype.newbyteorder("=") in DTYPES | COMPLEX_DTYPES and result.size <= 30_000 and not swapped_copy:
            known.append(result)
            steps.append(step)
    outputs = [len(known) - 1, *rng.sample(range(len(known)), rng.randint(0, 2))]
    return args, steps, outputs, rng.choice(TARGETS)


@repeatable(PROGRAMS)
@given(generated(random_program))
@example((*random_program(random.Random(1032))[:-1], "vectorize"))  # these two have found faults
@example((*random_program(random.Random(1304))[:-1], "vectorize"))
def test_random_program(case):
    check(case)


@repeatable(PROGRAMS // 5)
@given(generated(lambda rng: random_program(rng, ["c8", "c16", "c16", "c8", "f4", "i4"], complex_step)))
def test_random_complex_program(case):
    check(case)


@np.errstate(all="ignore")
def check(case):
    args, steps, outputs, target = case
    constants = {f"step{index}": step for index, step in enumerate(steps)}
    lines = [f"def program({', '.join(f'v{index}' for index in range(len(args)))}):"]
    for index, (function, operands) in enumerate(steps):
        names = [f"v{each}" if isinstance(each, int) else f"step{index}[1][{i}][0]" for i, each in enumerate(operands)]
        if isinstance(function, operator.methodcaller):
            name, argument = function.__reduce__()[1]
            text = f"{names[0]}.{name}({argument!r})"
        elif isinstance(function, operator.itemgetter):
            text = f"{names[0]}[{function.__reduce__()[1][0]!r}]"
        else:
            text = f"step{index}[0]({', '.join(names)})"
        lines.append(f"    v{len(args) + index} = {text}  # {function}")
    lines.append(f"    return {''.join(f'v{output}, ' for output in outputs)}")
    note("\n".join([*lines, *(f"{arg.dtype} {arg.shape} {arg.strides}" for arg in args)]))
    exec("\n".join(lines), constants)
    program = constants["program"]

    fused = fuseops.fuse(program, strict=True, target=target)
    want = program(*args)
    for _ in range(2):
        got = fused(*args)
        same(got, want)
        for mine, theirs in zip(got, want, strict=True):
            assert theirs.size == 0 or np.squeeze(mine).strides == np.squeeze(theirs).strides
            assert [np.may_share_memory(mine, x) for x in args] == [np.may_share_memory(theirs, x) for x in args]
