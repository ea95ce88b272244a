"""Copies of a differentiated function's other arguments, which it may change."""

from __future__ import annotations

from collections import deque
from typing import Any

from samebits.introspection import trees
from samebits.tracing.core.state import current
from samebits.tracing.core.storage import Storage
from samebits.tracing.core.tracer import ARRAY, Tracer
from samebits.tracing.derivatives.restoring import is_restored
from samebits.tracing.python.models.calls import opened
from samebits.tracing.python.state.values import items_of, refill, with_items


class Copies:
    """They share what the originals share, or a store through one name would not show under another."""

    def __init__(self) -> None:
        self.objects: list[Any] = []  # those that stand for themselves
        self._made: dict[int, tuple[Any, Any]] = {}  # by the id of the original, which is kept beside it
        self._arrays: dict[Storage, list[tuple[Tracer, Tracer]]] = {}  # each view of it, and the copy

    def of(self, value: Any) -> Any:
        if known := self._made.get(id(value)):
            return known[1]
        if type(value) is Tracer and value.kind is ARRAY:
            return self._remember(value, self._array(value))
        if isinstance(value, tuple):
            return self._remember(value, with_items(value, list(map(self.of, items_of(value)))))
        if isinstance(value, list | dict | deque):
            return self._container(value)
        if not trees.is_dataclass(value):
            self.objects += [value] if is_restored(value) else []
            return value
        made = self._remember(value, object.__new__(type(value)))
        for name, field in trees.fields_of(opened(value)).items():
            object.__setattr__(made, name, self.of(field))
        return made

    def note_stores(self) -> None:
        """If a copy was written, the trace holds only for arguments that overlap as these do."""
        for original, pairs in self._arrays.items():
            copy = pairs[0][1].storage
            original.copy_was_written |= copy.was_written or copy.copy_was_written

    def _remember(self, original: Any, copy: Any) -> Any:
        self._made[id(original)] = original, copy
        return copy

    def _array(self, array: Tracer) -> Tracer:
        """A lone view is copied without the rest of its storage."""
        made = Tracer(array.node, ARRAY, array.layout)
        pairs = self._arrays.setdefault(array.storage, [])
        pairs.append((array, made))
        if len(pairs) == 2:
            first, its_copy = pairs[0]
            its_copy.storage, its_copy.path = Storage(array.storage.node, current().scope), first.path
            its_copy.is_writable = first.is_writable
        if len(pairs) > 1:
            made.storage, made.path, made.is_writable = pairs[0][1].storage, array.path, array.is_writable
        return made

    def _container(self, container: Any) -> Any:
        heap = current().heap
        items = items_of(heap.fill(container))
        made = self._remember(container, with_items(container, []))
        values = slice(1, None, 2) if isinstance(container, dict) else slice(None)
        items[values] = map(self.of, items[values])
        refill(made, items)
        if (attributes := heap.namespace(container)) is not None:  # of a subclass
            object.__setattr__(made, "__dict__", heap.born(self.of(attributes)))
        return made
