"""The generator's known answers, the streams' independence of how they are computed, and the distributions."""

import numpy as np
import pytest
from scipy import stats
from support import LARGE, launches, peak_bytes, same, values

import fuseops
from fuseops import nn, random
from fuseops.scalar.threefry import WORDS, threefry


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    ("key_and_counter", "want"),
    [
        ([0] * 4, [0x6B200159, 0x99BA4EFE]),
        ([0xFFFFFFFF] * 4, [0x1CB996FC, 0xBB002BE7]),
        ([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3], [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_the_known_answers_of_random123(key_and_counter, want):
    args = [np.full(33, word, np.uint32) for word in key_and_counter]
    for function in (threefry, fuseops.fuse(lambda *args: (WORDS[0](*args), WORDS[1](*args)), strict=True)):
        same(function(*args), tuple(np.full(33, word, np.uint32) for word in want))


def draws(generator, x):
    return random.uniform(generator, x.shape) * x, nn.dropout(x, 0.3, generator), random.normal(generator, len(x))


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
def test_a_seed_gives_one_stream_however_it_is_computed(target, threads, traces):
    fused, mine, theirs = fuseops.fuse(draws, strict=True, target=target), rng(), rng()
    results = []
    for count, shape in [(1, (LARGE,)), (3, (LARGE,)), (2, (5, 3)), (2, (LARGE,))]:
        threads(count)
        traces.clear()
        results.append(fused(mine, values(*shape)))
        assert bool(traces) == (len(results) in (1, 3))
        same(results[-1], draws(theirs, values(*shape)))
    assert mine.random() == theirs.random() and not np.array_equal(results[0][2], results[1][2])


@pytest.mark.breaks
def test_each_call_draws_one_key_even_if_it_starts_again():
    def f(generator, x):
        y = random.uniform(generator, 3)
        for i in range(3000):
            x[i % 2] += 1
        return y

    same(fuseops.fuse(f)(rng(), np.zeros(2)), random.uniform(rng(), 3))
    same(random.uniform.__wrapped__(rng(), (4, 5)), random.uniform(rng(), 20).reshape(4, 5))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("function", "options", "law"),
    [
        (random.uniform, {"low": -1, "high": 3}, stats.uniform(-1, 4)),
        (random.normal, {"loc": 2.0, "scale": np.array([0.5])}, stats.norm(2, 0.5)),
        (random.truncated_normal, {}, stats.truncnorm(-2, 2)),
        (
            random.truncated_normal,
            {"lower": 6, "upper": np.inf, "loc": 1, "scale": 2},
            stats.truncnorm(6, np.inf, 1, 2),
        ),
    ],
)
def test_distributions(function, options, law, dtype):
    x = function(rng(), (1000, 200), dtype=dtype, **options)
    assert (x.shape, x.dtype) == ((1000, 200), dtype) and np.isfinite(x).all()
    assert stats.kstest(x.ravel(), law.cdf).pvalue > 0.001
    assert law.support()[0] <= x.min() and x.max() <= law.support()[1]
    assert abs(np.corrcoef(x.ravel()[1:], x.ravel()[:-1])[0, 1]) < 0.01


def test_bernoulli():
    p = np.array([0, 0.1, 0.5, 1])
    same(random.bernoulli(rng(), (100_000, 4), p).mean(0), p, atol=0.005)
    assert not random.bernoulli(rng(), 1000, 0).any() and random.bernoulli(rng(), 1000, 1.0).all()


def test_a_mean_of_draws_takes_no_memory():
    fused = fuseops.fuse(lambda generator: np.mean(random.normal(generator, 1_000_000) ** 2), strict=True)
    assert fused(rng()) == pytest.approx(1, abs=0.01) and peak_bytes(fused, rng()) < 50_000


def test_each_round_of_a_scan_has_its_own_numbers():
    generator = rng()
    _, steps = fuseops.scan(lambda c, _: (c, random.normal(generator, 100)), None, None, length=500)
    assert len(np.unique(steps)) == steps.size and stats.kstest(steps.ravel(), "norm").pvalue > 0.001


def test_dropout_and_its_gradient_store_no_mask():
    x, w = values(600, 500, dtype="f4"), values(500, 2, dtype="f4")
    y = nn.dropout(x, 0.25, rng())
    same(y, np.where(y != 0, x * np.float32(1 / 0.75), 0))
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.005)
    both = fuseops.value_and_grad(lambda x, generator: np.sum((nn.dropout(x, 0.25, generator) @ w) ** 2))
    same(both(x, rng())[1] != 0, y != 0)
    draws = [kernel.operations for kernel in both.explain(x, rng()).kernels if "threefry0" in kernel.operations]
    assert all("where" in each for each in draws) and {"times" in each for each in draws} == {False, True}
    same((nn.dropout(x, 0, rng()), nn.dropout(x, 1, rng())), (x, np.zeros_like(x)))
    assert launches(fuseops.fuse(lambda x, g: nn.dropout(nn.gelu(x + 1), 0.1, g)).explain(x, rng())) == 1


@pytest.mark.parametrize(("mode", "fan"), [("fan_in", 1800), ("fan_out", 450), ("average", 1125)])
def test_glorot(mode, fan):
    w = nn.glorot_uniform(rng(), (200, 50, 3, 3), mode)
    assert w.var() == pytest.approx(1 / fan, rel=0.02) and abs(w).max() <= (3 / fan) ** 0.5


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: random.uniform(0, 3), TypeError, "Generator"),
        (lambda: random.uniform(rng(), 3, dtype=int), TypeError, "float32 or float64"),
        (lambda: random.uniform(rng(), -1), ValueError, "negative"),
        (lambda: random.normal(rng(), 3, np.ones(2)), ValueError, "loc|broadcast"),
        (lambda: random.normal(rng(), 3, scale=-1), ValueError, "scale"),
        (lambda: random.truncated_normal(rng(), 3, 1, 0), ValueError, "lower"),
        (lambda: random.truncated_normal(rng(), 3, 50, 60), ValueError, "too far"),
        (lambda: random.bernoulli(rng(), 2, np.array([0.5, 2])), ValueError, "from 0 to 1"),
        (lambda: nn.dropout(np.ones(2), 1.5, rng()), ValueError, "rate"),
        (lambda: nn.glorot_uniform(rng(), (3,)), ValueError, "inputs, outputs"),
        (lambda: nn.glorot_uniform(rng(), (3, 3), "other"), ValueError, "mode"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


def caught(generator, i):
    u = random.uniform(generator, 2)
    try:
        return u[i]
    except IndexError:
        return u


def checkpointed(generator, i):
    return random.uniform(generator, 2), generator.bit_generator.state["state"]["state"]


def scanned(generator, i):
    step = lambda c, x: (c + x, random.uniform(generator, ()))
    return fuseops.scan(step, 0, np.ones((3, 2), "f4"))[1], fuseops.scan(step, np.zeros(2), np.ones((3, 2)))[1]


@pytest.mark.parametrize(("function", "keys"), [(caught, 1), (checkpointed, 1), (scanned, 2)])
@pytest.mark.breaks
def test_no_key_is_drawn_twice(function, keys):
    fused, mine, theirs = fuseops.fuse(function), rng(), rng()
    for index in (0, 1, 5, 1):
        same(fused(mine, np.array([index])), function(theirs, np.array([index])))
    assert mine.random() == rng().random(4 * keys + 1)[-1]


def test_parameters_have_gradients():
    z = random.normal(rng(), 5)
    same(fuseops.grad(lambda s: random.normal(rng(), 5, s, s).sum())(2.0), 5 + z.sum(), rtol=1e-14)
