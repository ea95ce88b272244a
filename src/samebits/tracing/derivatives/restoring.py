"""Undo what a differentiated function does to the objects among its arguments.

An object is not copied, since code may ask which one it is. What it holds is noted before the call, and put
back afterwards. To read all of it would make the trace depend on all of it, so a first trace only finds out
what changes, and a second reads the ways that lead there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from samebits.introspection import trees
from samebits.introspection.guards import MISSING
from samebits.introspection.origins import is_of_compiled_library, is_ours
from samebits.tape.derivatives.activity import reached
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.state import current
from samebits.tracing.core.storage import Storage
from samebits.tracing.core.tracer import ARRAY, Tracer
from samebits.tracing.python.state.locations import HeapLocation
from samebits.tracing.python.state.values import CONTAINERS, Contents, built_in_base, items_of


def is_restored(value: Any) -> bool:
    """Whether it is a set, or an object whose state is all in its attributes."""
    kind = type(value)
    is_foreign = any(is_ours(base) or is_of_compiled_library(base) for base in kind.__mro__)
    return not is_foreign and built_in_base(kind) in (object, SimpleNamespace, set)


@contextmanager
def restoring(objects: Sequence[Any]) -> Iterator[None]:
    if not objects:
        yield
        return
    heap, learned = current().heap, current().hints.restored
    outers = list(filter(heap.outer, trees.reachable(tuple(objects), _Notes(set()).parts)))
    originals = tuple(outer.source.value for each in outers if (outer := heap.outer(each)))
    before = heap.versions()
    # An attribute that the trace has set may hold an array of its own.
    rebound = {at for at, (original, _) in before.items() if isinstance(original, dict)}
    notes = _Notes(_leading_to(learned | rebound, originals))
    trees.reachable(tuple(objects), notes.parts)
    yield
    changed = {
        at for at, (_, version) in heap.versions().items() if at not in before or before[at][1] != version
    }
    learned |= changed & _leading_to(changed, originals)
    for undo in notes.undoings:
        undo()


def _leading_to(wanted: set[int], originals: tuple[Any, ...]) -> set[int]:
    """The ids of the real objects on the ways from these to the wanted ones. No guard reads them."""
    every = trees.reachable(originals, _real_parts) if wanted else []
    links = [(id(part), id(each)) for each in every for part in _real_parts(each)]
    return reached(wanted & set(map(id, every)), links)


def _real_parts(value: Any) -> list[Any]:
    if isinstance(value, (tuple, *CONTAINERS)):
        return items_of(value)
    parts = []
    for field in _fields(value) if is_restored(value) else ():
        with suppress(AttributeError):  # an empty slot
            parts.append(field.__get__(value))
    return parts


def _fields(value: Any) -> list[Any]:
    """The descriptors of its slots and of its `__dict__`."""
    members = (pair for base in type(value).__mro__ for pair in vars(base).items())
    return [each for name, each in members if name == "__dict__" or type(each) is MemberDescriptorType]


class _Notes:
    """Of what is older than the trace, it looks only into the originals with the ids in `ways`."""

    def __init__(self, ways: set[int]) -> None:
        self._ways = ways
        self.undoings: list[Callable[[], None]] = []

    def parts(self, value: Any) -> list[Any]:
        """What it holds now, which the undoings will put back."""
        heap = current().heap
        if type(value) is Tracer and value.kind is ARRAY:
            self.undoings.append(partial(_restore_array, value.storage, value.storage.node))
            return []
        if isinstance(value, tuple):
            return items_of(value)
        outer = heap.outer(value)
        if id(value) in heap.spent or (outer and id(outer.source.value) not in self._ways):
            return []
        if isinstance(value, dict):
            entries = dict(dict.items(heap.fill(value)))
            self.undoings.append(partial(_restore_entries, value, entries))
            return list(entries.values())
        if isinstance(value, CONTAINERS):
            location = heap.items_location(heap.fill_known(value))
            self.undoings.append(partial(_restore_items, location, contents := location.read()))
            log = heap.log_of(value)
            self.undoings.append(partial(log.rewind, log.mark()))
            return list(contents.known)
        fields = {each: heap.field(value, each) for each in _fields(value)} if is_restored(value) else {}
        self.undoings += [partial(heap.set_field, value, *pair) for pair in fields.items()]
        return list(fields.values())


def _restore_array(storage: Storage, node: Node) -> None:
    if storage.node is not node:
        storage.store((), node)


def _restore_entries(mapping: dict[Any, Any], entries: dict[Any, Any]) -> None:
    for key in {**entries, **dict.fromkeys(dict.keys(mapping))}:
        current().heap.set_entry(mapping, key, entries.get(key, MISSING))


def _restore_items(location: HeapLocation, contents: Contents) -> None:
    now = location.read()
    if now.table is not contents.table or list(map(id, now.known)) != list(map(id, contents.known)):
        location.replace(contents)
