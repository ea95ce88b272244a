"""A kernel launched from traced code becomes one operation of the tape."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from types import CellType
from typing import Any

import numpy as np

from samebits.frontend.python.definitions import func
from samebits.introspection import trees
from samebits.introspection.guards import MISSING
from samebits.runtime import views
from samebits.runtime.arguments import Flattened, fields_of, opened
from samebits.runtime.geometry import geometry_of
from samebits.runtime.kernel import Kernel
from samebits.runtime.kernel import kernel as make_kernel
from samebits.runtime.launch import check_groups, effects_of_program
from samebits.source import caller_frame
from samebits.tape.ir.nodes import Argument, BoundKernel, Node, Part
from samebits.tracing.core import storage
from samebits.tracing.core.refusals import refusal, unsupported
from samebits.tracing.core.state import current, untraced
from samebits.tracing.core.tracer import ARRAY, ArrayLike, Tracer, lift
from samebits.tracing.python.models import unions
from samebits.tracing.python.models.calls import containers_in, model, model_each
from samebits.tracing.python.models.foreign import libraries, structured
from samebits.tracing.python.models.natives import as_numpy
from samebits.tracing.python.models.stdlib import attributes


def _example_of(value: Tracer) -> Any:
    """A real value of the same type and shape, which takes no memory."""
    return np.broadcast_to(value.dtype.type(0), value.shape) if value.kind is ARRAY else value.python_type(0)


def _sizes(size: Any) -> Any:
    if isinstance(size, tuple | list):
        return tuple(map(_sizes, size))
    return size.concrete() if type(size) is Tracer else size


def _defining(decorator: Any, function: Any = None, /, **options: Any) -> Any:
    """A kernel or helper that traced code defines."""
    if function is None:
        return functools.partial(decorator, **options)
    heap = current().heap
    for cell in () if heap.outer(function) else getattr(function, "__closure__", None) or ():
        _as_compiled(cell if heap.outer(cell) else heap.field(cell, CellType.cell_contents))
    return decorator(heap.fixed(function), **options)


model_each(_defining, make_kernel, func)


@model(Kernel.__get__)
def _bound(kernel: Kernel, owner: Any, kind: Any = None) -> Kernel:
    return kernel.__get__(current().heap.fixed(owner), kind)


@model(Kernel.launch)
def _launch_traced(*args: Any, **keywords: Any) -> None:
    current().step()
    unions.resolved(functools.partial(as_numpy, _launch), args, keywords)


def _as_compiled(value: Any) -> Any:
    """A kernel's compiler reads the real objects, and keeps its own watch on them."""
    heap = current().heap
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_as_compiled, value))
    if isinstance(value, ArrayLike):
        return value
    containers_in(value)
    return heap.fixed(value)


def _fields_of(record: Any) -> dict[str, Any]:
    """As `runtime.arguments.fields_of`, with a guard on each read."""
    if not trees.is_dataclass(record):
        return structured.fields_of(record) if libraries.is_selectable(record) else fields_of(record)
    others = () if (namespace := attributes.namespace_of(record)) is None else current().heap.fill(namespace)
    names = (*(field.name for field in dataclasses.fields(type(record))), *others)
    found = {name: attributes.load(record, name, MISSING) for name in names}
    return {name: value for name, value in found.items() if value is not MISSING}


def _part_of_storage(view: Tracer) -> Part:
    if not storage.is_static(view.path):
        raise unsupported("a launch on overlapping views whose positions are data", "pass one as a `.copy()`")
    node = view.storage.node
    strides = [stride * node.type.size for stride in storage.packed_strides(node.shape)]
    whole = np.lib.stride_tricks.as_strided(np.empty(1, node.type.dtype), node.shape, strides)
    part = storage.followed(whole, view.path)
    return Part(views.address_of(part) - views.address_of(whole), part.shape, part.strides, view.type)


def _as_parameters(leaf: Any) -> Sequence[Any]:
    """A complex number is two of them."""
    if type(leaf) is not Tracer and not isinstance(leaf, int | float | complex | np.generic):
        return ()
    is_number = type(leaf) is not Tracer or leaf.kind is not ARRAY
    return (leaf.real, leaf.imag) if is_number and np.iscomplexobj(leaf) else (leaf,)


def _launch(
    kernel: Kernel,
    /,
    *args: Any,
    threads: Any = None,
    groups: Any = None,
    group_size: Any = None,
    device: Any = None,
    **keywords: Any,
) -> None:
    trace, frame = current(), caller_frame()
    origin = frame.f_code, frame.f_lasti
    geometry = geometry_of(*map(_sizes, (threads, groups, group_size)))
    parameters = kernel._parameters
    bound = parameters.wrap(
        [
            _as_compiled(value if at in parameters.constants else opened(value, _fields_of))
            for at, value in enumerate(parameters.fill(args, keywords))
        ]
    )
    leaves, structure = trees.flatten(bound)
    leaves = [lift(leaf) if isinstance(leaf, ArrayLike | np.ndarray) else leaf for leaf in leaves]
    examples = (_example_of(leaf) if type(leaf) is Tracer else leaf for leaf in leaves)
    flat = Flattened(kernel._parameters.names, trees.rebuild(structure, examples))
    with untraced():
        compiled = kernel._compile(flat, geometry)
    program = compiled.program
    check_groups(program, geometry, origin)
    if trace.heap.changes and compiled.captures.read_any(trace.heap.written()):
        why = f"kernel `{program.name}` captures a value that the function has just changed"
        raise refusal(why, "pass that value to the kernel as an argument")
    trace.heap.guards.require(compiled.captures.unchanged)
    given = [each for leaf in leaves for each in _as_parameters(leaf)]
    pairs = zip(program.parameters, given, strict=True)
    written = [leaf for parameter, leaf in pairs if parameter in effects_of_program(program).written]
    if not all(leaf.is_writable for leaf in written):
        raise ValueError(f"kernel `{program.name}` writes to an array that is read-only")

    # Arguments that are views of one written array must still share memory when the kernel runs.
    arrays = [leaf.storage for leaf in given if type(leaf) is Tracer]
    shared = {leaf.storage for leaf in written if arrays.count(leaf.storage) > 1}
    operands: list[Node] = []
    positions: dict[Any, int] = {}
    arguments: list[Any] = []
    for leaf in given:
        if type(leaf) is not Tracer:
            arguments.append(leaf)
            continue
        is_shared = leaf.storage in shared
        if not is_shared or leaf.storage not in positions:
            positions[leaf.storage] = len(operands)
            operands.append(leaf.storage.node if is_shared else leaf.node)
        arguments.append(Argument(positions[leaf.storage], _part_of_storage(leaf) if is_shared else None))

    targets = {leaf.storage: leaf for leaf in written}
    overwritten = tuple(positions[each] for each in targets)
    results = trace.b.launch(
        BoundKernel(program, tuple(arguments), overwritten, geometry, origin, kernel), operands
    )
    for leaf, node in zip(targets.values(), results, strict=True):
        leaf.storage.store((), node) if leaf.storage in shared else leaf.assign(node)
