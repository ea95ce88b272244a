"""Follow the indices whose lanes are evenly spaced by a run-time step, as in `a[k * n + j]` for lanes `k`.

Their addresses then come from two scalars, where a gather would work out each in a vector and extract it.
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.llvm.code import Code, integer
from samebits.backends.llvm.machine import Lanes, Progression
from samebits.ir.types import I32, Type


def progression_of(code: Code, op: str, args: Sequence[Lanes], type_: Type) -> Progression | None:
    """For the result of an op, which is a vector. Only a product starts one."""
    is_wide = all(each.is_integer and each.bits >= I32.bits for each in (type_, args[0].reg.type))
    if not is_wide or not all(each.progression or each.stride is not None for each in args):
        return None
    if op in ("cast", "within"):
        return args[0].progression
    if op == "mul" and 0 in (args[0].stride, args[1].stride):
        lanes, factor = args if args[1].stride == 0 else args[::-1]
        scale = code.resize(factor.reg, I32)
        return Progression(*(code.binary(op, part, scale) for part in _parts(code, lanes)))
    if op in ("add", "sub"):
        pairs = zip(_parts(code, args[0]), _parts(code, args[1]), strict=True)
        return Progression(*(code.binary(op, *pair) for pair in pairs))
    return None


def _parts(code: Code, lanes: Lanes) -> Progression:
    return lanes.progression or Progression(code.resize(lanes.reg, I32), integer(I32, lanes.stride or 0))
