"""Draws in a compiled loop give the generator's own stream, and leave its state as Python would."""

import random

import numpy as np
import pytest
from loop_support import compiles
from support import same_story

import fuseops

N = 250
CHAIN = np.array([[0.1, 0.6, 0.3], [0.5, 0.0, 0.5], [0.2, 0.2, 0.6]])


def common(rng, i, state):
    one = rng.uniform(-1, i), rng.normal(i, 2), rng.exponential(0.5), rng.poisson(i / 9), rng.choice([-1, 1])
    many = rng.random(2).max() + rng.normal(size=(2, 3))[1, 2] + rng.standard_exponential()
    return one, many, rng.choice(3, p=CHAIN[state])


def test_a_generator():
    def sample(rng):
        found, state = [], 0
        for i in range(N):
            one, many, state = common(rng, i, state)
            others = rng.binomial(i, 0.3), rng.gamma(i / 50), rng.beta(0.5, 2), rng.integers(0, 9, size=3)[2]
            found.append((one, many, state, others))
        return found

    compiles(sample, np.random.default_rng(0))


def test_numpys_global_generator():
    def sample(n):
        found, state = [], 0
        for i in range(n):
            one, many, state = common(np.random, i, state)
            found.append((one, many, state, np.random.rand(), np.random.randn(2)[1], np.random.randint(-3, i)))
        return found

    def story(wrap):
        np.random.seed(0)
        run = wrap(sample)
        return run(N + 1), np.random.randn(), run(N + 1), np.random.get_state()

    same_story(story)
    assert len(fuseops.fuse(sample).explain(N).loops) == 1


def test_pythons_generator():
    def hits(n):
        count = 0
        for _ in range(n):
            count += random.random() < random.uniform(0, 2.5)
        return count

    def story(wrap):
        random.seed(0)
        run = wrap(hits)
        return run(300_000), run(N), random.random()

    same_story(story)
    assert len(fuseops.fuse(hits).explain(N).loops) == 1


def test_pythons_distributions():
    def sample(rng, x, deck, n):
        found = []
        for i in range(n):
            reals = rng.gauss(i, x[i % 3]), rng.normalvariate(), rng.uniform(x[0], 2), rng.expovariate(i - 200)
            rng.shuffle(deck)
            wholes = rng.randint(-1, i), rng.randrange(1 + (i << 24)), rng.choice((-1, 1)), rng.choice(deck)
            found.append((reals, wholes, rng.choice(x)))
        return found

    def story(wrap):
        rng, deck, run = random.Random(0), list(range(9)), wrap(sample)
        found = [run(rng, CHAIN[0].astype(np.float32), deck, 199) for _ in range(2)]
        with pytest.raises(ZeroDivisionError):
            run(rng, CHAIN[0], deck, N)
        return found, rng.getstate(), deck

    same_story(story)
    assert len(fuseops.fuse(sample).explain(random.Random(0), CHAIN[0], [1, 2], 99).loops) == 1


def test_bad_parameters_raise_after_the_draws_so_far():
    def walk(rng, weights):
        total = 0
        for i in range(N):
            total += rng.choice(weights, p=weights * (1 + (i == 99)))
        return total

    compiles(walk, np.random.default_rng(1), CHAIN[0])


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_draws_in_place_keep_the_stream_at_any_range(bits):
    def mix(rng, limits):
        out, hits = np.zeros((len(limits), 40)), 0
        for i, limit in enumerate(limits):
            out[i] = rng.normal(1, 2, 40) + rng.integers(-1, limit) + rng.standard_normal()
            if rng.random() < 0.5:
                hits += 1
        return out, hits

    compiles(mix, np.random.Generator(bits(0)), np.tile([0, 1, 9, 3 << 30, 2**32 - 2, 2**32 - 1, 2**62], 60))


def samples(rng, x, weights):
    found = []
    for i in range(40):
        rng.shuffle(x[i % 3 :: 2])
        picks = rng.choice(x, size=i), rng.choice(len(x), (2, 7), p=weights), rng.choice([0.5, 2], 3)
        orders = rng.permutation(i), rng.permutation(x * 2), rng.choice(3 + i, 3, replace=False)
        others = (
            rng.choice(x, 9, replace=False),
            rng.multivariate_normal(weights[:2], np.eye(2)),
            rng.dirichlet(weights + 1),
        )
        found.append((*picks[1:], *orders[1:], *others, picks[0].sum(), orders[0] @ np.arange(i), rng.laplace(i)))
    return found


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.Philox])
def test_samples_shuffles_and_the_methods_that_numpy_does(bits):
    compiles(samples, np.random.Generator(bits(0)), np.arange(20, dtype="i2"), np.arange(20) / 190)


def test_samples_from_a_random_state():
    def story(wrap):
        rng, x = np.random.RandomState(0), np.arange(20.0)
        return (run := wrap(samples))(rng, x, x / 190), run(rng, x, np.ones(20) / 20), x, rng.get_state()

    same_story(story)


def test_a_draw_that_raises_is_not_made_again():
    def walk(rng, cov):
        total = 0
        try:
            for i in range(N):
                cov[1, 1] -= 0.01
                last = i * 2
                total += rng.multivariate_normal(cov[0], cov, check_valid="raise")[0]
        except ValueError:
            return total, last

    compiles(walk, np.random.default_rng(0), np.eye(2), replays=False)


def test_a_function_that_seeds_is_replayed():
    def walk(seed):
        np.random.seed(seed), random.seed(seed)
        x = np.random.randn(3)[0]
        for _ in range(N):
            x += np.random.randn() + random.random()
        return x * 2 if x > 125 else x

    def story(wrap):
        run = wrap(walk)
        return [(run(seed), np.random.randn(), random.random()) for seed in (0, 1, 0, 2, 3, 4, 5)]

    same_story(story)
    (fused := fuseops.fuse(walk))(0), fused(0)
    assert fused.stats() == (1, 1, 0)
