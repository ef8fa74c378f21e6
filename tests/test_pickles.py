"""What release 0.1.0 pickled still loads and works. It wrote the files in `pickles/`, which must never be rewritten."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from support import agrees, same

import fuseops
from fuseops import grad, nn, scalar

FOLDER = Path(__file__).parent / "pickles"
X = np.array([0.25, 0.5, 0.75])


def test_functions_gradients_and_operations():
    stored = pickle.loads((FOLDER / "format1.pickle").read_bytes())
    same((stored["fused"](X), stored["partial"](X)), (np.sin(X), 2 * X), rtol=1e-15)
    assert stored["partial"].explain(X).kernels[0].target == "vectorize"
    same((stored["grad"](0.5), stored["nested"](0.5)), (np.cos(0.5), -np.sin(0.5)), rtol=1e-15)
    np.testing.assert_allclose(np.hstack(stored["value_and_grad"](3.0, 4.0)), [5, 0.6, 0.8])
    for module, name in ((nn, "nn"), (fuseops.random, "random")):
        assert stored[name] and all(operation is getattr(module, key) for key, operation in stored[name].items())
    assert stored["scan"] is fuseops.scan
    agrees(stored["exp"], X, rtol=1e-15)


@pytest.fixture
def by_value():
    if sys.version_info[:2] != (3, 11):
        pytest.skip("cloudpickle stores bytecode, which only the same Python runs")
    return pickle.loads((FOLDER / "format1-python3.11.cloudpickle").read_bytes())


def test_closures_scripts_and_users_ops(by_value):
    same(by_value["closure"](X), (np.tanh(X) * np.arange(3)).sum(), rtol=1e-15)
    same(by_value["gradient"](X), np.arange(3) / np.cosh(X) ** 2, rtol=1e-14)
    same(by_value["script"](X), X * 2 + 1)
    agrees(lambda x: by_value["elu"](x - 0.5) + by_value["composite"](x, x), X, rtol=1e-15)
    assert grad(by_value["elu"])(3.0) == 1


def test_built_in_ops(by_value):
    stored = by_value["ops"]
    assert stored.keys() <= scalar.OPS.keys()
    on_floats = [
        op for op in stored.values() if isinstance(op.numpy, np.ufunc) and {"d->d", "dd->d"} & {*op.numpy.types}
    ]
    agrees(lambda x: [op(*[x] * op.numpy.nin) for op in on_floats], X, rtol=1e-14)
    assert len(on_floats) > 40
