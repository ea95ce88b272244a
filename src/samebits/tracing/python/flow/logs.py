"""What a list is given under a run-time condition, or in a kept loop. Calls of `print` are such a list too.

Items of one form are rows of the same arrays, one for each number or array in them. The list gets its real
items after the run:

    while ...: history.append((t, u))    ->    ts[n] = t; us[n] = u; n += 1
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from samebits.introspection.keys import constant_key
from samebits.ir.types import I32, I64
from samebits.source import caller_span
from samebits.tape.ir import symbolic, windows
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Form
from samebits.tracing.core.refusals import UnknownValueError, refusal
from samebits.tracing.core.state import TraceScope, builder, current
from samebits.tracing.core.storage import Link, Storage
from samebits.tracing.core.tracer import ARRAY, WEAK, ArrayLike, Tracer, as_integer, lift, python_int
from samebits.tracing.python.flow import parts
from samebits.tracing.python.flow.joins import is_number
from samebits.tracing.python.state.effects import SideEffects
from samebits.tracing.python.state.values import Deferred, is_plain
from samebits.tracing.rules.movement import RaggedList

_FIRST_ROWS, _FIRST_BYTES = 1 << 12, 1 << 24
_MOST_READ_BACK = 256  # items that become ordinary ones, if Python wants them and their number is known


class _Count:
    """A location of samebits' own, for a Python int."""

    is_variable, label = False, "the length of this list"

    def __init__(self, scope: TraceScope) -> None:
        self._scope, self._value = scope, 0

    def read(self) -> Any:
        return self._value

    def restore(self, value: Any) -> None:
        self._value = value

    def replace(self, value: Any) -> None:
        if (scope := current().scope) is not self._scope:
            scope.before.setdefault(self, self._value)
        self._value = value


class _Table:
    """Arrays that gain a row at a time."""

    def __init__(self, forms: Sequence[Form], scope: TraceScope) -> None:
        b, row_bytes = builder(), sum(np.prod(form.shape, dtype=int) * form.type.size for form in forms)
        self.count = _Count(scope)
        self._capacity = b.capacity(min(_FIRST_ROWS, max(_FIRST_BYTES // max(int(row_bytes), 1), 16)))
        room = integer_of(self._capacity)
        self.columns = [Storage(b.filled(0, type_, (room, *shape)), scope) for type_, shape in forms]

    @property
    def length(self) -> int:
        return as_integer(self.count.read())

    def add(self, row: Sequence[Node]) -> None:
        b, length = builder(), self.length
        if row:
            position = integer_of(
                b.bounded(
                    b.integer(b.require_room(length + 1, self._capacity) - 1),
                    0,
                    integer_of(self._capacity) - 1,
                )
            )
        for column, node in zip(self.columns, row, strict=True):
            column.replace(b.store(column.node, [position], node))
        self.count.replace(python_int(length + 1))

    def filled(self) -> list[Tracer]:
        b = builder()
        if not self.columns:
            return []
        length = self.length
        if type(length) is symbolic.Symbolic:
            length = integer_of(b.bounded(b.integer(length), 0, integer_of(self._capacity)))
        return [
            Tracer(b.view(column.node, windows.whole(shape := (length, *column.node.shape[1:])), shape))
            for column in self.columns
        ]


class _Pool(_Table):
    """The elements of arrays of run-time shape, end to end. A *place* is a start, and then a shape."""

    def __init__(self, model: Tracer, scope: TraceScope) -> None:
        super().__init__([Form(model.type, ())], scope)
        self._shape = model.shape

    def extend(self, node: Node) -> Node:
        """Gives the array's place."""
        b, (column,), size = builder(), self.columns, (node.size,)
        end = b.require_room(self.length + node.size, self._capacity)
        place = lift([self.length, *node.shape]).node
        column.replace(
            b.update(column.node, windows.shifted(size, 0, end - node.size), size, b.reshape(node, size))
        )
        self.count.replace(python_int(self.length + node.size))
        return place

    def array(self, place: Tracer) -> Any:
        pairs = zip(self._shape, place[1:], strict=True)
        shape = [own if symbolic.is_static([own]) else n for own, n in pairs]
        return self.filled()[0][place[0] :][: math.prod(shape)].reshape(shape)

    def joined(self) -> Any:
        """On their first axes; None unless the others are fixed."""
        others = self._shape[1:]
        return self.filled()[0].reshape(-1, *others) if symbolic.is_static(others) and all(others) else None


def _pieces(places: Any, elements: Any) -> list[Any]:
    rows = np.asarray(places).tolist()
    return [elements[start : start + math.prod(shape)].reshape(shape) for start, *shape in rows]


class _Site(_Table):
    """The items that are like `model`, whose traced values are `leaves`."""

    def __init__(self, model: Any, leaves: Sequence[Tracer], scope: TraceScope) -> None:
        self.pools = [None if symbolic.is_static(leaf.shape) else _Pool(leaf, scope) for leaf in leaves]
        pairs = zip(leaves, self.pools, strict=True)
        super().__init__(
            [Form(I64, (1 + leaf.ndim,)) if pool else leaf.node.form for leaf, pool in pairs], scope
        )
        self.model, self.leaves = model, leaves
        effects = SideEffects(current().heap)
        finish = effects.finish(model)
        self.objects = tuple(effects.outer_objects)
        order = [next(at for at, leaf in enumerate(leaves) if leaf is each) for each in effects.tracers]
        self.reader = functools.partial(_records, finish, order, [leaf.kind for leaf in leaves])

    def stored(self) -> list[Any]:
        """For each leaf, its values in all items, once the tape has run."""
        pairs = zip(self.filled(), self.pools, strict=True)
        return [Deferred(list, _pieces, column, *pool.filled()) if pool else column for column, pool in pairs]

    def item(self, row: Sequence[Any]) -> Any:
        values = {
            id(leaf): Tracer(lift(pool.array(value) if pool else value).node, leaf.kind)
            for leaf, pool, value in zip(self.leaves, self.pools, row, strict=True)
        }
        for value in values.values():
            value.is_writable = False
        return _mapped(self.model, lambda leaf: values[id(leaf)], [], is_copy=True)


class Log:
    def __init__(self, scope: TraceScope) -> None:
        self._scope = scope
        self._sites: dict[Hashable, _Site] = {}
        self._order = _Table([Form(I32, ())], scope)

    @property
    def length(self) -> int:
        return self._order.length

    def append(self, item: Any) -> None:
        leaves: list[Tracer] = []
        outline: list[Any] = []
        arrays: list[Tracer] = []

        def leaf_for(value: Any) -> Tracer:
            value = lift(value)
            arrays.append(value)
            leaves.append(Tracer(value.node, value.kind))
            shape = (n if symbolic.is_static([n]) else None for n in value.shape)
            outline.append((value.type, value.kind, *shape))
            return leaves[-1]

        model = _mapped(item, leaf_for, outline)
        if (key := tuple(outline)) not in self._sites:
            self._sites[key] = _Site(model, leaves, self._scope)
        site = self._sites[key]
        pairs = zip(leaves, site.pools, strict=True)
        site.add([pool.extend(leaf.node) if pool else leaf.node for leaf, pool in pairs])
        for array, column, pool in zip(arrays, site.columns, site.pools, strict=True):
            if array.kind is ARRAY:  # Python's list would show a later store
                array.storage.link(Link(pool.columns[0] if pool else column), is_mutual=False)
        self._order.add([builder().constant(list(self._sites).index(key), I32)])

    def records(self) -> Deferred:
        """The real items."""
        used = {tag: site for tag, site in enumerate(self._sites.values()) if site.length != 0}
        sites = {
            tag: Deferred(object, site.reader, site.count.read(), site.objects, *site.stored())
            for tag, site in used.items()
        }
        return Deferred(list, _in_order, sites, *self._order.filled() if len(used) > 1 else ())

    def _only_site(self) -> _Site:
        used = [site for site in self._sites.values() if site.length != 0]
        if len(used) > 1:
            raise self.unknown()
        return used[0]

    def item(self, position: int) -> Any:
        site = self._only_site()
        return site.item([column[python_int(position)] for column in site.filled()])

    def item_among(self, known: list[Any], position: int) -> Any:
        """Where only a run can tell whether it is one of the items before the log."""
        model = self._only_site().model
        if type(model) is not Tracer or not symbolic.is_static(model.shape):
            raise self.unknown()
        item = Tracer(self.stacked(known)[python_int(position)].node, model.kind)
        item.is_writable = False
        return item

    def stacked(self, known: list[Any]) -> Any:
        """The whole list as one array."""
        site = self._only_site()
        if any(site.pools):
            joined = site.pools[0].joined() if site.pools[0] and type(site.model) is Tracer else None
            return RaggedList(list.copy(known), joined, list.__len__(known) + self.length, self.unknown())
        stacks = {id(leaf): column for leaf, column in zip(site.leaves, site.filled(), strict=True)}

        def stack(model: Any) -> Any:
            if type(model) is Tracer:
                return stacks[id(model)]
            if not isinstance(model, tuple | list):
                raise self.unknown()
            return np.stack([stack(part) for part in model], 1)

        return (
            np.concatenate([lift(list.copy(known)), stack(site.model)])
            if list.__len__(known)
            else stack(site.model)
        )

    def drained(self) -> list[Any]:
        """The items one by one, after which it is empty."""
        if (
            current().scope is not self._scope
            or not symbolic.at_most(self.length, _MOST_READ_BACK)
            or type(self.length) is symbolic.Symbolic
        ):
            raise self.unknown()
        items = [self.item(position) for position in range(self.length)]
        for table in (self._order, *self._sites.values()):
            table.count.replace(0)
        current().hints.is_bold = True
        return items

    def unknown(self) -> UnknownValueError:
        why = "Python needs the items of a list that a run-time condition or a compiled loop has appended to"
        fix = "take its `len`, index it, loop over it, make it an array, or return it"
        return UnknownValueError(why, caller_span(), fix).blaming(
            current().culprits_of(builder().integer(self.length))
        )


def _mapped(value: Any, leaf_for: Callable[[Any], Tracer], outline: list[Any], is_copy: bool = False) -> Any:
    """With other numbers and arrays in it. What `is_copy` was made for a deferred call alone."""
    heap = current().heap
    if isinstance(value, ArrayLike) or (is_number(value) and not is_copy):
        return leaf_for(value)
    is_whole = heap.outer(value) or callable(value) or (is_plain(value) and type(value) is not tuple)
    if is_whole or not (found := parts.parts_of(value)):
        outline.append(constant_key(value) if is_plain(value) else id(value))
        return value
    if parts.is_mutable(value) and not is_copy and not heap.is_new(value):
        raise refusal(f"this `{type(value).__name__}` may be appended more than once", "append a copy")
    outline.append(found.outline)
    is_copy = is_copy or type(value) is Deferred
    return found.rebuild([_mapped(item, leaf_for, outline, is_copy) for item in found.items])


def _records(
    finish: Any, order: Sequence[int], kinds: Sequence[Any], count: int, objects: Any, *columns: Any
) -> Iterator[Any]:
    """Lazily, since making an item may print."""
    hosted = [each if kind is ARRAY else np.asarray(each) for each, kind in zip(columns, kinds, strict=True)]
    rows = [each.tolist() if kind is WEAK else each for each, kind in zip(hosted, kinds, strict=True)]
    return (finish([rows[at][k] for at in order], (), objects) for k in range(count))


def _in_order(sites: dict[int, Iterator[Any]], *tags: Any) -> list[Any]:
    if not tags:
        return [item for items in sites.values() for item in items]
    return [next(sites[tag]) for tag in np.asarray(*tags).tolist()]


def append(items: list[Any], item: Any) -> None:
    trace = current()
    heap, log = trace.heap, trace.heap.logs.get(id(items))
    if (log is None or log.length == 0) and (heap.is_new(items) or not trace.scope.follows_python):
        heap.append(items, item)
        return
    home = heap.home_of(items)
    if log is None:
        log = heap.start_log(items, Log(home))
    log.append(item)
