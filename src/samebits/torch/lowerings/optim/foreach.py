"""The `_foreach_` operations. Each applies the lowering of one tensor, and so has its bits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload

from samebits.torch.lowerings.core.axes import filled
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, is_tensor
from samebits.torch.lowerings.elementwise import arithmetic
from samebits.torch.lowerings.table import aten, every_form, is_in_place, lowering_of, lowers, stem_of
from samebits.torch.lowerings.tensors import movement, reductions

Tensors = Sequence[Tensor]

_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 max neg
    reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""


def stores_by_rows(op: OpOverload) -> bool:
    """Whether it is an in-place one, in which each row of the lists sees what earlier rows stored."""
    return is_in_place(op) and stem_of(op).startswith("_foreach_")


def rows(args: Sequence[Any]) -> Iterator[list[Any]]:
    """The arguments of a call for each row. The fourth may be a vector of scales."""
    for row in range(len(args[0])):
        yield [
            arg[row : row + 1] if isinstance(arg, list | tuple) or (at == 3 and torch.is_tensor(arg)) else arg
            for at, arg in enumerate(args)
        ]


def _each(single: Callable[..., Tensor], *args: Any, **options: Any) -> list[Tensor]:
    """An argument that is no list serves all."""
    count = max(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [single(*row, **options) for row in zip(*columns, strict=True)]


def _unary(name: str, x: Tensor) -> Tensor:
    lowering = lowering_of(getattr(aten, name).default)
    assert lowering
    return lowering.function(x)


def _power(x: Tensor | Scalar, exponent: Tensor | Scalar) -> Tensor:
    return (arithmetic.power if is_tensor(exponent) else arithmetic.power_by_number)(x, exponent)


def _norm(
    single: Callable[..., Tensor], x: Tensor, order: Scalar = 2, dtype: torch.dtype | None = None
) -> Tensor:
    return single(x, order, dtype=dtype)


def _scaled(
    single: Callable[..., Tensor], x: Tensors, one: Tensors, other: Tensors, scales: Any = 1
) -> list[Tensor]:
    """The scales may come as one vector."""
    scales = list(scales) if is_tensor(scales) else scales
    return _each(lambda *row: single(*row[:3], value=row[3]), x, one, other, scales)


def _scaled_meta(op: OpOverload, x: Any, one: Any, other: Any, scales: torch.Tensor) -> Any:
    """PyTorch's own would read the vector."""
    return op(x, one, other, [1] * len(scales))


_SINGLES: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_unary, name) for name in _UNARY.split()},
    **{name: getattr(arithmetic, name) for name in "add sub mul div lerp maximum minimum".split()},
    "clamp_max": arithmetic.minimum,
    "clamp_min": arithmetic.maximum,
    "clone": lambda x, **options: x,
    "copy": movement.copy,
    "norm": partial(_norm, reductions.norm),
    "pow": _power,
    "powsum": partial(_norm, reductions.sum_of_powers),
    "zero": lambda x: filled(x.shape, 0, x.type),
}

for _name, _single in _SINGLES.items():
    if hasattr(aten, f"_foreach_{_name}"):  # some are newer than PyTorch 2.11
        lowers(*every_form(getattr(aten, f"_foreach_{_name}")))(partial(_each, _single))

for _name in ("addcmul", "addcdiv"):
    _packet, _lowering = getattr(aten, f"_foreach_{_name}"), partial(_scaled, getattr(arithmetic, _name))
    lowers(*every_form(_packet))(_lowering)
    lowers(_packet.Tensor, meta=partial(_scaled_meta, _packet.ScalarList))(_lowering)
