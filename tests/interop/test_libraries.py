"""The versions, options and places of other libraries."""

import importlib
import sys
import types

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import xarray as xr
from labelled_support import alike
from support import run_python, values

import fuseops
from fuseops import FusionError, versions
from fuseops.interop.labelled import calls
from fuseops.proxies import classify
from fuseops.rules import maps


@pytest.mark.parametrize(
    ("package", "version", "make"),
    [("dask", "2024.12.1", da.from_array), ("pandas", "2.2.1", pd.Series), ("xarray", "2024.9.0", xr.DataArray)],
)
def test_an_old_library_is_refused_by_name(monkeypatch, package, version, make):
    x = make(values(5))
    monkeypatch.setattr(sys.modules[package], "__version__", version)
    calls._key.cache_clear()
    with pytest.raises(FusionError, match=f"needs {package} {versions.OLDEST[package]} or later, not {version}"):
        fuseops.fuse(lambda x: x * 2 + 1)(x)


@pytest.mark.parametrize("version", ["2.2.2", "2.10.0", "3.0.0rc1", "3.1.0.dev0+12.gabc", "0+unknown"])
def test_later_releases_and_builds_from_source_pass(monkeypatch, version):
    monkeypatch.setattr(pd, "__version__", version)
    calls._key.cache_clear()
    assert fuseops.fuse(lambda x: (x * 2).sum(), strict=True)(pd.Series([1.0, 2.0])) == 6


@pytest.mark.skipif(not importlib.util.find_spec("dask.array._array_expr"), reason="this Dask has no query planning")
def test_under_query_planning_dask_does_each_step_and_nn_refuses():
    output = run_python("""
        import dask
        dask.config.set({"array.query-planning": True})
        import dask.array as da, numpy as np, fuseops
        x = da.from_array(np.arange(4.0), chunks=2)
        result = fuseops.fuse(lambda x: (x * 2 + 1).sum())(x)
        print(type(result) is type(x), result.compute())
        try:
            fuseops.nn.softmax(x)
        except TypeError as error:
            print(error)
    """)
    assert output.startswith("True 16.0\nx is a Dask array, and nn takes none under array.query-planning")


@pytest.mark.parametrize("make", [pd.Series, pd.DataFrame, lambda x: pd.DataFrame({"n": x, "x": x / 3})])
def test_rounded_integers_are_independent_of_the_argument(monkeypatch, make):
    monkeypatch.setattr(maps, "_ROUND_KEEPS_INTEGERS", True)  # as in NumPy 2.3
    fused, x = fuseops.fuse(lambda x: x.round(), strict=True), make(np.arange(5))
    for _ in range(2):
        alike(result := fused(x), x.round())
        result.iloc[0] = 9
        alike(x, make(np.arange(5)))


@pytest.mark.breaks("use_bottleneck")
@pytest.mark.parametrize(("shape", "dim"), [((6,), "dim_0"), ((2, 3), None), ((2, 3), "dim_0")])
def test_bottleneck_widens_a_whole_reduction(monkeypatch, shape, dim):
    def nanmax(x, axis):
        """As in bottleneck."""
        return found if np.ndim(found := np.nanmax(x, axis)) else found.item()

    monkeypatch.setattr(xr.core.nputils, "bn", types.SimpleNamespace(nanmax=nanmax))
    monkeypatch.setattr(xr.core.nputils, "_BOTTLENECK_AVAILABLE", True)
    fused, x = fuseops.fuse(lambda x: (x * 2).max(dim)), xr.DataArray(values(*shape, dtype="f4"))
    for is_used in (False, True, True, False):
        with xr.set_options(use_bottleneck=is_used):
            alike(result := fused(x), (x * 2).max(dim))
            assert bool(fused.explain(x).breaks) == (result.dtype == "f8") == (is_used and not result.ndim)


@pytest.mark.skipif("use_inf_as_na" not in pd.options.d["mode"], reason="pandas 3 has no such option")
@pytest.mark.filterwarnings("ignore:use_inf_as_na")
@pytest.mark.breaks
@pytest.mark.parametrize("make", [pd.Series, pd.DataFrame, lambda x: pd.DataFrame({"x": x, "n": 1})])
def test_infinities_as_missing_values(make):
    function, x = lambda x: ((x * 2).sum(), x.isna(), x.fillna(0), x.cumsum()), make([1, np.inf, 2])
    fused = fuseops.fuse(function)
    for is_missing in (False, True, True, False):
        with pd.option_context("mode.use_inf_as_na", is_missing):
            alike(fused(x), function(x))
            assert bool(fused.explain(x).breaks) == is_missing


@pytest.mark.breaks("sort_complex")
def test_a_package_that_was_installed_on_the_path_is_not_the_users(monkeypatch, tmp_path):
    """As after `pip install --target .`, beside a checkout of the user's that is installed as editable."""
    source = "import numpy as np\ndef ordered(x):\n    return np.sort_complex(x)\n"
    files = {"theirs/__init__.py": source, "theirs-1.dist-info/RECORD": "theirs/__init__.py,sha256=0,1\n"}
    files |= {"ours.py": source, "ours-1.dist-info/RECORD": "ours.pth,,\n", "ours.egg-info/SOURCES.txt": "ours.py\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for name, is_users in [("theirs", False), ("ours", True)]:
        monkeypatch.setitem(sys.modules, name, module := importlib.import_module(name))
        assert classify.is_users(module) == classify.is_users(module.ordered) == is_users
        (found,) = fuseops.fuse(lambda x, ordered: ordered(x * 2)).explain(values(5), module.ordered).breaks
        assert found.filename == (module.__file__ if is_users else __file__)


def test_threadpoolctl_limits_the_kernels(threads):
    threads(3)
    for arguments, count in [((1,), 1), ((2, "fuseops"), 2), ((1, "blas"), 3), ((1000, "fuseops"), 256)]:
        with threadpoolctl.threadpool_limits(*arguments):
            assert fuseops.get_num_threads() == count
        assert fuseops.get_num_threads() == 3
    (found,) = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "fuseops"]
    assert (found["num_threads"], found["version"]) == (3, fuseops.__version__)
