"""`torch.compile(backend="samebits")`: a graph's operations in fused pieces, with the bits of eager code."""

from __future__ import annotations

import functools
import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.dynamo import hide_from_dynamo
from samebits.errors import CompileError, Error
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.source import caller_span
from samebits.torch import mode
from samebits.torch.graphs import zeros
from samebits.torch.graphs.formulas import Formulas, Sizes
from samebits.torch.graphs.gradients import backward_without
from samebits.torch.graphs.interpreter import GraphInterpreter
from samebits.torch.graphs.pieces import Buffers, Schedule, laid_out, tensor_at
from samebits.torch.graphs.recording import Output, Recording, record
from samebits.torch.graphs.steps import Part, Symbolic, Unrecordable, symbolics_in

_MOST_SIZES = 4096
_UNCOMPILED = "run this part of the model without torch.compile"

_log = logging.getLogger("samebits.torch")


@functools.cache
def register() -> None:
    """For a samebits that is on the path but not installed, and so has no entry point."""
    if "samebits" not in torch._dynamo.backends.registry._COMPILER_FNS:
        torch._dynamo.register_backend(compile_graph, "samebits")


def compile_graph(
    module: torch.fx.GraphModule, arguments: Sequence[Any], **options: Any
) -> Callable[..., Any]:
    """The entry point. Inductor's `mode` and `options` mean nothing here."""

    @hide_from_dynamo
    def unfused(*given: Any) -> Any:
        with mode.reproducible(None):
            return GraphInterpreter(module).run(*given)

    try:
        zeros.guard_signs()
        with mode.definitions():
            graph = CompiledGraph(record(module, arguments), unfused)
    except Exception as error:  # if eager code would raise it too, it will, at the right time and place
        _log.info("a graph runs unfused, because %s", error, exc_info=not isinstance(error, Unrecordable))
        return unfused
    return graph.run


class CompiledGraph:
    def __init__(self, recording: Recording, unfused: Callable[..., Any]) -> None:
        self.recording, self._unfused = recording, unfused
        inputs, returned = recording.inputs, recording.returned
        self._tensors = [(at, each.buffer) for at, each in enumerate(inputs) if type(each) is Part]
        self._positions = {buffer: at for at, buffer in self._tensors}
        self._zeros = [self._positions[buffer] for buffer in recording.zeros]
        self._symbols = [
            (at, each.expression.name)
            for at, each in enumerate(inputs)
            if type(each) is Symbolic and each.expression.is_Symbol
        ]
        needed = {symbol.name for each in symbolics_in(recording) for symbol in each.expression.free_symbols}
        if not needed <= {name for _, name in self._symbols}:
            raise Unrecordable("a size is not among the arguments")
        self._outputs = list({id(each): each for each in returned if type(each) is Output}.values())
        self._numbers = Formulas([each for each in returned if type(each) not in (Part, Output)])
        self._parts = Formulas([each.part for each in self._outputs])
        self._is_differentiable = any(each.tangent for each in self._outputs)
        self._presenters = _presenters(self._outputs, self._positions.keys())
        used = {part.buffer for step in recording.backward for part in step.operands}
        used |= {part.buffer for _, part in recording.terms}
        made = {part.buffer for step in recording.forward for part in step.new}
        self._saved = sorted(used & (made | self._positions.keys()))
        self._saved_layouts = Formulas([recording.layouts[buffer] for buffer in self._saved])
        self._kept = {*self._saved, *(each.part.buffer for each in self._outputs)}
        written = {part.buffer for step in recording.forward for part in step.written}
        if written & recording.constants.keys():
            raise Unrecordable("the graph changes a constant")
        self._written = [at for at, buffer in self._tensors if buffer in written]
        # Batch norm leaves the versions of its statistics alone, and an earlier call may have saved them.
        versioned = {
            part.buffer for step in recording.forward for part in step.written if step.op._schema.is_mutable
        }
        self._versioned = [at for at, buffer in self._tensors if buffer in versioned]
        self._extents = Formulas([recording.layouts[buffer] for _, buffer in self._tensors])
        self._bytes: BoundedCache[list[int]] = BoundedCache(_MOST_SIZES)  # of each tensor, by the sizes
        self._forward: Schedule | None = None
        self._backward: dict[tuple[int, ...], tuple[Schedule, Formulas]] = {}

    @hide_from_dynamo
    def run(self, *given: Any) -> Any:
        sizes = {name: given[at] for at, name in self._symbols}
        may_have_tangents = forward_ad._current_level >= 0
        has_negative_zero = self._zeros and any(math.copysign(1, given[at].item()) < 0 for at in self._zeros)
        if may_have_tangents or has_negative_zero or (self._written and self._writes_overlap(given, sizes)):
            return self._unfused(*given)
        if self._is_differentiable:
            linked = [given[at] for at, _ in self.recording.terms]
            made = _GraphFunction.apply((self, given, sizes), *linked)
        else:
            made, _ = self.forward(given, sizes)
        outputs = {id(output): tensor for output, tensor in zip(self._outputs, made, strict=True)}
        numbers = iter(self._numbers.value(sizes))
        return tuple(
            outputs[id(each)]
            if type(each) is Output
            else given[self._positions[each.buffer]]
            if type(each) is Part
            else next(numbers)
            for each in self.recording.returned
        )

    def _writes_overlap(self, given: Sequence[Any], sizes: Sizes) -> bool:
        """The recording gave each argument a buffer of its own."""
        key = self._extents.numbers(sizes)
        if key not in self._bytes:
            self._bytes.put(key, [each.span * each.dtype.itemsize for each in self._extents.value(sizes)])
        pairs = zip(self._tensors, self._bytes[key], strict=True)
        ranges = sorted((given[at].data_ptr(), size, at) for (at, _), size in pairs if size)
        if all(start + size <= following for (start, size, _), (following, *_) in pairwise(ranges)):
            return False
        written = [each for each in ranges if each[2] in self._written]
        return any(
            a < b + m and b < a + n and one != other for a, n, one in written for b, m, other in ranges
        )

    def forward(self, given: Sequence[Any], sizes: Sizes) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, and the buffers that the backward pass needs."""
        recording = self.recording
        if self._forward is None:
            self._forward = Schedule(recording.forward, recording.layouts, self._kept, sizes)
        buffers = {buffer: given[at] for at, buffer in self._tensors}
        buffers.update(recording.constants)
        with _below_pytorch():
            self._forward.run(buffers, sizes)
            pairs = zip(self._presenters, self._parts.value(sizes), strict=True)
            outputs = [present(tensor_at(buffers, part)) for present, part in pairs]
        if self._versioned:
            torch.autograd.graph.increment_version([given[at] for at in self._versioned])
        return outputs, [buffers[buffer] for buffer in self._saved]

    def backward(self, buffers: Buffers, gradients: Sequence[Any], sizes: Sizes) -> list[Tensor | None]:
        """The terms. `buffers` has the saved ones, and is the only holder of many."""
        recording = self.recording
        pairs = [
            (each.tangent, given)
            for each, given in zip(self._outputs, gradients, strict=True)
            if each.tangent
        ]
        absent = tuple(tangent.buffer for tangent, given in pairs if given is None)
        if absent not in self._backward:
            steps, terms = backward_without(recording, absent)
            kept = {part.buffer for part in terms if part}
            parts = [tangent for tangent, _ in pairs], terms
            self._backward[absent] = Schedule(steps, recording.layouts, kept, sizes), Formulas(parts)
        schedule, formulas = self._backward[absent]
        tangents, terms = formulas.value(sizes)
        with _below_pytorch():
            for part, (_, given) in zip(tangents, pairs, strict=True):
                if given is not None:
                    buffers[part.buffer] = laid_out(given, part.layout)
            buffers.update(recording.constants)
            schedule.run(buffers, sizes)
            # Equal terms are one tensor, or autograd would make each the `.grad` of its parameter.
            tensors = {part: tensor_at(buffers, part) for part in terms if part}
            return list(map(tensors.get, terms))

    def saved_buffers(self, tensors: Sequence[Tensor], sizes: Sizes) -> Buffers:
        """Hooks on saved tensors, such as `save_on_cpu`, may bring them back with other strides."""
        with _below_pytorch():
            return dict(
                zip(self._saved, map(laid_out, tensors, self._saved_layouts.value(sizes)), strict=True)
            )

    def plain_outputs(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [tensor for tensor, each in zip(outputs, self._outputs, strict=True) if not each.tangent]


def _presenters(outputs: Sequence[Output], given: Collection[int]) -> list[Callable[[Tensor], Tensor]]:
    """What makes each output look to autograd as it would in eager code, should it be stored into later.

    Autograd refuses a store into a view that a function made. That is right only where gradients would mix.
    """
    gradients = Counter(each.part.buffer for each in outputs if each.tangent)
    owned, presenters = set(given), []
    for part, tangent, is_view in outputs:
        if gradients[part.buffer]:
            presenters.append(_as_view if tangent and gradients[part.buffer] > 1 else Tensor.detach)
        elif is_view:
            presenters.append(_as_view)
        else:
            presenters.append(Tensor.detach if part.buffer in owned else lambda tensor: tensor)
            owned.add(part.buffer)
    return presenters


def _as_view(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor.view(tensor.shape)


@contextmanager
def _below_pytorch() -> Iterator[None]:
    """Where a dispatch mode runs its handlers."""
    try:
        with (
            torch._C._DisableTorchDispatch(),
            torch._C._DisableAutocast(),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            yield
    except Error as error:
        error.where = caller_span()  # a piece was traced for whichever graph came first
        raise


class _GraphFunction(torch.autograd.Function):
    """It takes an argument once for each term of its gradient, so autograd sums those as in eager code."""

    @staticmethod
    def forward(context: Any, call: Any, *linked: Tensor) -> tuple[Tensor, ...]:
        graph, given, sizes = call
        outputs, saved = graph.forward(given, sizes)
        context.graph, context.sizes = graph, sizes
        context.save_for_backward(*saved)
        context.mark_non_differentiable(*graph.plain_outputs(outputs))
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    @hide_from_dynamo
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        if not all(each is None or torch._C._has_storage(each) for each in gradients):
            why = "a compiled graph takes no sparse gradient, and no batch of them as in `is_grads_batched`"
            raise CompileError(why, caller_span(), _UNCOMPILED)
        if torch.is_grad_enabled():
            why = "a compiled graph has no second derivative, which `create_graph=True` asks for"
            raise CompileError(why, caller_span(), _UNCOMPILED)
        buffers = context.graph.saved_buffers(context.saved_tensors, context.sizes)
        context.maybe_clear_saved_tensors()
        return None, *context.graph.backward(buffers, gradients, context.sizes)
