"""Random loop programs, and the comparison of a call's whole outcome with the plain function's."""

import copy
import linecache
import math
import random
import types

import numpy as np
from support import same

import fuseops

DTYPES = ["?", "u1", "i1", "i2", "u4", "i4", "i8", "i8", "u8", "f4", "f4", "f8", "f8", "f8"]


def outcome(function, args):
    """The result or the exception's type, and what is left in the arguments."""
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except Exception as error:
        result = type(error)
    args = [vars(each) if isinstance(each, types.SimpleNamespace) else each for each in args]
    return result, [each.bit_generator.state if isinstance(each, np.random.Generator) else each for each in args]


def compiles(function, *args, loops=1, replays=True, rtol=0):
    """The function's loops run as native code, with no break, and two calls have the plain function's outcome."""
    fused, want = fuseops.fuse(function), outcome(function, args)
    for _ in range(2):
        same(outcome(fused, args), want, rtol)
    if not isinstance(want[0], type):
        plan = fused.explain(*copy.deepcopy(args))
        assert len(plan.loops) == loops and plan.breaks == []
        assert fused.stats() == ((1, 1, 0) if replays else (0, 2, 0))
    return fused


def repeated(step):
    def loop(*args):
        for _ in range(33):
            result = step(*args)
        return result

    return loop


def agrees_on(step, *cases, rtol=0, atol=0):
    """The first case compiles. The others may raise, or need other code."""
    fused = compiles(repeated(step), *cases[0], rtol=rtol)
    for args in cases[1:]:
        same(outcome(fused, args), outcome(repeated(step), args), rtol, atol)


def defined(text):
    """The function `f` of some text, which has source as a notebook's cell does."""
    name = f"<loop program {hash(text)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope = {"np": np, "math": math}
    exec(compile(text, name, "exec"), scope)
    return scope["f"]


class Program:
    """Writes `f(a, b, m, p, q)`, of two vectors, a matrix and two numbers. All its arithmetic is exactly rounded."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.dtypes = [self.pick(*DTYPES) for _ in range(2)]
        self.indices = ["i"]
        starts = [f"    {name} = {self.pick('0', '1', '0.5', 'p', 'q', 'a[0]', 'False')}" for name in "st"]
        header = self.pick(
            "for i in range(len(a)):",
            "for i in range(len(a) - 1, -1, -1):",
            "for i in reversed(range(1, len(b))):",
            "for i, t in enumerate(a):",
            "for i, (s, t) in enumerate(zip(a, b[::-1])):",
            "i = -1\n    while (i < len(a) - 1) or i < 0:\n        i += 1",
        )
        ending = self.pick("return s, t", "return s, t, i", "return s, b * 2", "return t + 1 if s > 0 else t", "pass")
        own = self.pick("", "", "    b = b.copy()\n", "    a, b, m = a.copy(), b.copy(), m.copy()\n", "    a[3] = 1\n")
        lines = [f"def f(a, b, m, p, q):\n{own}" + "\n".join(starts), f"    {header}", *self.block(2), f"    {ending}"]
        self.text = "\n".join(lines) + "\n"

    def pick(self, *options):
        return self.random.choice(options)

    def arguments(self):
        n = self.pick(36, 41)
        arrays = [self.array(shape) for shape in ((n,), (n,), (n, 5))]
        numbers = (3, -2, 0, 1.5, -0.0, 2**40, 2**62, 2**70, True, np.float32(2.5), np.int16(7), np.uint8(200), np.inf)
        return *arrays, self.pick(*numbers), self.pick(*numbers[:4])

    def array(self, shape):
        dtype = np.dtype(self.pick(*self.dtypes))
        values = self.rng.normal(size=shape) * self.pick(1, 5, 40)
        if dtype.kind == "f" and self.random.random() < 0.2:
            values.flat[self.rng.integers(values.size)] = self.pick(np.nan, np.inf, -0.0)
        return values > 0 if dtype.kind == "b" else (values if dtype.kind == "f" else values.astype(int)).astype(dtype)

    def block(self, depth):
        return [line for _ in range(self.pick(1, 2, 2, 3)) for line in self.statement(depth)]

    def statement(self, depth):
        indent, kind = "    " * depth, self.random.random()
        if kind < 0.2 and depth < 4:
            leave = [f"{indent}    {self.pick('continue', 'continue', 'break', 'return s', 'raise KeyError(i)')}"]
            first = leave if self.random.random() < 0.2 else self.block(depth + 1)
            other = [f"{indent}else:", *self.block(depth + 1)] if self.random.random() < 0.4 else []
            return [f"{indent}if {self.condition()}:", *first, *other]
        if kind < 0.28 and len(self.indices) == 1:
            self.indices.append("j")
            lines = [f"{indent}for j in {self.pick('range(5)', 'range(i % 4)', '(0, 2, -1)')}:", *self.block(depth + 1)]
            self.indices.pop()
            return lines
        sign = self.pick("=", "=", "=", "+=", "-=", "*=")
        if kind < 0.42:
            start = self.pick("i % 7", "1", "i // 2")
            return [f"{indent}{self.pick('m[i]', f'b[{start}:{start} + 5]', 'm[i, ::-1]')} {sign} {self.row(2)}"]
        if kind < 0.47:
            return [f"{indent}s, t = {self.scalar(1)}, {self.scalar(1)}"]
        return [f"{indent}{self.pick('s', 's', 't', self.element(), self.element())} {sign} {self.scalar(2)}"]

    def element(self):
        index = self.pick(*self.indices * 8, "i - 1", "-i", "i // 2", "-1", "i + 1")
        return self.pick(f"a[{index}]", f"b[{index}]", f"m[{index}, {self.pick(self.indices[-1] + ' % 5', '2')}]")

    def condition(self):
        def comparison():
            return f"{self.scalar(1)} {self.pick('<', '>', '<=', '>=', '==', '!=')} {self.scalar(0)}"

        return self.pick(comparison(), comparison(), f"{comparison()} {self.pick('and', 'or not')} {comparison()}")

    def scalar(self, depth):
        if not depth or self.random.random() < 0.15:
            return self.pick("s", "t", "p", "q", "i", "1", "3", "(-2)", "0.25", "300", *[self.element()] * 5)
        a, b, kind = self.scalar(depth - 1), self.scalar(depth - 1), self.random.random()
        if kind < 0.55:
            return f"({a} {self.pick('+', '+', '+', '-', '-', '/', '//', '%', '<')} {b})"
        if kind < 0.65:
            return self.pick(f"({a} * {self.pick('3', '0.5', 'q', 'i', self.element())})", f"(-{a})")
        if kind < 0.7:
            return f"(int({a}) {self.pick('& i', '| 5', '^ i', '>> 2', '<< i', '// 3', '% 7')})"
        if kind < 0.8:
            return f"{self.pick('min', 'max', 'np.maximum', 'np.subtract', 'math.fmod')}({a}, {b})"
        if kind < 0.85:
            return f"({a} if {self.condition()} else {b})"
        if kind < 0.89:
            return f"({self.row(1)}).{self.pick('max', 'min', 'argmax', 'any')}()"
        names = "abs float int round bool math.floor math.sqrt math.sin np.float32 np.int32 np.uint8 np.sign np.floor"
        return f"{self.pick(*names.split())}({a})"

    def row(self, depth):
        if not depth or self.random.random() < 0.25:
            return self.pick("m[i]", "m[i - 1]", "m[0, ::-1]", "b[2:7]", "a[i % 9:i % 9 + 5]", "b[i:i + 5]", "m[:5, 1]")
        a, b = self.row(depth - 1), self.pick(self.row(depth - 1), self.scalar(0))
        return self.pick(
            f"({a} {self.pick('+', '-', '*', '/', '>')} {b})",
            f"np.where({a} > 0, {a}, {b})",
            f"abs({a})",
            f"({b} + {a})",
        )


class StatefulProgram(Program):
    """Adds an object `o`, a list `w` from outside, lists of the function's own, a helper, and what does not compile."""

    def __init__(self, seed):
        super().__init__(seed)
        head, rest = self.text.split("\n", 1)
        *body, ending = rest.splitlines()
        ending = self.pick(ending, "    return s, h, rows, v", "    return np.array(h), np.array(rows), len(h), o.x")
        if self.random.random() < 0.25:
            first = next(n for n, line in enumerate(body) if line.startswith(("    for", "    i = -1")))
            handler = ["    except (IndexError, ArithmeticError, KeyError):", "        return s, t, h"]
            body[first:] = ["    try:", *(f"    {line}" for line in body[first:]), *handler]
        start = f"    h, rows, v = {self.pick('[]', '[0]', '[p, 0.5]')}, [], m[0] * 1\n    g = lambda x: x + q"
        helper = "def bump(o, x):\n    o.y = o.y + x\n    return o.x"
        self.text = "\n".join([helper, head.replace("q)", "q, o, w)"), start, *body, ending, ""])

    def arguments(self):
        state = {"x": self.pick(1, 0.5, np.float32(2)), "y": 0}
        return (
            *super().arguments(),
            types.SimpleNamespace(**state),
            self.pick([1, 2, 3], [0.5] * 70, [1, 2.5, np.int16(3)] * 25),
        )

    def statement(self, depth):
        if self.random.random() < 0.5:
            return super().statement(depth)
        a, b = self.scalar(1), self.scalar(0)
        options = (
            *(f"o.x {self.pick('=', '+=')} {a}", f"s = bump(o, {a})", f"o.z = v if {self.condition()} else {b}"),
            *(f"h.append({a})", f"h.append({a})", f"w.append({a})", f"w[i % 3] {self.pick('=', '+=')} {a}"),
            *("t = h.pop() if len(h) > 2 else 1", f"rows.append({self.pick('v', 'v.copy()', self.row(1))})"),
            *(f"v = v + {b}", f"v[i % 5] = {b}", "v = rows[-1] if rows else v", f"m[i, :2] = np.array([{a}, {b}])"),
            f"if i % 13 == 5: {self.pick('s = float(str(i))', 'h.insert(0, i)', 'o.x = sorted(v)[0]', 'w.reverse()')}",
        )
        return ["    " * depth + self.pick(*options)]

    def scalar(self, depth):
        if self.random.random() < 0.8:
            return super().scalar(depth)
        reads = "o.x", "o.y", "len(h)", "(h[-1] if h else 0)", "w[-1]", "w[i % 3]", "v[1]", "g(i)", "max(w[:2])"
        return self.pick(*reads, "sum(x * 2 for x in m[i])", "min([x for x in v])", "(i in (2, 5))")
