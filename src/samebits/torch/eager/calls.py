"""An operation for one signature: its program, the layouts of its results, and its checks of overlap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.errors import Error
from samebits.source import caller_span
from samebits.torch.families import Family
from samebits.torch.generators import generator_among
from samebits.torch.layouts import (
    CPU,
    TORCH_DTYPES,
    Layout,
    leaves,
    mapped,
)
from samebits.torch.lowerings import table
from samebits.torch.lowerings.optim import foreach
from samebits.torch.lowerings.table import Draws
from samebits.torch.programs import Program, in_memory_order, raise_faults
from samebits.tracing.core.state import Origin, current
from samebits.tracing.core.tracer import Tracer, lift

_empty_strided = torch.empty_strided


class Operand(NamedTuple):
    """Among arguments: the tensor or the number with this position among a program's inputs."""

    position: int


def _with_operands(
    op: OpOverload, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Any, Any, list[Any]]:
    """The arguments with an `Operand` for each tensor and run-time number, and what those stand for."""
    varies, operands = table.varying_parameters(op), list[Any]()
    positional = [_replaced(*pair, operands) for pair in zip(args, varies.values(), strict=False)]
    named = {name: _replaced(each, varies[name], operands) for name, each in keywords.items()}
    return positional, named, operands


def _replaced(value: Any, varies: bool, operands: list[Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_replaced(each, varies, operands) for each in value]
    if isinstance(value, Tensor) or (varies and table.is_run_time(value)):
        operands.append(value)
        return Operand(len(operands) - 1)
    return None if isinstance(value, torch.Generator) else value


class PlannedCall:
    """An operation for one signature. `fixed` has the positions of the numbers that are compiled in.

    `call_anew` runs the operation for any other signature.
    """

    def __init__(
        self,
        op: OpOverload,
        args: Sequence[Any],
        keywords: dict[str, Any],
        ordinal: int,
        fixed: set[int],
        family: Family | None,
        call_anew: Callable[[Sequence[Any], dict[str, Any]], Any],
    ) -> None:
        self._op, self._call_anew = op, call_anew
        self._is_in_place, self._fixed = table.is_in_place(op), fixed
        self._args, self._keywords, operands = _with_operands(op, args, keywords)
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
        return mapped(Layout.of, table.meta_results(self._op, args, keywords), Tensor)

    def _traced(self, draws: Draws, *inputs: Tracer) -> list[Tracer]:
        given = list(inputs)
        for at, tracer in enumerate(inputs):
            if at in self._fixed:
                given[at] = lift(self._numbers[at])
            elif not isinstance(self._inputs[at], Layout):
                current().origins[tracer.node] = Origin(frozenset({at}))
        args, keywords = mapped(lambda each: given[each.position], (self._args, self._keywords), Operand)
        made = table.performed(self._op, args, keywords, self._layouts, draws)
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
            if foreach.stores_by_rows(self._op) and _rows_meet(args):
                for row in foreach.rows(args):
                    self._call_anew(row, keywords)
                return None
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
        *_, operands = _with_operands(self._op, args, keywords)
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
                if torch.Tag.pointwise in self._op.tags or foreach.stores_by_rows(self._op):
                    _refuse_partial_overlap(operands[met[0]], operands[at])
                copies.append(copy := operands[at].as_strided((layout.span,), (1,)).clone())
                values[at] = copy.data_ptr()
            elif met and any(values[other] == start for other in met):
                raise table.unsupported("writing twice to one tensor", self._op)
        return copies


def _rows_meet(args: Sequence[Any]) -> bool:
    """Whether a target's range of bytes meets that of a tensor in another row."""

    def bounds(tensor: Tensor) -> tuple[int, int]:
        return tensor.data_ptr(), tensor.data_ptr() + Layout.of(tensor).span * tensor.itemsize

    ranges = sorted(
        (*bounds(each), row, at == 0)
        for row, own in enumerate(foreach.rows(args))
        for at, each in enumerate(leaves(own))
        if isinstance(each, Tensor) and each.numel()
    )
    unended: set[tuple[int, int, bool]] = set()
    for start, end, row, is_target in ranges:
        unended = {each for each in unended if each[0] > start}
        if any(other != row and (is_target or is_written) for _, other, is_written in unended):
            return True
        unended.add((end, row, is_target))
    return False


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
