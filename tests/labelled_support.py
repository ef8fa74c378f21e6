"""Compares results that hold pandas and xarray objects."""

import pandas as pd
import xarray as xr
from support import same

PANDAS_3 = int(pd.__version__.partition(".")[0]) >= 3
"""Before it, more steps are breaks, so there some tests check only the results."""


def alike(got, want):
    assert type(got) is type(want)
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            alike(*pair)
    elif isinstance(want, pd.Series | pd.DataFrame):
        check = pd.testing.assert_series_equal if want.ndim == 1 else pd.testing.assert_frame_equal
        check(got, want, check_index_type=True, rtol=1e-6, atol=1e-12)
        assert got.attrs == want.attrs
    elif isinstance(want, xr.DataArray):
        xr.testing.assert_identical(got.copy(data=want.data), want)
        assert got.encoding == want.encoding
        same(got.data, want.data, rtol=1e-6, atol=1e-12)
    else:
        same(got, want, rtol=1e-6, atol=1e-12)
