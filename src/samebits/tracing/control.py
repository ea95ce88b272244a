"""What NumPy lacks: branches and loops that stay on the device, maps over lanes, and reads past an edge.

A body is traced once, unless that shows its state to need a wider type, or an outer array to be written.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from samebits.introspection import trees
from samebits.ir.types import BOOL, I64
from samebits.tape.ir import rewriting
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Constant, Node, Tape
from samebits.tape.ir.symbolic import smaller
from samebits.tracing.carried import (
    Carried,
    common_form,
    leaves_of,
    node_in,
    require_fixed,
    unchanged_outside,
)
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import MOST_TURNS, builder, current
from samebits.tracing.core.tracer import (
    ARRAY,
    SCALAR,
    WEAK,
    ArrayLike,
    Tracer,
    has_axes,
    integers,
    lift,
    node_as,
    result,
)
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import containers_in, follow, model, opened
from samebits.tracing.rules.arrays.shapes import moveaxis
from samebits.tracing.rules.arrays.slicing import index_node

_EDGES = ("zero", "wrap", "clamp")


def _jitted(function: Callable[..., Any]) -> Any:
    return Jit(function, native=True)


def _truth(value: Any, what: str) -> Node:
    node = node_as(value, BOOL)
    if node.size != 1:
        fix = "reduce it with np.any or np.all, choose elements with np.where, or run lanes with sb.vmap"
        raise refusal(f"{what} has shape {node.shape}, but it must be one value", fix)
    return builder().reshape(node, ())


def _function(value: Any, what: str) -> Any:
    if not callable(value):
        raise refusal(f"{what} is a `{type(value).__name__}`", "pass a function, such as `lambda x: x + 1`")
    return follow(value)


@_jitted
def cond(p: Any, if_true: Any, if_false: Any, *args: Any) -> Any:
    """`if_true(*args) if p else if_false(*args)`. Only one side runs.

    >>> print(sb.cond(np.False_, lambda x: x + 1, lambda x: x * 10, np.array([1, 2])))
    [10 20]
    """
    trace, b, test = current(), builder(), _truth(p, "the condition of sb.cond")
    functions = [_function(side, "a side of sb.cond") for side in (if_true, if_false)]
    if isinstance(test, Constant):
        return functions[not test.bits](*args)
    sides: list[tuple[Tape, list[Tracer], dict[Any, Node]]] = []
    structure, is_none = None, list[bool]()
    for function in functions:
        with trace.body() as scope:
            returned = function(*args)
            structure = structure if sides else trees.flatten(returned, opened)[1]
            leaves = leaves_of(returned, structure, "the two sides of sb.cond")
            if sides and [leaf is None for leaf in leaves] != is_none:
                raise refusal("only one side of sb.cond returns a value", "return alike from both")
            is_none = [leaf is None for leaf in leaves]
            given = [lift(leaf) for leaf in leaves if leaf is not None]
            stores = {storage: storage.node for storage in scope.before}
            sides.append((b.finish([*(each.node for each in given), *stores.values()]), given, stores))
    for tape, _, _ in sides:
        require_fixed(tape, "a side of sb.cond")
    forms = [
        common_form(*pair, "the sides of sb.cond give") for pair in zip(sides[0][1], sides[1][1], strict=True)
    ]
    written = list({**sides[0][2], **sides[1][2]})
    tapes = []
    for tape, _, stores in sides:
        with b.nested():
            outputs = rewriting.inline(b, tape, [])
            stored = dict(zip(stores, outputs[len(forms) :], strict=True))
            values = map(node_in, outputs, forms)
            tapes.append(b.finish([*values, *(stored.get(storage, storage.node) for storage in written)]))
    results = b.cond(test, *tapes)
    for storage, node in zip(written, results[len(forms) :], strict=True):
        storage.replace(node)
    made = (Tracer(node, form.kind) for node, form in zip(results, forms, strict=False))
    return trees.rebuild(structure, (None if gap else next(made) for gap in is_none))


@_jitted
def loop(n: Any, body: Any, state: Any) -> Any:
    """`for i in range(n): state = body(i, state)`, without returning to Python. `n` may be traced.

    >>> print(sb.loop(5, lambda i, product: product * (i + 1), np.int64(1)))
    120
    """
    trace, b, body, n = current(), builder(), _function(body, "the body of sb.loop"), lift(n)
    if n.shape or not n.type.is_integer:
        raise refusal(f"sb.loop counts to {n.dtype} of shape {n.shape}", "pass one integer")
    carried, last = Carried(state, "sb.loop"), smaller(integer_of(index_node(n)) - 1, MOST_TURNS)
    while True:
        with trace.body() as scope:
            counter = Tracer(b.bounded(b.input(I64, ()), 0, last), WEAK)
            outputs = carried.leave(body(counter, carried.enter()), scope)
            if outputs is not None:
                tape = b.finish(outputs)
                break
    return carried.finish(b.loop(index_node(n), tape, carried.initial()))


@_jitted
def while_loop(test: Any, body: Any, state: Any) -> Any:
    """`while test(state): state = body(state)`, without returning to Python.

    >>> print(sb.while_loop(lambda n: n < 100, lambda n: 2 * n, np.int64(3)))
    192
    """
    trace, b, what = current(), builder(), "the test of sb.while_loop"
    test, body = _function(test, what), _function(body, "the body of sb.while_loop")
    carried = Carried(state, "sb.while_loop")
    while True:
        with trace.body() as scope:
            outputs = carried.leave(body(carried.enter()), scope)
            if outputs is not None:
                step = b.finish(outputs)
                break
    with trace.body() as scope:
        given = carried.enter()
        before = [storage.node for storage in scope.before]
        question = b.finish([_truth(test(given), what)])
        if [storage.node for storage in scope.before] != before:
            raise refusal(f"{what} writes to an array", "write in the body")
    with b.nested():
        after = rewriting.inline(b, step, rewriting.inputs_like(b, step.inputs))
        tape = b.finish([*rewriting.inline(b, question, after), *after])
    initial = carried.initial()
    return carried.finish(b.while_loop(rewriting.inline(b, question, initial)[0], tape, initial))


def _lanes(arrays: Sequence[Any], axes: Sequence[int], name: str) -> list[Node]:
    """Each array with its axis first."""
    arrays = [lift(array) for array in arrays]
    moved = [moveaxis(array, axis, 0).node for array, axis in zip(arrays, axes, strict=True)]
    lengths = [node.shape[0] for node in moved]
    if not moved or any(extents.differ((length,), (lengths[0],)) for length in lengths):
        why = (
            f"{name} runs along axes of the lengths {lengths}"
            if moved
            else f"{name} has no array to run along"
        )
        raise refusal(why, "pass arrays that are equally long on that axis")
    return [builder().broadcast(node, (lengths[0], *node.shape[1:])) for node in moved]


def _lane(node: Node) -> Tracer:
    return result(builder().input(node.type, node.shape[1:]))


def _stacked(structure: trees.Structure, leaves: list[Any], results: Sequence[Node], axis: int) -> Any:
    made = (
        moveaxis(Tracer(node), 0, sorted((-len(node.shape), axis, len(node.shape) - 1))[1])
        for node in results
    )
    return trees.rebuild(structure, (None if leaf is None else next(made) for leaf in leaves))


@_jitted
def sweep(step: Any, carry: Any, xs: Any, axis: int = 0, reverse: bool = False) -> Any:
    """`carry, y = step(carry, x)` for each slice x along an axis. Gives the last carry and all ys.

    >>> last, before = sb.sweep(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    >>> print(last, before)
    6.0 [0. 1. 3.]
    """
    trace, b, step = current(), builder(), _function(step, "the step of sb.sweep")
    arrays, layout = trees.flatten(xs, opened)
    lanes = _lanes(arrays, [axis] * len(arrays), "sb.sweep")
    carried = Carried(carry, "sb.sweep")
    while True:
        with trace.body() as scope:
            state, slices = carried.enter(), list(map(_lane, lanes))
            returned = step(state, trees.rebuild(layout, iter(slices)))
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise refusal("the step of sb.sweep must return a pair", "return `carry, y`")
            outputs = carried.leave(returned[0], scope)
            if outputs is not None:
                ys, structure = trees.flatten(returned[1], opened)
                written = {at: each.node for at, each in enumerate(slices) if each.storage.was_written}
                tape = b.finish([*outputs, *written.values(), *(lift(y).node for y in ys if y is not None)])
                break
    require_fixed(tape, "the step of sb.sweep")
    results = b.sweep(tape, carried.initial(), lanes, bool(reverse))
    stacks = results[len(outputs) :]
    for at, node in zip(written, stacks, strict=False):
        moveaxis(arrays[at], axis, 0)[...] = Tracer(node)
    return carried.finish(results[: len(outputs)]), _stacked(structure, ys, stacks[len(written) :], axis)


def _axes_of(axes: Any, value: Any) -> list[Any]:
    """An axis or None for each leaf."""
    parts, given = trees.children_of(opened(value)), trees.children_of(axes)
    if given is None:
        return [axes] * len(trees.flatten(value, opened)[0])
    if parts is None or parts.keys() != given.keys():
        raise refusal(
            f"in_axes={axes!r} does not match the arguments", "give an axis or None for each argument"
        )
    return [axis for key, part in parts.items() for axis in _axes_of(given[key], part)]


def vmap(f: Any, in_axes: Any = 0) -> Any:
    """`f`, run once for each position along an axis of its arguments, with the results stacked along axis 0.

    `in_axes` is an axis, None for an argument that all lanes share, or a tuple of those.

    >>> rows, weights = np.array([[1, 2], [3, 4]]), np.array([10, 1])
    >>> print(sb.vmap(lambda row, w: (row * w).sum(), in_axes=(0, None))(rows, weights))
    [12 34]
    """
    if not callable(f):
        raise refusal(f"sb.vmap takes a function, not a `{type(f).__name__}`", "pass the code of one lane")

    return Jit(functools.update_wrapper(functools.partial(_mapped, f, in_axes), f, updated=()))


model(vmap)(vmap)


def _mapped(f: Any, in_axes: Any, /, *args: Any, **shared: Any) -> Any:
    trace, b = current(), builder()
    containers_in(in_axes)
    leaves, structure = trees.flatten(args, opened)
    axes = [
        axis if axis is not None and isinstance(leaf, ArrayLike) and has_axes(leaf) else None
        for leaf, axis in zip(leaves, _axes_of(in_axes, args), strict=True)
    ]
    chosen = [at for at, axis in enumerate(axes) if axis is not None]
    lanes = _lanes([leaves[at] for at in chosen], [axes[at] for at in chosen], "sb.vmap")  # type: ignore[misc]
    with trace.body() as scope:
        own = {at: _lane(node) for at, node in zip(chosen, lanes, strict=True)}
        given = trees.rebuild(structure, (own.get(at, leaf) for at, leaf in enumerate(leaves)))
        ys, layout = trees.flatten(follow(f)(*given, **shared), opened)
        unchanged_outside(scope)
        written = [at for at, lane in own.items() if lane.storage.was_written]
        tape = b.finish([*(own[at].node for at in written), *(lift(y).node for y in ys if y is not None)])
    require_fixed(tape, "the function of sb.vmap")
    results = b.map(tape, lanes)
    for at, node in zip(written, results, strict=False):
        moveaxis(leaves[at], axes[at], 0)[...] = Tracer(node)
    return _stacked(layout, ys, results[len(written) :], 0)


model(_mapped)(_mapped)


def _edge(edge: Any, choices: Sequence[str]) -> str:
    if not isinstance(edge, str) or edge not in choices:
        raise refusal(f"edge={edge!r} is not valid", f"choose from {', '.join(map(repr, choices))}")
    return edge


def _integers(value: Any, what: str) -> Node:
    if not lift(value).type.is_integer:
        raise refusal(f"{what} is {lift(value).dtype}", "pass integers; convert with `.astype(np.int64)`")
    return index_node(value)


@_jitted
def shift(a: Any, offset: Any, axis: Any, edge: Any = "zero") -> Any:
    """`a` moved along an axis as by `np.roll`. `edge` says what comes in: "zero", "wrap" or "clamp".

    >>> x = np.array([1, 2, 3])
    >>> print(sb.shift(x, 1, 0), sb.shift(x, 1, 0, "wrap"), sb.shift(x, 1, 0, "clamp"))
    [0 1 2] [3 1 2] [1 1 2]
    """
    node, axes = lift(a).node, integers(axis)
    offsets, edges = (
        each if isinstance(each, tuple | list) else (each,) * len(axes) for each in (offset, edge)
    )
    if not len(offsets) == len(edges) == len(axes):
        raise refusal(
            "sb.shift got different numbers of offsets, axes and edges", "give one of each per axis"
        )
    for offset, axis, edge in zip(offsets, axes, edges, strict=True):
        distance = _integers(offset, "the offset")
        if distance.shape:
            raise refusal(f"the offset has shape {distance.shape}", "pass one integer, or use sb.take")
        node = builder().shift(
            node, distance, normalize_axis_index(axis, len(node.shape)), _edge(edge, _EDGES)
        )
    return Tracer(node)


@_jitted
def take(a: Any, index: Any, edge: Any = "raise", where: Any = True) -> Any:
    """`a[index]`, where `edge` says what lies outside. Where `where` is false: zero, and no fault.

    >>> x, index = np.array([10, 20, 30]), np.array([1, 3])
    >>> print(sb.take(x, index, "zero"), sb.take(x, index, "wrap"), sb.take(x, index, "clamp"))
    [20  0] [20 10] [20 30]
    """
    b, source = builder(), lift(a).node
    indices = [_integers(each, "an index") for each in (index if isinstance(index, tuple) else (index,))]
    edges = edge if isinstance(edge, tuple | list) else (edge,) * len(indices)
    if len(edges) != len(indices) or len(indices) > len(source.shape):
        why = (
            f"sb.take got {len(indices)} indices and {len(edges)} edges for an array of shape {source.shape}"
        )
        raise refusal(why, "give at most one index for each axis, and one edge or one for each index")
    rest, wanted = source.shape[len(indices) :], node_as(where, BOOL)
    kept, placed = wanted, []
    for axis, (node, edge, extent) in enumerate(zip(indices, edges, source.shape, strict=False)):
        if not extent:
            raise refusal(f"axis {axis} of the array is empty", "take from an array that has elements")
        if _edge(edge, ("raise", *_EDGES)) == "zero":
            kept = b.op("and", kept, b.op("and", b.op("le", 0, node), b.op("lt", node, extent)))
        node = b.op("select", wanted, node, 0) if edge == "raise" else node
        node = b.within(node, extent, "clamp" if edge == "zero" else edge, f"axis {axis}")
        placed.append(b.reshape(node, node.shape + (1,) * len(rest)))
    taken = b.gather(source, [*placed, *(b.iota(n, len(rest) - 1 - axis) for axis, n in enumerate(rest))])
    taken = b.op("select", b.reshape(kept, kept.shape + (1,) * len(rest)), taken, 0)
    return Tracer(taken, ARRAY if taken.shape else SCALAR)
