"""Random loops whose rounds are mostly independent, and a log of the nests that they get."""

import contextlib
from unittest import mock

from loop_support import Program

from fuseops.loops.nests import launching


@contextlib.contextmanager
def nests():
    """For each nest that is compiled, the depths of its loops that have lanes."""
    found, real = {}, launching._build

    def build(site, plan, routine, span, *rest):
        nest = real(site, plan, routine, span, *rest)
        found[routine, span] = [len(list(level.outwards())) for level, _ in nest.rounds.in_lanes]
        return nest

    with mock.patch.object(launching, "_build", build):
        yield found.values()


class NestProgram(Program):
    """A round writes its own elements of `b` and `m`, and now and then another's."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_nested = self.random.random() < 0.3
        self.fold = self.pick("", "", "u += {}", "u -= {}", "u = max(u, {})", "u = min({}, u)", "if {0} > u: u = {0}")
        header = self.pick("range(len(a))", "range(len(a))", "range(len(a) - 1, 0, -1)", "range(1, len(a) - 1, 2)")
        lines = ["def f(a, b, m, p, q):", f"    u = {self.pick('0', '0.5', 'p', 'a[0]')}", f"    for i in {header}:"]
        lines += ["        for k in range(m.shape[1]):"] * self.is_nested
        depth = 2 + self.is_nested
        lines += [f"{'    ' * depth}{name} = {self.pick('0', '0.5', 'q', 'i', 'a[i]', 'a[i]')}" for name in "st"]
        lines += [*self.block(depth), f"{'    ' * depth}{self.own()} = {self.pick('s', 't', self.scalar(1))}"]
        self.text = "\n".join([*lines, "    return u"]) + "\n"

    def arguments(self):
        n = self.pick(36, 41, 75)
        arrays = [self.array(shape) for shape in ((n,), (n,), (n, self.pick(5, 19)))]
        arrays = [self.pick(each, each, each, each[::-1], each.copy("F")) for each in arrays]
        return *arrays, self.pick(3, -2, 0, 1.5, 2**40, 2**62, *arrays[0][:2]), self.pick(3, -2, 1.5)

    def own(self):
        return "m[i, k]" if getattr(self, "is_nested", False) else self.pick("b[i]", "b[i]", "m[i, 0]", "m[i, 3]")

    def element(self):
        if self.random.random() < 0.03:
            return super().element()
        index = self.pick(*self.indices * 4, "i - 1", "-i", "i // 2", "-1", "(i + 1) % len(a)", "len(a) - 1 - i")
        return self.pick(f"a[{index}]", f"a[{index}]", self.own())

    def row(self, depth):
        return self.pick("a[2:7]", "a[i % 9:i % 9 + 5]") if self.random.random() < 0.1 else "np.float64(a[i])"

    def scalar(self, depth):
        text = super().scalar(depth)
        return self.scalar(depth) if "argmax" in text or "np.float64(a[i]))." in text else text

    def statement(self, depth):
        indent, kind, is_inner = "    " * depth, self.random.random(), len(self.indices) > 1
        if kind < 0.25 and depth < 5:
            leave = self.pick("continue", "break" if is_inner else "continue", "raise KeyError(i)")
            first = [f"{indent}    {leave}"] if self.random.random() < 0.25 else self.block(depth + 1)
            other = [f"{indent}else:", *self.block(depth + 1)] if self.random.random() < 0.4 else []
            return [f"{indent}if {self.condition()}:", *first, *other]
        if kind < 0.42 and not is_inner:
            counts = "range(6)", "range(3)", "range(i % 4)", "range(len(a) // 8)", "(0, 2, -1)", "range(i, len(a), 9)"
            header = [f"for j in {self.pick(*counts)}:"]
            self.indices.append("j")
            if self.random.random() < 0.3:
                header = ["j = 0", f"while j < 7 and {self.condition()}:", "    j += 1"]
            lines = [indent + line for line in header] + self.block(depth + 1)
            self.indices.pop()
            return lines + [f"{indent}else:", f"{indent}    t = 1"] * (self.random.random() < 0.2)
        if kind < 0.55 and getattr(self, "fold", ""):
            return [indent + self.fold.format(self.scalar(1))]
        return [f"{indent}{self.pick('s', 's', 't', self.own())} {self.pick('=', '=', '+=', '-=')} {self.scalar(2)}"]
