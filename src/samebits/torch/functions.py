"""`sb.torch.function`: a jitted function as an operator that autograd and `torch.compile` accept."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
import torch._dynamo
from torch import Tensor
from torch.utils import _pytree as pytree

from samebits import tracing
from samebits.dynamo import hide_from_dynamo
from samebits.errors import CompileError, LaunchError
from samebits.ir.types import F64, I64
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.source import caller_span
from samebits.tape.ir.symbolic import is_static
from samebits.torch.layouts import NUMPY_DTYPES, TORCH_DTYPES, Layout
from samebits.torch.lowerings.core.axes import flat_positions
from samebits.torch.lowerings.core.promotion import cast
from samebits.torch.programs import sample_of
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import lift
from samebits.tracing.derivatives import vjp
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import call
from samebits.tracing.rules.checks import require

_library = torch.library.Library("samebits_jit", "DEF")
_library.define("forward(int number, Tensor[] tensors, float[] floats) -> Tensor[]")
_library.define("backward(int number, Tensor[] tensors, float[] floats, Tensor[] cotangents) -> Tensor[]")

_MOST_SIGNATURES = 1024
_numbers = itertools.count()
_forms: weakref.WeakValueDictionary[int, _CallForm] = weakref.WeakValueDictionary()


def operator_for(f: Callable[..., Any]) -> Callable[..., Any]:
    jitted = f if isinstance(f, Jit) else tracing.jit(f)
    forms: dict[Hashable, _CallForm] = {}

    @hide_from_dynamo
    def operator(*args: Any, **keywords: Any) -> Any:
        items, structure = pytree.tree_flatten((args, keywords))
        items = [int(each) if isinstance(each, torch.SymInt) else each for each in items]
        tensors = [each for each in items if isinstance(each, Tensor)]
        floats = [float(each) for each in items if isinstance(each, float | torch.SymFloat)]
        _require_tensors(items, tensors)
        wanted = tuple(each.requires_grad and torch.is_grad_enabled() for each in tensors)
        roles = tuple(map(_role, items))
        if (key := (structure, roles, wanted)) not in forms:
            forms[key] = _CallForm(jitted, structure, roles, wanted)
        form = forms[key]
        return pytree.tree_unflatten(_Differentiable.apply(form, floats, *tensors), form.results(tensors)[1])

    functools.update_wrapper(operator, f, ("__name__", "__qualname__", "__doc__", "__module__"), ())
    del operator.__wrapped__  # type: ignore[attr-defined]  # Dynamo would look inside
    return torch._dynamo.nonstrict_trace(operator)


def _role(item: Any) -> Any:
    """`Tensor` or `float` for a value of each call. Anything else is part of the form, with its type."""
    if isinstance(item, Tensor):
        return Tensor
    return float if isinstance(item, float | torch.SymFloat) else (type(item), item)


def _require_tensors(items: Sequence[Any], tensors: Sequence[Tensor]) -> None:
    for item in items:
        if not isinstance(item, Tensor | torch.SymFloat | int | float | str | None):
            why = f"a function from sb.torch.function cannot take a `{type(item).__name__}`"
            raise LaunchError(
                why, caller_span(), "pass tensors, numbers and strings, or let it capture the rest"
            )
    if len({each.device for each in tensors}) != 1:
        why = "a function from sb.torch.function needs tensors, all on one device"
        raise LaunchError(why, caller_span(), "pass at least one, and move the others with `.to(device)`")
    for tensor in tensors:
        if tensor.dtype not in NUMPY_DTYPES:
            raise LaunchError(f"samebits does not have {tensor.dtype}", caller_span(), "convert the tensor")


class _CallForm:
    """The calls of a function that differ only in their tensors and floats. An operator takes its number."""

    def __init__(self, jitted: Jit, structure: Any, roles: Sequence[Any], wanted: Sequence[bool]) -> None:
        self._jitted, self._structure, self._roles = jitted, structure, roles
        self.wanted = [at for at, is_wanted in enumerate(wanted) if is_wanted]  # the tensors with a gradient
        self.forward, self.backward = Jit(self._store, native=True), Jit(self._store_gradients, native=True)
        self._results: BoundedCache[tuple[list[Layout], Any]] = BoundedCache(_MOST_SIGNATURES)
        self.number = next(_numbers)
        _forms[self.number] = self

    def _call(self, arrays: Sequence[Any], floats: Sequence[Any]) -> tuple[list[Any], Any]:
        sources = {Tensor: iter(arrays), float: iter(floats)}
        items = [role[1] if isinstance(role, tuple) else next(sources[role]) for role in self._roles]
        args, keywords = pytree.tree_unflatten(items, self._structure)
        function = current().heap.pin(self._jitted)  # so that the trace follows what it captured
        made, structure = pytree.tree_flatten(call(function, *args, **keywords))
        return list(map(lift, made)), structure

    def results(self, tensors: Sequence[Tensor]) -> tuple[list[Layout], Any]:
        """Their layouts and their structure, from a trace that runs nothing."""
        key = tuple(Layout.packed(each.dtype, tuple(map(int, each.shape))) for each in tensors)
        return self._results.get(key) or self._results.put(key, self._traced_results(key))

    def _traced_results(self, given: Sequence[Layout]) -> tuple[list[Layout], Any]:
        structures = []

        def flat(arrays: Sequence[Any], floats: Sequence[Any]) -> list[Any]:
            made, structure = self._call(arrays, floats)
            structures.append(structure)
            return made

        traced = tracing.trace(flat, (tuple(map(sample_of, given)), (0.0,) * self._roles.count(float)))
        if any(at < len(given) for at in traced.written):
            why = "the function stores into an argument, which autograd would not know of"
            raise CompileError(why, caller_span(), "have it return a new array")
        nodes = traced.tape.outputs[: structures[-1].num_leaves]
        if not all(is_static(node.shape) for node in nodes):
            why = "the function gives an array whose length depends on the data"
            raise CompileError(why, caller_span(), "store it into a longer array, and return its length too")
        return [Layout.packed(TORCH_DTYPES[node.type.dtype], node.shape) for node in nodes], structures[-1]

    def _store(self, outs: Sequence[Any], arrays: Sequence[Any], floats: Sequence[Any]) -> None:
        made, _ = self._call(arrays, floats)
        _store_all(outs, [*made, _checksum(made)] if self.wanted else made)

    def _store_gradients(
        self, outs: Sequence[Any], arrays: Sequence[Any], floats: Sequence[Any], given: Sequence[Any]
    ) -> None:
        """`given` has the cotangents, and then the checksum of the forward pass, which is run again here."""
        *cotangents, checksum = given
        why = (
            "the function gives other results than in the forward pass, so what it captured has changed since"
        )
        require(_checksum(self._call(arrays, floats)[0]) == checksum, why, "pass what changes as an argument")

        def of_the_wanted(*wanted: Any) -> tuple[Any, ...]:
            replaced = dict(zip(self.wanted, wanted, strict=True))
            made, _ = self._call([replaced.get(at, each) for at, each in enumerate(arrays)], floats)
            return tuple(each for each in made if each.type.part.is_float)

        _, pullback = vjp(Jit(of_the_wanted, native=True), *(arrays[at] for at in self.wanted))
        _store_all(outs, pullback(tuple(cotangents)))


def _checksum(results: Sequence[Any]) -> Any:
    """Of their floats' bits and places. All NaNs are alike."""
    total = cast(0, I64)
    for result in (each for each in results if each.type.part.is_float):
        for part in (result.real, result.imag) if result.type.is_complex else (result,):
            wide = cast(part, F64)
            bits = lift(np.where(np.isnan(wide), 0, wide)).view(np.int64)
            total = total + ((bits ^ bits >> 32) * (2 * flat_positions(part.shape) + 1)).sum()
    return total


def _store_all(outs: Sequence[Any], values: Sequence[Any]) -> None:
    if [(each.dtype, each.shape) for each in outs] != [(each.dtype, each.shape) for each in values]:
        why = "the function's results have other shapes or dtypes than they had for such arguments before"
        raise CompileError(why, caller_span(), "pass what decides them as an argument")
    for out, value in zip(outs, values, strict=True):
        out[...] = value


def _new_results(number: int, tensors: Sequence[Tensor], floats: Sequence[float]) -> list[Tensor]:
    """With one for the checksum, if a gradient is wanted."""
    form, place = _forms[number], tensors[0].device
    results = [layout.empty(place) for layout in form.results(tensors)[0]]
    return [*results, torch.empty((), dtype=torch.int64, device=place)] if form.wanted else results


def _new_gradients(number: int, tensors: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return [tensors[at].new_empty(tensors[at].shape) for at in _forms[number].wanted]


def _plain(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(each.detach() for each in tensors)


def _forward(number: int, tensors: Sequence[Tensor], floats: Sequence[float]) -> list[Tensor]:
    results = _new_results(number, tensors, floats)
    _forms[number].forward(tuple(results), _plain(tensors), tuple(floats))
    return results


def _backward(
    number: int, tensors: Sequence[Tensor], floats: Sequence[float], cotangents: Sequence[Tensor]
) -> list[Tensor]:
    gradients = _new_gradients(number, tensors)
    _forms[number].backward(tuple(gradients), _plain(tensors), tuple(floats), _plain(cotangents))
    return gradients


for _name, _kernel, _fake in (("forward", _forward, _new_results), ("backward", _backward, _new_gradients)):
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"samebits_jit::{_name}", _fake, lib=_library)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, form: _CallForm, floats: list[float], *tensors: Tensor) -> tuple[Tensor, ...]:
        context.form, context.floats = form, floats
        results = torch.ops.samebits_jit.forward(form.number, tensors, floats)
        if form.wanted:
            context.save_for_backward(*tensors, results.pop())
        context.is_inexact = [each.is_floating_point() or each.is_complex() for each in results]
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> tuple[Any, ...]:
        if not all(map(torch._C._has_storage, cotangents)):
            why = "a function from sb.torch.function takes no sparse gradient, and no batch of gradients"
            raise CompileError(why, caller_span(), "pass dense ones, without `is_grads_batched`")
        form, (*tensors, checksum) = context.form, context.saved_tensors
        inexact = list(itertools.compress(cotangents, context.is_inexact))
        made = _Gradient.apply(form, context.floats, len(tensors), *tensors, *inexact, checksum)
        gradients = dict(zip(form.wanted, made, strict=True))
        return None, None, *map(gradients.get, range(len(tensors)))


class _Gradient(torch.autograd.Function):
    """Unlike `once_differentiable`, it is linked to the arguments, so no second derivative can skip it."""

    @staticmethod
    def forward(context: Any, form: _CallForm, floats: list[float], count: int, *tensors: Tensor) -> Any:
        return tuple(torch.ops.samebits_jit.backward(form.number, tensors[:count], floats, tensors[count:]))

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> Any:
        why = "a function from sb.torch.function has no second derivative"
        raise CompileError(why, caller_span(), "write this part of the model with PyTorch's operations")
