"""A dispatch mode that notes each operation on fake tensors as a step on numbered buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._sympy.functions import ToFloat

from samebits.torch import generators
from samebits.torch.eager import routing
from samebits.torch.graphs.steps import Part, Step, Symbolic, Unrecordable
from samebits.torch.layouts import (
    CPU,
    NUMPY_DTYPES,
    Layout,
    is_lazy,
    is_supported,
    leaves,
    mapped,
    ordinal_of,
    torch_device,
)
from samebits.torch.lowerings import table
from samebits.torch.lowerings.optim import foreach
from samebits.torch.lowerings.table import aten

_META = torch.device("meta")
_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.layouts: list[Layout] = []
        self.constants: dict[int, Tensor] = {}
        self._steps: list[Step] = []
        self._buffers: dict[int, tuple[int, Tensor]] = {}  # by storage, each with the tensor that it keeps
        self.given: set[int] = set()
        self._numbers: dict[int, Any] = {}  # Python's floats, which Dynamo passes as tensors, by buffer
        self.zeros: set[int] = set()  # those of them that were taken to be +0.0
        self._draws: dict[int, tuple[int, int]] = {}  # the random state before a step, by its identity

    def take_steps(self) -> list[Step]:
        steps, self._steps = self._steps, []
        return steps

    def argument(self, example: Any, real: Any) -> Any:
        """A new leaf like the example, in a buffer of its own."""
        if not isinstance(example, Tensor):
            if isinstance(example, torch.SymInt) or real is None:
                return example
            raise Unrecordable(f"an argument is a `{type(real).__name__}`")
        if type(example) is not FakeTensor or example.layout != torch.strided or example.is_nested:
            raise Unrecordable("an argument is no plain tensor")
        if is_lazy(example) or is_lazy(real):
            raise Unrecordable("an argument has a lazy sign, or no memory")
        fake = self._new(example)
        self.given.add(buffer := len(self.layouts) - 1)
        if (number := example.item_memo) is not None:
            self._numbers[buffer] = number
        return fake.requires_grad_(example.requires_grad)

    def tangent(self, output: Tensor) -> Tensor:
        return self._new(torch.empty_like(output))

    def _new(self, like: Tensor) -> Tensor:
        fake = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
        self._add_buffer(fake)
        return fake

    def _add_buffer(self, tensor: Tensor) -> None:
        self._buffers[tensor.untyped_storage()._cdata] = len(self.layouts), tensor
        self.layouts.append(self._layout(tensor))

    def _layout(self, tensor: Tensor) -> Layout:
        if tensor.dtype not in NUMPY_DTYPES or is_lazy(tensor):
            raise Unrecordable("a tensor has an unsupported dtype or a lazy sign")
        return Layout(tensor.dtype, *(tuple(map(_number, each)) for each in (tensor.shape, tensor.stride())))

    def described(self, value: Any) -> Any:
        """With a `Part` for each tensor, and a `Symbolic` for each number that depends on a call."""

        def part(tensor: Tensor) -> Part:
            buffer, _ = self._buffers[tensor.untyped_storage()._cdata]
            return Part(buffer, self._layout(tensor), _number(tensor.storage_offset()))

        return mapped(_number, mapped(part, value, Tensor), _SYMBOLIC)

    def __torch_dispatch__(
        self, op: OpOverload, types: Sequence[type], args: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if op.namespace == "prim":
            return op(*args, **keywords)
        if op is aten.lift_fresh.default:  # each run must have a copy of its own
            op = aten.clone.default
        args, keywords = mapped(self._faked, (args, keywords), Tensor)
        if op is aten._local_scalar_dense.default:
            return self._item(args[0])
        if routing.handler_for(op) is None:
            with self:
                return routing.taken_apart(op, args, keywords)
        with enable_python_dispatcher():
            if routing.is_view(op) or torch.Tag.inplace_view in op.tags or op.namespace == "profiler":
                return self._view(op, args, keywords)
            return self._step(op, args, keywords)

    def _faked(self, tensor: Tensor) -> Tensor:
        """A real tensor is a constant of the graph."""
        if isinstance(tensor, FakeTensor) and tensor.untyped_storage()._cdata in self._buffers:
            return tensor
        real = tensor.constant if isinstance(tensor, FakeTensor) else tensor
        if real is None or real.requires_grad:
            raise Unrecordable("the graph uses a tensor that is not among its arguments")
        self.constants[len(self.layouts)] = real
        self.given.add(len(self.layouts))
        return self._new(real)

    def _item(self, tensor: Tensor) -> Any:
        if (number := self._numbers.get(buffer := self.described(tensor).buffer)) is None:
            raise Unrecordable("the graph reads an element")
        if not isinstance(number, torch.SymFloat):
            return number
        # SymPy would reorder arithmetic on floats, so Dynamo must guard the value instead.
        if value := float(number):
            return value
        self.zeros.add(buffer)
        return 0.0

    def _view(self, op: OpOverload, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        stem = table.stem_of(op)
        is_given = isinstance(args[0], Tensor) and self.described(args[0]).buffer in self.given
        changes_an_argument = is_given and (stem == "as_strided" or torch.Tag.inplace_view in op.tags)
        if changes_an_argument or stem in ("resize", "resize_as", "set"):
            raise Unrecordable(f"`{op}` depends on where a tensor lies")
        return op(*args, **keywords)

    def _step(self, op: OpOverload, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        has_lowering = table.lowering_of(op) is not None
        if not (has_lowering or routing.runs_whole(op)) or any(each.is_out for each in op._schema.arguments):
            raise Unrecordable(f"`{op}` has no lowering of its own")
        tensors = [each for each in leaves((args, keywords)) if isinstance(each, Tensor)]
        places = [*filter(None, [keywords.get("device")]), *(each.device for each in tensors)]
        if not all(map(is_supported, places)) or generators.generator_among(args, keywords):
            raise Unrecordable(f"`{op}` has another device, or a generator")
        ordinals = list(map(ordinal_of, places)) or [CPU]
        ordinal = ordinals[0] if keywords.get("device") or table.is_in_place(op) else max(ordinals)
        operands = self.described((list(args), keywords))
        with _on_the_meta_device(tensors):
            made = table.meta_results(op, args, keywords)
        if made is None and op._schema.returns:
            raise Unrecordable(f"the result of `{op}` depends on the data")
        if table.is_in_place(op):
            results, made = mapped(self._layout, made, Tensor), args[0] if op._schema.returns else None
        else:
            made = mapped(lambda each: self._result(each, ordinal), made, Tensor)
            results = self.described(made)
        values = (
            dict(zip((each.name for each in op._schema.arguments), operands[0], strict=False)) | operands[1]
        )
        written = [values.get(each.name) for each in op._schema.arguments if each.is_write]
        if op is aten.native_batch_norm.default and values["training"]:  # whose schema does not say so
            written += values["running_mean"], values["running_var"]
        fusable = has_lowering and len(set(ordinals)) == 1 and not keywords.get("pin_memory")
        if foreach.stores_by_rows(op) and _rows_share_a_target(operands[0]):
            fusable = False
        step = Step(
            op, operands[0], operands[1], results, tuple(filter(None, leaves(written))), ordinal, fusable
        )
        if any(isinstance(each, int | float | Symbolic) for each in leaves(results)):
            if tensors and not routing.runs_in_pytorch(op):
                raise Unrecordable(f"`{op}` gives a number")
            return made
        if step.is_random:
            self._draws[id(step)] = _take_a_draw()
        self._steps.append(step)
        return made

    def _result(self, meta: Tensor, ordinal: int) -> Tensor:
        """A meta function may give one of its operands, but a lowering always gives a new tensor."""
        place = torch_device(ordinal)
        fake = torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype, device=place)
        self._add_buffer(fake)
        return fake

    def with_repeated_draws(self, forward: list[Step], backward: list[Step]) -> tuple[list[Step], list[Step]]:
        """Checkpointing sets the random state back before it recomputes. Have the steps do the same."""
        repeats = {self._draws[id(step)] for step in backward if step.is_random}
        saved: dict[tuple[int, int], Part] = {}
        first, second = [], []

        def saving() -> Step:
            self.layouts.append(layout := Layout.packed(torch.uint8, (generators.STATE_BYTES,)))
            return Step(torch.get_rng_state, (), {}, Part(len(self.layouts) - 1, layout), (), CPU, False)

        def restoring(state: Part) -> Step:
            return Step(torch.set_rng_state, (state,), {}, None, (), CPU, False)

        for step in forward:
            if (state := self._draws.get(id(step))) in repeats:
                first.append(saving())
                saved[state] = first[-1].results
            first.append(step)
        for step in backward:
            if (state := self._draws.get(id(step))) in saved:
                second += [present := saving(), restoring(saved[state]), step, restoring(present.results)]
            else:
                second.append(step)
        return first, second


def _rows_share_a_target(args: Sequence[Any]) -> bool:
    """Whether one row of a `_foreach_` operation stores into a buffer that another uses."""
    rows = ({each.buffer for each in leaves(row) if type(each) is Part} for row in foreach.rows(args))
    users = Counter(buffer for row in rows for buffer in row)
    return any(users[target.buffer] > 1 for target in args[0])


def _take_a_draw() -> tuple[int, int]:
    with _disable_current_modes():
        return generators.take(None, 1)


@contextmanager
def _on_the_meta_device(tensors: Sequence[Any]) -> Iterator[None]:
    """Some of PyTorch's meta functions ask for a fake tensor's device. Eager calls give them none either."""
    places = [each.fake_device for each in tensors]
    try:
        for each in tensors:
            each.fake_device = _META
        yield
    finally:
        for each, place in zip(tensors, places, strict=True):
            each.fake_device = place


def _number(value: Any) -> Any:
    if not isinstance(value, _SYMBOLIC):
        return value
    expression = value.node.expr
    if expression.is_Integer:
        return int(expression)
    if isinstance(value, torch.SymBool) or free_unbacked_symbols(expression):
        raise Unrecordable("a size depends on the data")
    if not all(map(_is_whole, expression.atoms(sympy.Add, sympy.Mul, sympy.Pow))):
        raise Unrecordable("SymPy may have reordered arithmetic on floats")
    return Symbolic(expression)


def _is_whole(expression: Any) -> bool:
    """Whether it is arithmetic on integers, which is exact even where they are held as floats."""
    if expression.is_Add or expression.is_Mul:
        return all(map(_is_whole, expression.args))
    is_whole_float = isinstance(expression, ToFloat) or (
        expression.is_Float and float(expression).is_integer()
    )
    return bool(expression.is_integer or is_whole_float)
