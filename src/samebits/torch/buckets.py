"""Elementwise operations on tensors that grow with each token, such as a mask or the positions.

Planning one for a new shape takes as long as a hundred calls. So while a shape is rare, its operands are
copied into vectors of one of a few lengths, whose plans are known. No element's bits depend on its place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.runtime.dispatch.cache import BoundedCache
from samebits.torch.lowerings import table
from samebits.torch.lowerings.table import aten

_LEAST_ROOM, _MOST_ROOM = 1 << 10, 1 << 18  # elements
_CALLS_WORTH_A_PLAN = 64
_USUAL_LAYOUTS = 8  # for one shape. More are slices of something that grows.
_MOST_REMEMBERED = 1 << 14
_FILLS = frozenset({"full", "new_full", "new_ones", "new_zeros", "ones", "zeros"})

Run = Callable[[Sequence[Any], dict[str, Any]], Any]


class Buckets:
    """For one operation, which `run` computes."""

    def __init__(self, op: OpOverload, run: Run) -> None:
        self._run, self._is_range = run, table.stem_of(op) == "arange"
        names = [each.name for each in op._schema.arguments]
        self._size = names.index("size") if table.stem_of(op) in _FILLS else None
        self._calls: BoundedCache[int] = BoundedCache(_MOST_REMEMBERED)  # by the layouts
        self._layouts: BoundedCache[int] = BoundedCache(_MOST_REMEMBERED)  # how many gave each shape

    @staticmethod
    def serve(op: OpOverload) -> bool:
        is_elementwise = torch.Tag.pointwise in op.tags or op is aten._to_copy.default
        is_plain = torch.Tag.nondeterministic_seeded not in op.tags and not op._schema.is_mutable
        has_one_tensor = [str(each.type) for each in op._schema.returns] == ["Tensor"]
        return (is_elementwise or table.stem_of(op) in {*_FILLS, "arange"}) and is_plain and has_one_tensor

    def result(self, args: Sequence[Any], keywords: dict[str, Any]) -> Tensor | None:
        """None if the call should have a plan of its own."""
        shape = self._shape(args, keywords)
        if not shape or not 0 < (count := prod(shape)) < _MOST_ROOM or not self._is_passing(shape, args):
            return None
        room = max(_LEAST_ROOM, 1 << count.bit_length())

        def padded(value: Any) -> Any:
            if not isinstance(value, Tensor) or not value.dim():  # which promotes in its own way
                return value
            flat = value.new_ones(room)  # zeros might fault
            flat[:count].view(shape).copy_(value)
            return flat

        if self._is_range:
            args = [room] if len(args) == 1 else [args[0], args[0] + room]
        elif self._size is not None:
            args = [*(each.new_empty(()) for each in args[: self._size]), [room], *args[self._size + 1 :]]
        else:
            args = list(map(padded, args))
        return self._run(args, keywords)[:count].view(shape).clone()

    def _shape(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[int, ...] | None:
        """The result's, if that lies in C order."""
        if (
            keywords.get("pin_memory")
            or keywords.get("memory_format", torch.preserve_format) != torch.preserve_format
        ):
            return None
        if self._is_range:
            is_plain = len(args) < 3 and all(type(each) is int for each in args)
            return (args[-1] - sum(args[:-1]),) if is_plain else None
        if self._size is not None:
            return tuple(args[self._size]) if min(args[self._size], default=0) > 0 else None
        tensors = [each for each in args if isinstance(each, Tensor)]
        if not tensors or not all(map(_is_in_c_order, tensors)):
            return None
        return tuple(torch.broadcast_tensors(*tensors)[0].shape)

    def _is_passing(self, shape: tuple[int, ...], args: Sequence[Any]) -> bool:
        """Whether the call looks like one of a series, in which none recurs often."""
        if len(shape) == 1 and shape[0] >= _LEAST_ROOM and shape[0].bit_count() == 1:
            return False  # it is a room
        key = shape, *((each.shape, each.stride()) for each in args if isinstance(each, Tensor))
        calls = self._calls.put(key, self._calls.get(key, 0) + 1)
        layouts = self._layouts.put(shape, self._layouts.get(shape, 0) + (calls == 1))
        shorter = (tuple(each - (each == extent) for each in shape) for extent in shape if extent > 2)
        is_series = layouts > _USUAL_LAYOUTS or any(each in self._layouts for each in shorter)
        return is_series and calls < _CALLS_WORTH_A_PLAN


def _is_in_c_order(tensor: Tensor) -> bool:
    strides = [
        step for extent, step in zip(tensor.shape, tensor.stride(), strict=True) if step and extent > 1
    ]
    return strides == sorted(strides, reverse=True)
