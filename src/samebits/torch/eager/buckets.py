"""Elementwise operations and look-ups on tensors that grow with each token, such as a mask or the positions.

Planning one for a new shape takes as long as a hundred calls. So while a resized call is rare, its operands
are copied into vectors of one of a few lengths, whose plans are known. No element's bits depend on its place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.torch.lowerings import table
from samebits.torch.lowerings.layers.decoding import PADDED_INDEX
from samebits.torch.lowerings.table import aten

_LEAST_ROOM, _MOST_ROOM = 1 << 10, 1 << 18  # elements
_FILLS = frozenset({"full", "new_full", "new_ones", "new_zeros", "ones", "zeros"})

Run = Callable[[OpOverload, Sequence[Any], dict[str, Any], int], Any]


class Buckets:
    """For one operation. `run` computes an operation, and also takes the length of its padded operands."""

    def __init__(self, op: OpOverload, run: Run) -> None:
        self._op, self._run, self._is_range = op, run, table.stem_of(op) == "arange"
        names = [each.name for each in op._schema.arguments]
        self._size = names.index("size") if table.stem_of(op) in _FILLS else None
        self._elementwise = 1 if op is aten.isin.Tensor_Tensor else len(names)  # of the first arguments

    @staticmethod
    def serve(op: OpOverload) -> bool:
        is_elementwise = torch.Tag.pointwise in op.tags or op in (
            aten._to_copy.default,
            aten.isin.Tensor_Tensor,
            aten.index.Tensor,
        )
        is_plain = torch.Tag.nondeterministic_seeded not in op.tags and not op._schema.is_mutable
        has_one_tensor = [str(each.type) for each in op._schema.returns] == ["Tensor"]
        return (is_elementwise or table.stem_of(op) in {*_FILLS, "arange"}) and is_plain and has_one_tensor

    def result(self, args: Sequence[Any], keywords: dict[str, Any]) -> Tensor | None:
        """None if the call should have a plan of its own."""
        shape = self._shape(args, keywords)
        if not shape or not (count := prod(shape)) > 0:
            return None
        most = max(count, args[0].numel()) if self._op is aten.index.Tensor else count
        if most >= _MOST_ROOM:
            return None
        room = max(_LEAST_ROOM, 1 << most.bit_length())

        def padded(value: Tensor, filler: int, own: Sequence[int] = shape) -> Tensor:
            flat = value.new_full((room,), filler)
            flat[: prod(own)].view(own).copy_(value)
            return flat

        return self._in_room(room, padded, args, keywords)[:count].view(shape).clone()

    def prepare(self, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        """Compile now what calls like this one will need at smaller sizes."""
        if self._shape(args, keywords):
            self._in_room(
                _LEAST_ROOM, lambda value, filler, *_: value.new_full((_LEAST_ROOM,), filler), args, keywords
            )

    def _in_room(
        self, room: int, padded: Callable[..., Tensor], args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        if self._op is aten.index.Tensor:
            x, indices = args
            args = [padded(x, 0, x.shape), [padded(each, 0) for each in indices], list(x.shape)]
            return self._run(PADDED_INDEX, args, {}, room)
        if self._is_range:
            args = [room] if len(args) == 1 else [args[0], args[0] + room]
        elif self._size is not None:
            args = [*(each.new_empty(()) for each in args[: self._size]), [room], *args[self._size + 1 :]]
        else:  # A tensor without axes promotes in its own way. A division by a filler of 0 would fault.
            own = args[: self._elementwise]
            args = [
                *(padded(x, 1) if isinstance(x, Tensor) and x.dim() else x for x in own),
                *args[len(own) :],
            ]
        return self._run(self._op, args, keywords, room)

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
        if self._op is aten.index.Tensor:
            tensors = args[1] if _picks_elements(*args) else []
        else:
            tensors = [each for each in args[: self._elementwise] if isinstance(each, Tensor)]
        if not tensors or not all(map(_is_in_c_order, tensors)):
            return None
        return tuple(torch.broadcast_tensors(*tensors)[0].shape)


def _picks_elements(x: Tensor, indices: Sequence[Tensor | None]) -> bool:
    """Whether there is an index of integers for each axis."""
    are_plain = (each is not None and each.dtype.is_signed and each.device == x.device for each in indices)
    return len(indices) == x.dim() and x.numel() > 0 and all(are_plain)


def _is_in_c_order(tensor: Tensor) -> bool:
    strides = [
        step for extent, step in zip(tensor.shape, tensor.stride(), strict=True) if step and extent > 1
    ]
    return strides == sorted(strides, reverse=True)
