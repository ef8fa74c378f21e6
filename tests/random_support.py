"""Hypothesis's settings, and a source of random choices that it can shrink."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def repeatable(examples):
    """Settings under which each run tries the same examples, however busy the machine is."""
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


class Choices:
    """Some methods of `random.Random`, drawn from Hypothesis. Each shrinks towards its first outcome.

    Hypothesis's own `randoms()` favours floats such as 0 and 1e-300, which would skew every `random() < p`.
    """

    def __init__(self, draw):
        self._draw = draw

    def randint(self, low, high):
        return self._draw(st.integers(low, high))

    def randrange(self, stop):
        return self.randint(0, stop - 1)

    def random(self):
        return self.randrange(100) / 100

    def choice(self, options):
        return options[self.randrange(len(options))]

    def sample(self, population, count):
        left = list(population)
        return [left.pop(self.randrange(len(left))) for _ in range(count)]


def generated(make):
    """The strategy for what `make` gives when it is passed Choices.

    Hypothesis follows each example with up to five near copies, so half of all programs would be repeats. It makes no
    such copies inside a list of unique elements, which is why the example is drawn as a list of one.
    """
    single = st.composite(lambda draw: make(Choices(draw)))()
    return st.lists(single, min_size=1, max_size=1, unique_by=id).map(lambda examples: examples[0])
