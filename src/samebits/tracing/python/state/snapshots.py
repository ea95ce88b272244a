"""Guards on a large table of plain data are skipped while it holds the very objects that last passed them.

v2 = v1["k0"]                           if (kept := snapshot.kept)[0](v1): v7, = kept[1]
if v2 is not 0.5 and ...        =>      else:
v3 = v1["k1"]                               v2 = v1["k0"]; ...
...                                         snapshot.keep(v1, ..., (v7,))
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from samebits.introspection import trees
from samebits.introspection.guards import Guards, Source
from samebits.introspection.keys import constant_key
from samebits.introspection.writer import listed
from samebits.locking import COMPILER_LOCK
from samebits.tracing.python.state.values import is_plain, items_of

_LEAST_LINES = 24
_ITEMS_FOR_A_LINE = 12  # that native code compares in the time of one guard
_MOST_ITEMS = 1 << 17
_VARIABLE = re.compile(r"\bv\d+\b")
_KINDS = dict, list, tuple


def _contents_of(root: Any) -> list[tuple[Any, list[Any]]] | None:
    """Each container in it, with its items. None unless the rest is plain, and so holds no array alive."""
    contents, count = [], 0

    def inner(container: Any) -> list[Any]:
        nonlocal count
        if (count := count + len(container)) > _MOST_ITEMS:
            raise OverflowError
        contents.append((container, items := items_of(container)))
        if not all(type(item) in _KINDS or is_plain(item) for item in items):
            raise TypeError
        return [item for item in items if type(item) in _KINDS]

    try:
        trees.reachable(root, inner)
    except (OverflowError, TypeError):
        return None
    return contents


class _Snapshot:
    def __init__(self) -> None:
        # The test, the variables that later guards use, and the objects that the test knows.
        self.kept: tuple[Callable[[Any], bool], tuple[Any, ...], object] = (lambda root: False), (), None
        self._misses = 0

    def take(self, root: Any) -> Any:
        """Before the guards run, so that a change by another thread cannot slip in between."""
        self._misses += 1
        is_due = self._misses.bit_count() == 1 or self._misses % 1024 == 0  # it may change at every call
        return is_due and _contents_of(root)

    def keep(self, root: Any, contents: Any, variables: tuple[Any, ...]) -> None:
        with COMPILER_LOCK:  # see `imported`
            from samebits.backends.cpu.contents import test_of_contents

        test = test_of_contents(root, (each for each in contents if type(each[0]) is not tuple))
        if test(root):
            self.kept = test, variables, contents


@dataclass
class _Table:
    root: Source
    items: int
    position: int  # among the other guards' lines
    lines: list[str] = field(default_factory=list)
    weight: int = 0  # of the lines that go through whole containers


class SnapshotGuards(Guards):
    def __init__(self) -> None:
        super().__init__()
        self._tables: list[_Table] = []
        self._table_of: dict[str, _Table] = {}  # by the expression of its root, or of any part

    def note_container(self, source: Source) -> None:
        # Without the GIL, another thread could resize a dict while native code goes through it.
        is_safe = getattr(sys, "_is_gil_enabled", lambda: True)()
        if is_safe and type(source.value) in _KINDS and source.expression not in self._table_of:
            if contents := _contents_of(source.value):
                table = _Table(source, sum(len(items) + 2 for _, items in contents), len(self._writer.lines))
                self._tables.append(table)
                self._table_of[source.expression] = table

    @contextmanager
    def _about(self, source: Source, *others: Source, weight: int = 0) -> Iterator[None]:
        """The lines that are written inside depend on nothing but these values."""
        table, writer = self._table_of.get(source.expression), self._writer
        if table is None or any(not self.is_constant(each) for each in others):
            yield
            return
        outer, writer.lines = writer.lines, table.lines
        table.weight += weight
        try:
            yield
        finally:
            writer.lines = outer

    def _part(self, whole: Source, part: Source) -> Source:
        if whole.expression in self._table_of and not self.is_constant(part):
            self._table_of[part.expression] = self._table_of[whole.expression]
        return part

    def entry(self, mapping: Source, key: Any) -> Source:
        with self._about(mapping):
            return self._part(mapping, super().entry(mapping, key))

    def item(self, sequence: Source, position: int) -> Source:
        with self._about(sequence):
            return self._part(sequence, super().item(sequence, position))

    def items(self, container: Source) -> Source:
        with self._about(container, weight=len(container.value) // 2):
            return self._part(container, self.read(items_of, container))

    def require_same(self, one: Source, other: Source) -> None:
        is_inner = self._table_of.get(one.expression) is self._table_of.get(other.expression)
        with self._about(one, *(() if is_inner else (other,))):
            super().require_same(one, other)

    def require_equal(self, source: Source, key: Callable[[Any], Any] = constant_key) -> None:
        with self._about(source):
            super().require_equal(source, key)

    def require_type(self, source: Source) -> None:
        with self._about(source):
            super().require_type(source)

    def require_length(self, sequence: Source) -> None:
        with self._about(sequence):
            super().require_length(sequence)

    def require_items(self, sequence: Source) -> None:
        with self._about(sequence, weight=len(sequence.value) // 2):
            super().require_items(sequence)

    @property
    def is_empty(self) -> bool:
        return super().is_empty and not any(table.lines for table in self._tables)

    def function(self, parameters: str = "", result: str = "True") -> Callable[..., Any]:
        lines = self._writer.lines
        used = set(_VARIABLE.findall("\n".join([*lines, result])))
        while self._tables:
            table = self._tables.pop()
            lines[table.position : table.position] = self._spelled(table, used)
        return super().function(parameters, result)

    def _spelled(self, table: _Table, used: set[str]) -> list[str]:
        weight, root = len(table.lines) + table.weight, table.root.expression
        if weight < _LEAST_LINES or weight * _ITEMS_FOR_A_LINE < table.items:
            return table.lines
        snapshot = self._writer.constant(_Snapshot())
        needed = f"({listed(sorted(each for each in used - {root} if self._table_of.get(each) is table))})"
        return [
            f"if (kept := {snapshot}.kept)[0]({root}): {needed} = kept[1]",
            "else:",
            f"    contents = {snapshot}.take({root})",
            *(f"    {line}" for line in table.lines),
            f"    if contents: {snapshot}.keep({root}, contents, {needed})",
        ]
