"""Random programs of writes, views, masks, index arrays and loops leave every array as NumPy does."""

import os

import numpy as np
import pytest
from hypothesis import given, note
from random_support import generated, repeatable
from support import same, values

import fuseops
from fuseops.fusion.rewrites import pieces

PROGRAMS = int(os.environ.get("FUSEOPS_TEST_PROGRAMS", 60))
SLICES = [":"] * 4 + ["1:", ":-1", "1:-1", "2:", ":-2", "::-1", "::2", "1::2", ":2", "-2:", "0", "-1", "1"]
VIEWS = ["{0}[{s}]", "{0}[{s}, {t}]", "{0}[{s}, {t}]", "{0}[..., {s}]", "{0}.T", "{0}.reshape(-1)", "{0}[None]"]
VALUES = [
    *["{0} + {1}", "{0} - {1}", "{0} * 3", "{0} + 1", "np.maximum({0}, {1})", "{0} // 7 % 1001", "{0}.copy()"],
    *["{0}.sum({axis}, keepdims=True)", "{0} - {0}.max({axis}, keepdims=True)", "{0}.min()", "{0} @ {1}"],
    *["np.zeros_like({0})", "np.full({0}.shape, 5)", "np.roll({0}, {k}, {axis})", "np.pad({0}, 1, '{mode}')"],
    *["np.concatenate([{0}, {1}], {axis})", "np.stack([{0}, {1}], {axis})", "np.where({0} % 3 == 0, {1}, {k})"],
    *["{0}[{1} % len({0})]", "{0}[..., {1} % {0}.shape[-1]]", "{0}[{0} % 2 == 0].sum()", "np.diff({0}, axis={axis})"],
    "np.take_along_axis({0}, {1} % 2, {axis})",
]
WRITES = [
    *["{0}[...] = {1}", "{0}[{s}] = {1}[{t}]", "{0}[{s}] = {0}[{t}]", "{0}[{s}, {t}] = {k}", "{0} += {1}", "{0} *= 2"],
    *["{0}[{s}] += {0}[{t}] // 3", "{0}[{s}, {t}] -= {1}[{t}, {s}]", "{0}[1:-1] = {0}[2:] + {0}[:-2]"],
    *["{0} -= {0}.max({axis}, keepdims=True)", "np.add({0}, {1}, out={2})", "{0}[{0} % 3 == 0] += {k}"],
    *["np.subtract({0}, {k}, out={1}, where={2} % 2 == 0)", "{0}[{2} % 2 == 1] = {1}[{2} % 2 == 1] * 2 + 1"],
    *[
        "{0}[{1} % len({0})] = {k}",
        "np.add.at({0}, {1} % len({0}), {k})",
        "{0}[{s}], {1}[{s}] = {1}[{s}] + 0, {0}[{s}] + 0",
    ],
]
COMPLEX = {
    "{0} // 7 % 1001": "{0}.conj() * 1j",
    "{0}.min()": "{0}.real + 1j * {1}.imag",
    "{0} @ {1}": "{0}.imag",
    "{0} - {0}.max({axis}, keepdims=True)": "{0}.real",
    "{0}[{s}] += {0}[{t}] // 3": "{0}.real[{s}] += {0}.imag[{t}]",
    "{0} -= {0}.max({axis}, keepdims=True)": "{0}.imag = {1}.real",
    "{0} % 3": "{0}.real % 3",
    "{0} % 2": "{0}.imag % 2",
    "{2} % 2": "{2}.real % 2",
    "{1} %": "{1}.real.astype(int) %",
}
"""What a program on complex arrays has in place of these parts of a line. Their parts are whole, so all is exact."""


def random_arguments(rng, is_complex):
    """A function that makes the same three arrays each time, and the larger ones that some are overlapping views of."""
    n = rng.choice([3, 4, 6, 20, 37])
    shape = rng.choice([(n,), (n, n), (n, n), (n, n, 2)])
    kinds = [(rng.choice(["c16"] if is_complex else ["i8", "i8", "i4"]), rng.choice("CCF")) for _ in range(3)]
    views = {}
    for index in range(3):
        if rng.random() >= 0.7:
            steps = tuple(slice(None, None, rng.choice([1, 1, 2, -1])) for _ in shape)
            box = tuple(slice(start := rng.randrange(2), start + n) for n in shape)
            views[index] = rng.choice([index, index, 0]), steps, box

    def whole_numbers(*shape, dtype, seed):
        return (
            np.rint(9 * values(*shape, dtype="c16", seed=seed)) + 0
            if is_complex
            else values(*shape, dtype=dtype, seed=seed)
        )

    def arguments():
        wholes = [whole_numbers(*(2 * n + 2 for n in shape), dtype="i8", seed=i) for i in range(3)]
        arrays = [whole_numbers(*shape, dtype=dtype, seed=i).copy(order) for i, (dtype, order) in enumerate(kinds)]
        for index, (whole, steps, box) in views.items():
            arrays[index] = wholes[whole][steps][box]
        return arrays, wholes

    return arguments


class Variables(dict):
    def __setitem__(self, name, value):
        if name != "_" and (type(value) is not np.ndarray or not 0 < value.size < 3000 or not 0 < value.ndim < 6):
            raise ValueError("only arrays of a modest size are kept")
        if name != "_" and value.dtype.kind in "fc" and abs(value).max() > 1e12:
            raise ValueError("only exact values are kept")
        super().__setitem__(name, value)


def run(lines, arguments):
    exec("\n".join(lines), {"np": np, "rounds": 10}, Variables(zip(("v0", "v1", "v2"), arguments()[0], strict=True)))


def random_program(rng, is_complex=False):
    arguments, names, lines = random_arguments(rng, is_complex), ["v0", "v1", "v2"], []
    length = rng.randint(2, 12)
    while len(lines) < length:
        fields = {
            "s": rng.choice(SLICES),
            "t": rng.choice(SLICES),
            "k": rng.randint(-3, 3),
            "axis": rng.choice([0, -1]),
        }
        fields["mode"] = rng.choice(["constant", "edge", "wrap", "reflect", "symmetric"])
        table = rng.choice([VIEWS, VALUES, VALUES, WRITES, WRITES, WRITES])
        line = rng.choice(table)
        for old, new in COMPLEX.items() if is_complex else ():
            line = line.replace(old, new)
        line = line.format(*(rng.choice(names + names[-2:]) for _ in range(3)), **fields)
        name = None if table is WRITES else rng.choice([f"v{len(names)}"] * 4 + names)
        new = [*lines, f"{name} = {line}" if name else line]
        if rng.random() >= 0.85 and not any(each.startswith("for") for each in new[-3:]):
            new[-3:] = [f"for _ in range({rng.choice(['2', '3', 'rounds', 'rounds + 1'])}): " + "; ".join(new[-3:])]
        try:
            run(new, arguments)
        except (TypeError, ValueError, IndexError, DeprecationWarning, np.exceptions.ComplexWarning):
            continue
        lines, names = new, list(dict.fromkeys(filter(None, [*names, name])))
    return arguments, lines, rng.sample(names, rng.randint(0, 3)), rng.choice(["cpu"] * 7 + ["vectorize"])


@pytest.mark.filterwarnings("error")
@pytest.mark.breaks("may overlap another", "a mask picks are needed")  # which follows from an overlap
@repeatable(PROGRAMS)
@given(case=generated(random_program))
def test_random_writes(case, monkeypatch):
    check(case, monkeypatch)


@pytest.mark.filterwarnings("error")
@pytest.mark.breaks("may overlap another", "a mask picks are needed", "index array to the .real")
@repeatable(PROGRAMS // 6)
@given(case=generated(lambda rng: random_program(rng, is_complex=True)))
def test_random_complex_writes(case, monkeypatch):
    check(case, monkeypatch, strict=False)


def check(case, monkeypatch, strict=True):
    monkeypatch.setattr(pieces, "MIN_ELEMENTS_PER_PART", 1)
    monkeypatch.setattr(pieces, "MIN_ROW", 1)
    arguments, lines, outputs, target = case
    text = "\n    ".join(["def program(v0, v1, v2, rounds):", *lines, f"return [{', '.join(outputs)}]"])
    note("\n".join([text, *(f"{x.dtype} {x.shape} {x.strides}" for x in arguments()[0])]))
    scope = {"np": np}
    exec(text, scope)
    fused = fuseops.fuse(scope["program"], strict=strict, target=target)
    for _ in range(2):
        mine, theirs = arguments(), arguments()
        got, want = fused(*mine[0], 10), scope["program"](*theirs[0], 10)
        same((got, mine), (want, theirs))
        for a, b in zip(got, want, strict=True):
            assert a.squeeze().strides == b.squeeze().strides
            assert [np.shares_memory(a, x) for x in got + mine[0]] == [np.shares_memory(b, x) for x in want + theirs[0]]
