"""Finds the Python numbers in a call, which are weak in NumPy's promotion: `0.1` leaves a float32 a float32.

Numba has a literal type for an int, but none for a float or for `2 * np.pi`, and it tells a callee's type nothing of
the call site. So the site is read from the frame of `CallConstraint.resolve`, which numba-cuda has too.
"""

from __future__ import annotations

import operator
import traceback
from types import ModuleType
from typing import Any

from fuseops import faults

_ARITHMETIC = (operator.neg, operator.pos, operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)


def numbers(callee: object) -> dict[int, float]:
    """By position, the literals, globals and arithmetic on those in the call of `callee` that is being typed."""
    frames = (frame.f_locals for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "resolve")
    site = next((each for each in frames if each.get("fnty") is callee and "typeinfer" in each), None)
    if site is None:  # an overload asks, and not a line of code
        return {}
    # The function's own table of definitions is out of date in the body of a `prange`. A local variable is left out
    # since it would be a mere float64 there. Classes go by name, since numba-cuda has copies of them.
    statements = (each for block in site["typeinfer"].func_ir.blocks.values() for each in block.body)
    temporaries: dict[str, Any] = {}
    for each in statements:
        if type(each).__name__ == "Assign" and each.target.is_temp:
            temporaries[each.target.name] = None if each.target.name in temporaries else each.value

    def constant(variable: Any) -> Any:
        definition: Any = temporaries.get(variable.name)
        if type(definition).__name__ in ("Const", "Global", "FreeVar"):
            return definition.value
        if getattr(definition, "op", None) == "getattr" and isinstance(owner := constant(definition.value), ModuleType):
            return getattr(owner, definition.attr)
        if getattr(definition, "op", None) in ("unary", "binop") and definition.fn in _ARITHMETIC:
            operands = [definition.value] if definition.op == "unary" else [definition.lhs, definition.rhs]
            given = list(map(constant, operands))
            kinds = set(map(type, given))
            if kinds <= {int, float} and (float in kinds or definition.fn is not operator.pow):  # Numba's 2**-1 is 0
                with faults.suppress(ArithmeticError):
                    return definition.fn(*given)
        return None

    call = site["self"]
    named = enumerate((variable for _, variable in call.kws), len(site["pos_args"]))
    values = {index: constant(variable) for index, variable in (*enumerate(call.args), *named)}
    return {index: value for index, value in values.items() if type(value) in (int, float)}
