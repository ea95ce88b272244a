"""The one table of lowerings, which serves eager operations and compiled graphs alike.

A lowering is a function with its operation's signature. It runs natively on tracers, and gives its results.
Their dtypes, shapes and strides are those of PyTorch's meta function, and they are rounded to those dtypes.
One lowering serves the functional, in-place and `out=` forms of an operation.

A tensor arrives as a tracer of the kind `ARRAY`. An int or a float that is given for a `Scalar` or a `Tensor`
arrives as one of the kind `WEAK`, and is a run-time value unless the lowering asks for it with `concrete()`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch._ops import OpOverload

from samebits.context import context_variable, setting
from samebits.errors import CompileError
from samebits.ir.types import I64
from samebits.source import caller_span
from samebits.torch.layouts import NUMPY_DTYPES, TORCH_DTYPES, Layout, leaves, mapped
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.tracer import WEAK, ArrayLike, Tracer, lift

aten = torch.ops.aten

Function = TypeVar("Function", bound=Callable[..., Any])
Draws = Iterator[tuple[Tracer, Tracer]]  # the seed and the count of each

# An `out=` form takes these from its tensor.
_OPTIONS = frozenset({"dtype", "layout", "device", "pin_memory"})
_ELSEWHERE = "compute it before or after the block, or write it with the operations listed in docs/pytorch.md"


class Lowering(NamedTuple):
    function: Callable[..., Any]
    meta: Callable[..., Any] | None
    varying: tuple[str, ...]
    growing: Mapping[str, int]


class _Application(NamedTuple):
    op: OpOverload
    results: list[Layout | None]
    draws: Draws


_lowerings: dict[Hashable, Lowering] = {}
PADDINGS: dict[OpOverload, Callable[..., Any]] = {}
COMPOSITES: dict[OpOverload, Callable[..., Any]] = {}
_APPLYING: ContextVar[Any] = context_variable("samebits lowering", default=None)


def lowers(
    *ops: OpOverload,
    meta: Callable[..., Any] | None = None,
    varying: Sequence[str] = (),
    growing: Mapping[str, int] | None = None,
) -> Callable[[Function], Function]:
    """`meta` replaces PyTorch's meta function. `varying` names the `float`s that are run-time values.

    `growing` names tensors, each with an axis from the end whose extent is sure to change.
    """

    def register(function: Function) -> Function:
        for op in ops:
            _lowerings[family_of(op)] = Lowering(function, meta, tuple(varying), growing or {})
        return function

    return register


def every_form(packet: Any) -> list[OpOverload]:
    """The overloads of an operation, for a lowering that serves all. Some are only TorchScript's."""
    forms = [getattr(packet, name) for name in packet.overloads()]
    return [op for op in forms if torch._C._dispatch_has_kernel(op.name())]


def composes(*ops: OpOverload) -> Callable[[Function], Function]:
    """For a function of real tensors that replaces an operation above autograd, on every device."""

    def register(function: Function) -> Function:
        COMPOSITES.update(dict.fromkeys(ops, function))
        return function

    return register


def pads(op: OpOverload) -> Callable[[Function], Function]:
    """For a function that spares an operation a plan for each length, and changes no bit.

    It takes the real arguments of a resized call. It gives another operation and arguments with fewer
    shapes, or else None.
    """

    def register(function: Function) -> Function:
        PADDINGS[op] = function
        return function

    return register


# For use inside a lowering


def results() -> list[Layout | None]:
    """Those of the operation that is being lowered, flat. It is empty if their size depends on the data."""
    return list(_APPLYING.get().results)


def draw(shape: Sequence[int]) -> tuple[Any, tuple[Any, Any, Any]]:
    """The next draw, as a seed and a counter for `sb.random`. The counter starts with the C-order index."""
    seed, count = next(_APPLYING.get().draws)
    b = builder()
    index = Tracer(b.reshape(b.iota(math.prod(shape)), tuple(shape)))
    low, high = (part.astype(np.uint32) for part in (count, np.right_shift(count, np.uint64(32))))
    return seed, (index, low, high)


def apply(op: OpOverload, /, *args: Any, **keywords: Any) -> Any:
    """Another operation's functional form, with its own promotion and rounding."""

    def stand_in(value: Tracer) -> Any:
        if value.kind is WEAK:
            return value.python_type(1)
        return torch.empty(value.shape, dtype=TORCH_DTYPES[value.dtype], device="meta")

    made = meta_results(op, *mapped(stand_in, (args, keywords), Tracer))
    return lowered(op, args, keywords, mapped(Layout.of, made, torch.Tensor), _APPLYING.get().draws)


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in NUMPY_DTYPES:
        raise unsupported(f"the dtype {dtype}")
    return NUMPY_DTYPES[dtype]


def unsupported(what: str = "", op: OpOverload | None = None) -> CompileError:
    """An error about an operation, which is by default the one that is being lowered."""
    name = op or _APPLYING.get().op
    why = f"samebits does not support {what} in `{name}`" if what else f"samebits does not support `{name}`"
    return CompileError(why, caller_span(), _ELSEWHERE)


# For the callers of lowerings


def stem_of(op: OpOverload) -> str:
    """The name that its forms share."""
    name: str = op._schema.name.partition("::")[2]
    if name.startswith("__"):
        return "__" + name[3:] if is_in_place(op) else name
    return name.removesuffix("_functional").removesuffix("_")


def is_in_place(op: OpOverload) -> bool:
    name = op._schema.name
    return name.endswith("_") and bool(op._schema.arguments) and op._schema.arguments[0].is_write


@functools.cache
def family_of(op: OpOverload) -> Hashable:
    """What is equal for the functional, in-place and `out=` forms of an operation."""
    own = [each for each in op._schema.arguments if not each.is_out and each.name not in _OPTIONS]
    return op.namespace, stem_of(op), *(str(each.type) for each in own)


@functools.cache
def functional_form(op: OpOverload) -> OpOverload:
    """Itself, if there is no other."""
    if not (is_in_place(op) or any(each.is_out for each in op._schema.arguments)):
        return op
    namespace = getattr(torch.ops, op.namespace)
    for name in (stem_of(op), f"{stem_of(op)}_functional"):
        packet = getattr(namespace, name, None)
        for other in (getattr(packet, overload) for overload in packet.overloads()) if packet else ():
            has_out = any(each.is_out for each in other._schema.arguments)
            if family_of(other) == family_of(op) and not has_out and not is_in_place(other):
                return other
    return op


def lowering_of(op: OpOverload) -> Lowering | None:
    return _lowerings.get(family_of(op))


@functools.cache
def varying_parameters(op: OpOverload) -> dict[str, bool]:
    """For each parameter, whether the ints and floats that are given for it arrive as tracers."""
    named = lowering.varying if (lowering := lowering_of(op)) else ()
    return {
        each.name: each.name in named or "number" in str(each.type) or "Tensor" in str(each.type)
        for each in op._schema.arguments
    }


def is_run_time(value: Any) -> bool:
    return type(value) is float or (type(value) is int and I64.lowest <= value <= I64.highest)


def with_varying(
    op: OpOverload, args: Sequence[Any], keywords: dict[str, Any], change: Callable[[Any], Any], kind: Any
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments, with each of this kind changed where a number would arrive as a tracer."""
    varies = varying_parameters(op)

    def changed(name: str, value: Any) -> Any:
        return mapped(change, value, kind) if varies[name] else value

    return list(map(changed, varies, args)), {name: changed(name, value) for name, value in keywords.items()}


def meta_results(op: OpOverload, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """What the functional form gives for meta tensors, after PyTorch's checks. None if the data decide."""
    functional, lowering = functional_form(op), lowering_of(op)
    if is_in_place(op):
        for target in leaves(args[0]):
            require_fit(target, None)
        if functional is op:
            return args[0]
        omitted = op._schema.arguments[len(args) :]  # the forms may differ in their defaults
        args = [*args, *(each.default_value for each in omitted if not each.kwarg_only)]
    names = {each.name for each in functional._schema.arguments[len(args) :]}
    neutral = {"device": torch.device("meta"), "generator": None, "pin_memory": None}
    keywords = keywords | {name: value for name, value in neutral.items() if name in names}
    try:
        made = (lowering.meta if lowering and lowering.meta else functional)(*args, **keywords)
    except RuntimeError as error:
        if {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(functional.tags):
            return None
        if isinstance(error, NotImplementedError) and "Meta" in str(error):
            raise unsupported(op=op) from None
        raise
    if is_in_place(op):
        for target, result in zip(leaves(args[0]), leaves(made), strict=False):
            require_fit(target, result)
    return made


def require_fit(target: torch.Tensor, result: torch.Tensor | None) -> None:
    """PyTorch's checks before it stores a result into a tensor, in its words."""
    if (
        any(step == 0 and n > 1 for n, step in zip(target.shape, target.stride(), strict=True))
        and target.numel()
    ):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory "
            "location. Please clone() the tensor before performing the operation."
        )
    if result is not None and result.shape != target.shape:
        shapes = list(target.shape), list(result.shape)
        raise RuntimeError("output with shape {} doesn't match the broadcast shape {}".format(*shapes))
    if result is not None and not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )


def performed(
    op: OpOverload, args: Sequence[Any], keywords: dict[str, Any], layouts: Any, draws: Draws
) -> Any:
    """`lowered` for a functional or an in-place form, which stores into its first argument."""
    made = lowered(functional_form(op), args, keywords, layouts, draws)
    if is_in_place(op):
        targets = [each for each, formal in zip(args, op._schema.arguments, strict=False) if formal.is_write]
        for target, result in zip(leaves(targets), leaves(made), strict=False):
            if result is not None and result.node is not target.node:
                target.assign(builder().cast(result.node, target.type))
    return made


def lowered(op: OpOverload, args: Sequence[Any], keywords: dict[str, Any], layouts: Any, draws: Draws) -> Any:
    """Add an operation to the tape. Gives new tracers, in the structure of `layouts`."""
    lowering = lowering_of(op)
    if lowering is None:
        raise unsupported(op=op)
    flat = [] if layouts is None else list(leaves(layouts))
    with setting({_APPLYING: _Application(op, flat, draws)}):
        for layout in flat:
            if isinstance(layout, Layout):
                numpy_dtype(layout.dtype)
        made = lowering.function(*args, **keywords)
        if layouts is None or made is None:
            return mapped(lambda each: Tracer(lift(each).node), made, ArrayLike)
        return _conformed(made, layouts)


def _conformed(made: Any, layouts: Any) -> Any:
    if isinstance(layouts, Layout):
        b, type_ = builder(), element_type(layouts.numpy)
        if made is None or 0 in layouts.shape:
            return Tracer(b.filled(0, type_, layouts.shape))
        node = b.cast(lift(made).node, type_)
        if node.shape != layouts.shape and np.broadcast_shapes(node.shape, layouts.shape) != layouts.shape:
            raise ValueError(f"a result has the shape {node.shape}, where PyTorch has {layouts.shape}")
        return Tracer(b.broadcast(node, layouts.shape))
    if isinstance(layouts, list | tuple):
        return type(layouts)(_conformed(*pair) for pair in zip(made, layouts, strict=True))
    return None if layouts is None else Tracer(lift(made).node)
