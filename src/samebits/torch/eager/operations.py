"""Find the planned call for an operation's arguments. One is made once for each signature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.ir.types import I64
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.torch.eager.buckets import Buckets
from samebits.torch.eager.calls import (
    PlannedCall,
)
from samebits.torch.eager.resizing import Resizing
from samebits.torch.families import Family
from samebits.torch.layouts import (
    CPU,
    NUMPY_DTYPES,
    is_lazy,
    is_supported,
    leaves,
    mapped,
    ordinal_of,
    torch_device,
)
from samebits.torch.lowerings import table
from samebits.torch.lowerings.table import aten
from samebits.torch.programs import Program
from samebits.tracing.core.refusals import UnknownValueError

_MOST_SIGNATURES = 8192  # for each operation. Decoding meets a few for each length.
_CALLS_WORTH_A_PLAN = 200
_MOST_GROWING = 4  # tensors that one operation meets for each token
_LOWEST, _HIGHEST = I64.lowest, I64.highest
_TAKE_CPU_INDICES = frozenset({"index", "index_put", "_index_put_impl", "_unsafe_index", "_unsafe_index_put"})
_COPIES = aten._to_copy.default, aten.copy_.default, aten.clone.default


class _Fixed(NamedTuple):
    """In place of a call: the positions of the numbers whose values the lowering needs."""

    positions: tuple[int, ...]


class _Rare(NamedTuple):
    """In place of a resized call that is padded, until it has come often enough to repay a plan."""

    calls: Iterator[int]


class Operation:
    """A functional or in-place operation that has a lowering."""

    def __init__(self, op: OpOverload) -> None:
        self.op = op
        self._varies_by_name = table.varying_parameters(op)
        self._varies = list(self._varies_by_name.values())
        self._is_range = table.stem_of(op) in ("arange", "range")
        # For any other operation, PyTorch has already resolved lazy tensors.
        self._sees_lazy_tensors = op in _COPIES or any(
            torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
            for key in ("Conjugate", "Negative", "ZeroTensor")
        )
        self._buckets = Buckets(op, _run_padded) if Buckets.serve(op) else None
        self._padding, self._resizing = table.PADDINGS.get(op), Resizing(op)
        self._grown: tuple[list[Any], ...] = ()  # the signatures of the latest calls that were padded
        self._families: WeakSet[Family] = WeakSet()  # those that have had a call
        self._calls: BoundedCache[PlannedCall | _Fixed | _Rare] = BoundedCache(_MOST_SIGNATURES)

    def __call__(self, args: Sequence[Any], keywords: dict[str, Any], room: int = 0) -> Any:
        """`room` is the length of operands that `Buckets` has padded."""
        key: list[Any] = [torch.get_default_dtype()]
        values: list[Any] = []
        _describe(args, self._varies, key, values)
        if keywords:
            key += keywords
            _describe(keywords.values(), map(self._varies_by_name.__getitem__, keywords), key, values)
        if self._is_range:
            key.append(_length_key(args))
        elif self._sees_lazy_tensors:
            key += [is_lazy(each) for each in args if isinstance(each, Tensor)]
        signature: Hashable = tuple(key)
        call = self._calls.get(signature)
        if type(call) is _Fixed:
            call = self._calls.get((signature, *(repr(values[at]) for at in call.positions)))
        if type(call) is PlannedCall:
            return call.run(values, args, keywords)
        if type(call) is _Rare and next(call.calls) < _CALLS_WORTH_A_PLAN:
            return self._padded(args, keywords)
        if call is None and self._grown and not (room or torch.is_grad_enabled()):
            if any(map(functools.partial(_is_a_token_longer, key), self._grown)):
                if (result := self._rare_call(key, args, keywords)) is not None:
                    return result
        return self._first_call(key, values, args, keywords, room)

    def at_a_new_length(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """For a caller that knows that the length grows with each token."""
        result = self._padded(args, keywords)
        return self(args, keywords) if result is None else result

    def _rare_call(self, key: list[Any], args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if (result := self._padded(args, keywords)) is not None:
            self._calls.put(tuple(key), _Rare(count()))
            self._grown = key, *self._grown[: _MOST_GROWING - 1]
        return result

    def _padded(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The result by way of operands with fewer shapes, or else None."""
        if self._buckets:
            return self._buckets.result(args, keywords)
        other = self._padding and self._padding(*args, **keywords)
        return operation_of(other[0])(other[1], {}) if other else None

    def _first_call(
        self, key: list[Any], values: list[Any], args: Sequence[Any], keywords: dict[str, Any], room: int
    ) -> Any:
        if gives_meta_tensors(args, keywords):
            return self.op(*args, **keywords)
        tensors = [each for each in leaves((args, keywords)) if isinstance(each, Tensor)]
        ordinal = self._ordinal(tensors, keywords)
        if any(each.get_device() != ordinal or is_lazy(each) for each in tensors):
            return self._with_plain_tensors(ordinal, args, keywords)
        signature: Hashable = tuple(key)
        known = self._calls.get(signature)
        fixed = set(known.positions if type(known) is _Fixed else ())

        def traced(args: Sequence[Any], keywords: dict[str, Any]) -> Program:
            return PlannedCall(self.op, args, keywords, ordinal, fixed, family, self).program

        family: Family | None = self._resizing.family_of((args, keywords), traced, room)
        if family and not room and family not in self._families:  # Compile all that later sizes may need.
            self._families.add(family)
            (self._buckets.prepare if self._buckets else self._padded)(args, keywords)
        elif family and not room and known is None:
            if (result := self._rare_call(key, args, keywords)) is not None:
                return result
        while True:
            try:
                call = PlannedCall(self.op, args, keywords, ordinal, fixed, family, self)
                break
            except UnknownValueError as error:
                if not (needed := {each for each in error.culprits if isinstance(each, int)} - fixed):
                    raise
                fixed |= needed
        if fixed:
            self._calls.put(signature, _Fixed(positions := tuple(sorted(fixed))))
            signature = signature, *(repr(values[at]) for at in positions)
        self._calls.put(signature, call)
        return call.run(values, args, keywords)

    def _ordinal(self, tensors: list[Tensor], keywords: dict[str, Any]) -> int:
        places = [keywords["device"]] if keywords.get("device") else [each.device for each in tensors]
        for place in (*places, *(each.device for each in tensors)):
            if not is_supported(place):
                raise table.unsupported(f"the device {place.type!r}", self.op)
        for dtype in (*(each.dtype for each in tensors), keywords.get("dtype") or torch.bool):
            if dtype not in NUMPY_DTYPES:
                raise table.unsupported(f"the dtype {dtype}", self.op)
        for layout in (*(each.layout for each in tensors), keywords.get("layout") or torch.strided):
            if layout != torch.strided:
                raise table.unsupported(f"the layout {layout}", self.op)
        return max(map(ordinal_of, places), default=CPU)

    def _with_plain_tensors(self, ordinal: int, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Bring each tensor that PyTorch allows elsewhere to the device, and resolve lazy ones."""
        place, stem = torch_device(ordinal), table.stem_of(self.op)
        target = args[0] if table.is_in_place(self.op) else None

        def plain(tensor: Tensor) -> Tensor:
            if tensor.device != place:
                is_index = stem in _TAKE_CPU_INDICES and tensor is not args[0]
                may_move = (tensor.is_cpu and (is_index or not tensor.ndim)) or "device" in keywords
                if tensor is target or not (may_move or stem in ("copy", "_foreach_copy")):
                    found = f"found at least two devices, {place} and {tensor.device}!"
                    raise RuntimeError(f"Expected all tensors to be on the same device, but {found}")
                tensor = tensor.to(place, non_blocking=tensor.is_cpu and not tensor.is_pinned())
            return _resolved(tensor)

        if isinstance(target, Tensor) and (target.is_conj() or target.is_neg()):
            changed = self(*mapped(plain, ((_resolved(target), *args[1:]), keywords), Tensor))
            _stored(target).copy_(_resolved(changed.conj() if target.is_conj() else torch._neg_view(changed)))
            return target
        if isinstance(target, Tensor):
            place = target.device
        return self(*mapped(plain, (args, keywords), Tensor))


operation_of = functools.cache(Operation)


def _run_padded(op: OpOverload, args: Sequence[Any], keywords: dict[str, Any], room: int) -> Any:
    return operation_of(op)(args, keywords, room)


def gives_meta_tensors(args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Such a call has no elements to compute."""
    if place := keywords.get("device"):
        return place.type == "meta"
    return any(isinstance(each, Tensor) and each.is_meta for each in leaves((args, keywords)))


def _stored(tensor: Tensor) -> Tensor:
    """The same memory, without a lazy conjugation or negation."""
    tensor = tensor.conj() if tensor.is_conj() else tensor
    return torch._neg_view(tensor) if tensor.is_neg() else tensor


def _resolved(tensor: Tensor) -> Tensor:
    if tensor._is_zerotensor():
        options = {"dtype": tensor.dtype, "device": tensor.device}
        return operation_of(aten.zeros.default)((tuple(tensor.shape),), options)
    made = _stored(tensor)
    made = operation_of(aten._conj_physical.default)((made,), {}) if tensor.is_conj() else made
    return operation_of(aten.neg.default)((made,), {}) if tensor.is_neg() else made


def _describe(given: Any, varying: Any, key: list[Any], values: list[Any]) -> None:
    """Add to a signature, and to the addresses and numbers that may differ between its calls."""
    for value, varies in zip(given, varying, strict=False):
        kind = type(value)
        if isinstance(value, Tensor):
            try:
                key += value.dtype, value.shape, value.stride(), value.device
                values.append(value.data_ptr())
            except RuntimeError:  # it is sparse or nested, which the first call refuses
                key.append(object())
        elif kind is list or kind is tuple:
            if varies:
                key.append(len(value))
                _describe(value, [True] * len(value), key, values)
            else:
                key.append(tuple(value))
        elif varies and (kind is float or (kind is int and _LOWEST <= value <= _HIGHEST)):
            key.append(kind)
            values.append(value)
        elif kind is float or kind is complex:
            key.append(repr(value))  # zeros are equal, but have signs
        else:
            key.append(kind if kind is torch.Generator else value)


def _is_a_token_longer(key: list[Any], earlier: list[Any]) -> bool:
    """It is far quicker to see that than to find a call's family. Any tuple but a shape may differ."""
    return len(key) == len(earlier) and all(
        new == old
        or (type(new) is type(old) is tuple and len(new) == len(old))
        or (
            type(new) is type(old) is torch.Size
            and len(new) == len(old)
            and all(more in (fewer, fewer + (fewer > 1)) for more, fewer in zip(new, old, strict=True))
        )
        for new, old in zip(key, earlier, strict=True)
    )


def _length_key(args: Sequence[Any]) -> Hashable:
    """What decides the length of a range, whose ends are run-time values."""
    if len(args) > 1 and all(type(each) is int for each in args):
        return args[1] - args[0], *args[2:]
    return tuple(args)


Handler = Callable[[Sequence[Any], dict[str, Any]], Any]
