"""Run one operation by its lowering. What a call needs is worked out once for each signature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.errors import Error
from samebits.ir.types import I64
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.source import caller_span
from samebits.torch.eager.buckets import Buckets
from samebits.torch.eager.resizing import Resizing
from samebits.torch.families import Family
from samebits.torch.generators import generator_among
from samebits.torch.layouts import (
    CPU,
    NUMPY_DTYPES,
    TORCH_DTYPES,
    Layout,
    is_lazy,
    is_supported,
    leaves,
    mapped,
    ordinal_of,
    torch_device,
)
from samebits.torch.lowerings import table
from samebits.torch.lowerings.table import Draws, aten
from samebits.torch.programs import Program, in_memory_order, raise_faults
from samebits.tracing.core.refusals import UnknownValueError
from samebits.tracing.core.state import Origin, current
from samebits.tracing.core.tracer import Tracer, lift

_MOST_SIGNATURES = 8192  # for each operation. Decoding meets a few for each length.
_CALLS_WORTH_A_PLAN = 200
_MOST_GROWING = 4  # tensors that one operation meets for each token
_LOWEST, _HIGHEST = I64.lowest, I64.highest
_TAKE_CPU_INDICES = frozenset({"index", "index_put", "_index_put_impl", "_unsafe_index", "_unsafe_index_put"})
_COPIES = aten._to_copy.default, aten.copy_.default, aten.clone.default
_empty_strided = torch.empty_strided


class Operand(NamedTuple):
    """Among arguments: the tensor or the number with this position among a program's inputs."""

    position: int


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
        self._varies = table.varying_parameters(op)
        names = [each.name for each in op._schema.arguments]
        self._varies_by_name = dict(zip(names, self._varies, strict=True))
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
        self._calls: BoundedCache[_Call | _Fixed | _Rare] = BoundedCache(_MOST_SIGNATURES)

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
        if type(call) is _Call:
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
            return _Call(self, args, keywords, ordinal, fixed, family).program

        family: Family | None = self._resizing.family_of((args, keywords), traced, room)
        if family and not room and family not in self._families:  # Compile all that later sizes may need.
            self._families.add(family)
            (self._buckets.prepare if self._buckets else self._padded)(args, keywords)
        elif family and not room and known is None:
            if (result := self._rare_call(key, args, keywords)) is not None:
                return result
        while True:
            try:
                call = _Call(self, args, keywords, ordinal, fixed, family)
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

    def with_operands(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, Any, list[Any]]:
        """The arguments with an `Operand` for each value of `_describe`, and what those stand for."""
        operands: list[Any] = []
        positional = [_replaced(*pair, operands) for pair in zip(args, self._varies, strict=False)]
        named = {
            name: _replaced(each, self._varies_by_name[name], operands) for name, each in keywords.items()
        }
        return positional, named, operands


operation_of = functools.cache(Operation)


def _run_padded(op: OpOverload, args: Sequence[Any], keywords: dict[str, Any], room: int) -> Any:
    return operation_of(op)(args, keywords, room)


def _replaced(value: Any, varies: bool, operands: list[Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_replaced(each, varies, operands) for each in value]
    if isinstance(value, Tensor) or (varies and table.is_run_time(value)):
        operands.append(value)
        return Operand(len(operands) - 1)
    return None if isinstance(value, torch.Generator) else value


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


class _Call:
    """An operation for one signature. `fixed` has the positions of the numbers that are compiled in."""

    def __init__(
        self,
        operation: Operation,
        args: Sequence[Any],
        keywords: dict[str, Any],
        ordinal: int,
        fixed: set[int],
        family: Family | None,
    ) -> None:
        self._operation, op = operation, operation.op
        self._is_in_place, self._fixed = table.is_in_place(op), fixed
        self._args, self._keywords, operands = operation.with_operands(args, keywords)
        self._inputs = [Layout.of(each) if isinstance(each, Tensor) else type(each) for each in operands]
        self._numbers = {at: operands[at] for at in fixed}
        self._layouts = self._results_of(operands)
        self.program = program = Program(self._traced, self._inputs, ordinal, family)
        self._returns_tensors = all("Tensor" in str(each.type) for each in op._schema.returns)
        self._has_results = bool(op._schema.returns)
        self._new = [each for each in leaves(self._layouts) if isinstance(each, Layout)]
        self._is_pinned = bool(keywords.get("pin_memory"))
        is_usual = self._returns_tensors and not (program.has_run_time_lengths or self._is_pinned)
        self._is_single = is_usual and isinstance(self._layouts, Layout)
        self._is_flat = is_usual and type(self._layouts) is tuple and list(self._layouts) == self._new
        self._extents = [
            (at, each.span * each.dtype.itemsize)
            for at, each in enumerate(self._inputs)
            if isinstance(each, Layout) and each.span
        ]
        self._may_overlap = bool(program.written) and len(self._extents) > 1

    def _results_of(self, operands: list[Any]) -> Any:
        """The layouts of the functional form's results, after the checks that PyTorch makes."""
        metas = [Layout.of(each).empty("meta") if isinstance(each, Tensor) else each for each in operands]
        args, keywords = mapped(lambda each: metas[each.position], (self._args, self._keywords), Operand)
        return mapped(Layout.of, table.meta_results(self._operation.op, args, keywords), Tensor)

    def _traced(self, draws: Draws, *inputs: Tracer) -> list[Tracer]:
        given = list(inputs)
        for at, tracer in enumerate(inputs):
            if at in self._fixed:
                given[at] = lift(self._numbers[at])
            elif not isinstance(self._inputs[at], Layout):
                current().origins[tracer.node] = Origin(frozenset({at}))
        args, keywords = mapped(lambda each: given[each.position], (self._args, self._keywords), Operand)
        made = table.performed(self._operation.op, args, keywords, self._layouts, draws)
        if self._is_in_place:
            self._layouts = ()
            return []
        if self._layouts is None:
            self._layouts = mapped(lambda x: Layout(TORCH_DTYPES[x.dtype], x.shape, ()), made, Tracer)
            self._layouts = mapped(_packed_if_static, self._layouts, Layout)
            return [each for each in leaves(made) if each is not None]
        pairs = zip(leaves(made), leaves(self._layouts), strict=True)
        return [in_memory_order(value, layout) for value, layout in pairs if layout is not None]

    def run(self, values: list[Any], args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        program = self.program
        if self._may_overlap and self._overlaps(values):
            _copies = self._read_copies(values, args, keywords)  # which must outlive the run
        generator = generator_among(args, keywords) if program.draws else None
        try:
            if self._is_single:
                dtype, shape, strides = self._layouts
                result = _empty_strided(shape, strides, dtype=dtype, device=program.device)
                program.run(values, [result.data_ptr()], generator)
                return result
            new = self._new_tensors(values, generator)
        except Error as error:
            error.where = caller_span()  # the program was traced for whichever line came first
            raise
        if self._is_in_place:
            return args[0] if self._has_results else None
        if self._is_flat:
            return tuple(new)
        if program.ordinal != CPU and not self._returns_tensors:
            raise_faults()
        made = iter([each.pin_memory() for each in new] if self._is_pinned else new)
        return mapped(
            lambda _: next(made) if self._returns_tensors else next(made).item(), self._layouts, Layout
        )

    def _new_tensors(self, values: list[Any], generator: torch.Generator | None) -> list[Tensor]:
        program = self.program
        if not program.has_run_time_lengths:
            new, addresses = [], []
            for dtype, shape, strides in self._new:
                new.append(tensor := _empty_strided(shape, strides, dtype=dtype, device=program.device))
                addresses.append(tensor.data_ptr())
            program.run(values, addresses, generator)
            return new
        pairs = zip(program.run_to_size(values, generator), self._new, strict=True)
        return [each.as_strided(*layout[1:]) if layout.strides else each for each, layout in pairs]

    def _overlaps(self, values: list[Any]) -> bool:
        """Whether any two tensors' ranges of bytes meet. Two that are only read may, but that is rare."""
        if len(self._extents) == 2:
            (one, one_size), (other, other_size) = self._extents
            return bool(-one_size < values[one] - values[other] < other_size)
        ranges = sorted([(values[at], size) for at, size in self._extents])
        return any(start + size > following for (start, size), (following, _) in pairwise(ranges))

    def _read_copies(self, values: list[Any], args: Sequence[Any], keywords: dict[str, Any]) -> list[Tensor]:
        """A program assumes that what it writes overlaps nothing. Put copies of what might among `values`."""
        *_, operands = self._operation.with_operands(args, keywords)
        written, sizes = self.program.written, dict(self._extents)
        copies = []
        targets = [(at, values[at], values[at] + sizes[at]) for at in written if at in sizes]
        for at, size in self._extents:
            start = values[at]
            met = [
                other for other, low, high in targets if other != at and low < start + size and start < high
            ]
            if met and at not in written:
                layout = Layout.of(operands[at])
                if torch.Tag.pointwise in self._operation.op.tags:
                    _refuse_partial_overlap(operands[met[0]], operands[at])
                copies.append(copy := operands[at].as_strided((layout.span,), (1,)).clone())
                values[at] = copy.data_ptr()
            elif met and any(values[other] == start for other in met):
                raise table.unsupported("writing twice to one tensor", self._operation.op)
        return copies


def _refuse_partial_overlap(target: Tensor, source: Tensor) -> None:
    """PyTorch refuses those overlaps that it can tell cheaply."""
    one, other = Layout.of(target), Layout.of(source)
    is_same = (target.data_ptr(), one.span, one.strides) == (source.data_ptr(), other.span, other.strides)
    if one.is_dense and other.is_dense and not is_same:
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor refer to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )


def _packed_if_static(layout: Layout) -> Layout:
    is_static = all(type(extent) is int for extent in layout.shape)
    return Layout.packed(layout.dtype, layout.shape) if is_static else layout


Handler = Callable[[Sequence[Any], dict[str, Any]], Any]
