"""Reading, assigning and updating through arrays and lists of indices in a compiled loop."""

import numpy as np
import pytest
from loop_support import agrees_on, compiles

rng = np.random.default_rng(0)
pytestmark = pytest.mark.usefixtures("all_native")


def indices(count, most):
    return rng.integers(-most, most, count)


def test_gathers():
    def step(a, i, j):
        cube = a.reshape(2, -1, a.shape[1])
        return a[i], a[i, j], a[i[:, None], j], a[np.ix_(i, j)], a[:, j], a[i, 1:], a[2, j], cube[i % 2], a[[0, i[0]]]

    a = rng.random((8, 9))
    cases = (
        (a, indices(11, 8), indices(11, 9)),
        (a, indices(11, 8), indices(11, 9) + 5),
        (a, indices(9, 8), indices(8, 9)),
    )
    agrees_on(step, *cases, (a[:, :3], indices(3, 8), indices(3, 3).astype("i2")))


def test_the_last_assignment_wins_and_updates_add_up():
    def step(a, i, j):
        a[i] -= a[j] * 0.5
        a[np.ix_(i, j)] += np.eye(len(i))
        a[i, j] = 3
        a[:, j] = a[0, i]
        a[[0, 1]] = a[[1, 0]]
        a[i, :2] = a[j, 0][:, None]
        np.add.at(a, i, a[j] / 64)
        np.subtract.at(a, (i, j), 0.25)
        np.maximum.at(a[0], j, i)

    a = rng.random((9, 9))
    cases = (
        (a, indices(11, 9), indices(11, 9)),
        (a, indices(11, 9), indices(11, 9) + 5),
        (a, indices(9, 9), indices(8, 9)),
    )
    agrees_on(step, *cases, (a[:3, :3], indices(3, 3), indices(3, 3)))


def test_indices_that_are_assigned_through_themselves():
    def step(order):
        order[order] = order[::-1]

    agrees_on(step, [rng.permutation(12)])


def test_a_list_of_neighbours_that_may_be_empty():
    def forces(x):
        force = np.zeros_like(x)
        for i in range(len(x)):
            near = [j for j in range(i) if abs(x[i, 0] - x[j, 0]) < 9]
            force[near] -= x[i] - x[near]
        return force

    compiles(forces, rng.integers(0, 99, (40, 3)))
