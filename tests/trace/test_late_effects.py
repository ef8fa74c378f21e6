"""No code can tell that an effect waits for the end of the call, and none runs twice."""

import contextlib
import io
import logging
import operator
import sys

import numpy as np
import pytest
from support import same_story, values

pytestmark = pytest.mark.breaks

LOG = logging.Logger("late")
CALLS = 0


def reports(x):
    global CALLS
    x += 1
    CALLS += 1
    print("step")
    LOG.warning("step")
    CALLS += 1
    x *= 2


def handler(look):
    return type("Handler", (logging.Handler,), {"emit": look})()


def formatting(look):
    made = logging.StreamHandler(io.StringIO())
    made.setFormatter(type("Formatter", (logging.Formatter,), {"format": look})())
    return made


def stream(look):
    class Stream(io.TextIOBase):
        write = look

    return Stream()


@pytest.mark.parametrize(
    "watch",
    [
        lambda patch, look: patch.setattr(LOG, "handlers", [handler(look)]),
        lambda patch, look: patch.setattr(LOG, "handlers", [formatting(look)]),
        lambda patch, look: patch.setattr(LOG, "handlers", [logging.StreamHandler(stream(look))]),
        lambda patch, look: patch.setattr(LOG, "filters", [look]),
        lambda patch, look: patch.setattr(sys, "stdout", stream(look)),
        lambda patch, look: patch.setattr(sys.stdout, "write", look),
    ],
)
def test_code_that_gets_a_message_sees_the_state_at_that_message(watch):
    def story(wrap):
        fused, x, seen = wrap(reports), values(5), []
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
            patch.setitem(globals(), "CALLS", 0)
            patch.setattr(LOG, "handlers", [logging.NullHandler()])
            fused(x), fused(x)
            assert fused is reports or fused.stats() == (1, 1, 0)
            with pytest.MonkeyPatch.context() as inner:
                watch(inner, lambda *args: seen.append((x.copy(), CALLS)) or "")
                fused(x), fused(x)
        return seen

    same_story(story)


def closed():
    (file := io.TextIOWrapper(io.BytesIO())).close()
    return file


@pytest.mark.parametrize(
    "bad",
    [
        closed,
        lambda: io.TextIOWrapper(io.BufferedReader(io.BytesIO())),
        lambda: io.TextIOWrapper(io.BytesIO(), "ascii"),
    ],
)
def test_a_print_that_raises_stops_the_writes_after_it(bad):
    def step(x, file):
        x += 1
        print("\N{DEGREE SIGN}", file=file)
        x *= 2

    def story(wrap):
        fused, x = wrap(step), values(5)
        fused(x, io.TextIOWrapper(io.BytesIO(), "utf-8"))
        with pytest.raises(ValueError):
            fused(x, bad())
        return x

    same_story(story)


class Declines:
    def __init__(self):
        self.calls = 0

    def __add__(self, other):
        self.calls += 1
        return NotImplemented

    __iadd__ = __radd__ = __getitem__ = __add__

    def __float__(self):
        return 2.0


@pytest.mark.parametrize(
    "apply",
    [
        lambda box, x: box + 1,
        lambda box, x: 1.5 + box,
        lambda box, x: box + box,
        lambda box, x: box + x,
        lambda box, x: operator.iadd(box, 1),
        lambda box, x: box[0] is NotImplemented,
    ],
)
def test_an_operator_that_declines_runs_once(apply):
    def story(wrap):
        box = Declines()
        try:
            return wrap(lambda box, x, log: log.pop() or apply(box, x))(box, np.ones(2), [0]), box.calls
        except TypeError as error:
            return str(error), box.calls

    same_story(story)


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("x", property(lambda self: vars(self)["x"] + 1, lambda self, x: vars(self).update(x=x))),
        ("y", property(lambda self: self.x * 5)),
        ("__setattr__", lambda self, name, x: vars(self).update({name: -x})),
        ("__getattribute__", lambda self, name: -object.__getattribute__(self, name)),
    ],
)
def test_a_class_that_gains_a_hook(name, member):
    def step(box, x):
        box.x = x * 2
        return box.x + box.y

    def story(wrap):
        base = type("Base", (), {})
        fused, box = wrap(step), type("Box", (base,), {})()
        box.y = values(5)
        results = [fused(box, values(5, seed=seed)) for seed in range(2)]
        setattr(base, name, member)
        return results, fused(box, values(5, seed=2))

    same_story(story)
