"""Every public function of NumPy, with arguments that it takes, for comparing fused calls with plain ones."""

import datetime
import inspect
from fractions import Fraction

import numpy as np

NUMBERS = np.array([7, 0, 2, 3, 6, 1, 4, 2, 5])
RECORD = np.dtype([("a", "i4"), ("b", "f8")])
KINDS = {
    "bool": NUMBERS % 2 == 1,
    "int64": NUMBERS - 3,
    "uint8": NUMBERS.astype("u1"),
    "float16": (NUMBERS / 4 - 0.75).astype("f2"),
    "float64": NUMBERS / 4 - 0.75,
    "swapped": (NUMBERS / 4 - 0.75).astype(np.dtype("f8").newbyteorder()),
    "longdouble": NUMBERS.astype(np.longdouble) / 3,
    "complex": NUMBERS / 4 + 1j * NUMBERS[::-1],
    "fractions": np.array([Fraction(int(n), 3) for n in NUMBERS]),
    "datetime": np.datetime64(datetime.date(2020, 1, 6)) + NUMBERS,
    "timedelta": NUMBERS.astype("m8[s]"),
    "str": NUMBERS.astype("U2"),
    "bytes": NUMBERS.astype("S2"),
    "StringDType": NUMBERS.astype("T"),
    "structured": np.array([(n, n / 2) for n in NUMBERS], RECORD),
}
"""Nine values of each kind of dtype."""


def operands(values):
    """New arrays, by the names that the calls below use for them."""
    m = values.reshape(3, 3)
    return {
        "v": m[0].copy(),
        "w": m[1].copy(),
        "m": m.copy(),
        "s": values[0],
        "items": m[2].tolist(),
        "i": np.array([2, 0, 1]),
        "mask": np.array([True, False, True]),
        "x": np.array([0.5, 1.5, 4.0]),
        "dtype": values.dtype,
    }


GENERIC = ["m", "v, w", "v", "m, v", "m, 1", "[v, w]", "m, i", "mask, v, w", "3", ""]
"""The arguments that are tried on a function that SPECIAL does not list."""

_SPECIAL = {
    "arange": "s; 3, dtype=dtype",
    "argpartition partition": "m, 1",
    "apply_along_axis": "np.sum, 0, m",
    "apply_over_axes": "np.sum, m, 0",
    "array asarray asanyarray ascontiguousarray asfortranarray": "m; m, float; x, dtype; [v, w]; [x, items]",
    "array_split split hsplit vsplit": "m, 3",
    "astype": "m, float; x, dtype",
    "average": "m; v, weights=w; x, weights=items",
    "broadcast_to": "v, (2, 3)",
    "can_cast": "dtype, float",
    "choose": "i, [v, w, v]",
    "clip": "v, w, s; x, items, None",
    "compress extract": "mask, v",
    "copyto": "v, w; x, v, 'unsafe'",
    "digitize": "v, x; x, np.sort(v)",
    "vecmat": "v, m",
    "dsplit": "m[None], 3",
    "einsum einsum_path": "'ij,j', m, v; 'ij->', m",
    "empty ones zeros identity": "3, dtype",
    "eye tri": "40, dtype=dtype",
    "fill": "v, s; x, s",
    "fromfunction": "np.add, (2, 2), dtype=dtype",
    "fromiter": "v, dtype",
    "fromstring": "'1 2', dtype, sep=' '",
    "full": "3, s; 3, 1, dtype",
    "full_like": "v, s; x, 1, dtype",
    "getfield": "v, dtype",
    "insert": "v, i, w; v, 1, s",
    "put": "v, i, w",
    "roll": "m, 1",
    "quantile nanquantile": "v, w; m, 0.3",
    "interp": "v, x, x; x, x, v",
    "isdtype": "dtype, 'numeric'",
    "issubdtype promote_types": "dtype, float",
    "item": "v, 1",
    "linspace logspace geomspace": "s, w[0], 4; 1, 2, 4, dtype=dtype",
    "mask_indices": "3, np.triu",
    "mean var std nanmean nanvar nanstd sum prod nansum nanprod cumsum cumprod": "m; [v, w]; x, dtype=dtype",
    "moveaxis swapaxes": "m, 0, 1",
    "pad": "v, 1; x, 1, constant_values=s; v, 1, 'edge'",
    "piecewise": "v, [mask], [np.positive, 1]",
    "place putmask": "v, mask, w",
    "put_along_axis": "v, i, w, 0",
    "ravel_multi_index": "(v, w), (9, 9)",
    "reshape resize": "m, 9",
    "select": "[mask], [v], s",
    "setfield": "v, w, dtype",
    "setflags": "v, False",
    "sliding_window_view": "v, 2",
    "take_along_axis": "v, i, 0",
    "tensorinv": "m, 1",
    "busday_offset": "v, 1, 'forward'",
    "cholesky": "m @ m.T",
    "datetime_data": "dtype",
    "frompyfunc": "abs, 1, 1",
    "indices": "(2, 3), dtype",
    "kaiser": "3, s",
    "nested_iters": "m, [[0], [1]]",
    "polyfit": "v, w, 1",
    "tensordot": "m, m",
    "to_device": "v, 'cpu'",
    "typename": "dtype.char",
    "unravel_index": "v, (3, 3)",
    "where": "mask, v, w; v, x, 0; mask, x, items",
    "reduce accumulate": "m",
    "outer": "v, w",
    "at": "v, i, w; v, i",
    "reduceat": "v, i",
}
SPECIAL = {name: calls.split("; ") for names, calls in _SPECIAL.items() for name in names.split()}

LEFT_OUT = {
    *("dump", "fromfile", "fromregex", "genfromtxt", "info", "load", "loadtxt", "save", "savetxt", "savez"),
    *("savez_compressed", "show_config", "show_runtime", "test", "tofile"),
    *("printoptions", "set_printoptions", "setbufsize", "seterr", "seterrcall"),
}
"""These do I/O or change global state."""


def _members(prefix, owner):
    found = {name: getattr(owner, name) for name in dir(owner) if name[0] != "_" and name not in LEFT_OUT}
    return {f"{prefix}.{name}": f for name, f in found.items() if callable(f) and not inspect.isclass(f)}


def public_functions():
    """The source text of each function and method. One that has several names is given once."""
    found = _members("np", np) | _members("np.linalg", np.linalg) | _members("np.fft", np.fft)
    found |= _members("np.lib.stride_tricks", np.lib.stride_tricks) | _members("np.ndarray", np.ndarray)
    names = {id(function): name for name, function in reversed(found.items())}
    methods = [f"{name}.{method}" for name in names.values() for method in _methods(found[name])]
    return sorted([*names.values(), *methods])


def _methods(function):
    """The methods that a ufunc supports, given its numbers of operands and results."""
    if not isinstance(function, np.ufunc) or function.signature:
        return []
    folds = ["reduce", "accumulate", "reduceat"] if (function.nin, function.nout) == (2, 1) else []
    return folds + (["outer"] if function.nin == 2 else []) + (["at"] if function.nout == 1 else [])
