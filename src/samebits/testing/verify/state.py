"""What a function reaches other than by its arguments, kept so that every run starts alike.

It is put back in place, not copied, because closures, plans and other objects refer to it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.types import type_of_dtype
from samebits.runtime import copying, launch, structured, views
from samebits.runtime.views import View
from samebits.testing.verify.contents import contents, leaves
from samebits.testing.verify.holders import Held
from samebits.testing.verify.objects import SHARED
from samebits.testing.verify.reach import Reachable
from samebits.tracing.function import Jit


class Changes(NamedTuple):
    """What a run left, by path."""

    values: dict[str, Any]
    added: dict[str, Any]  # arrays that it added to captured containers, as only some runs may


class State:
    """A method's `self` and a partial's arguments are the function's own, and are always put back.

    What it captures is put back only if a run changed or replaced a captured array. A function that does
    neither merely reads what it captures, or keeps a log or a count of its calls there.
    """

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self._owned = dict(_owned_by(function))
        reach = self._reach = Reachable(self._owned, {"": function, **arguments})
        self._own_arrays = _saved(reach.own_arrays)
        self._arrays = _saved(reach.arrays | reach.plan_arrays)
        self._windows = list(map(_Saved, reach.windows))
        self._before: list[Held] = [holder.saved for holder in reach.holders]  # as the run found them
        self._uncopied = {id(value): value for value in reach.own_opaque if not self._can_copy(value)}

    @property
    def arrays(self) -> list[View]:
        return [saved.view for saved in (*self._own_arrays.values(), *self._arrays.values())]

    @property
    def excuse(self) -> str | None:
        """Why two runs may differ though the program is sound."""
        for each in self._uncopied.values():
            if isinstance(each, Iterator):
                return f"`self` holds a `{type(each).__name__}`, which cannot be put back between runs"
        return None

    def _can_copy(self, value: object) -> bool:
        try:
            copy.deepcopy(value, dict(self._reach.followed))
        except Exception:  # a lock, a file, a pool
            return False
        return True

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """For one run. Libraries' objects in `self`, such as random generators, give way to copies."""
        reach = self._reach
        self._before = [holder.read() for holder in reach.holders]
        try:
            if len(reach.own_opaque) > len(self._uncopied):
                memo = reach.followed | self._uncopied
                for holder in reach.own_holders:
                    if holder.is_searched:
                        holder.put({key: copy.deepcopy(value, memo) for key, value in holder.saved.items()})
            yield
        finally:
            self._restore()

    def _restore(self) -> None:
        has_changed = any(saved.has_changed() for saved in self._arrays.values()) or bool(self._stored()[0])
        for saved in (*self._own_arrays.values(), *self._arrays.values(), *self._windows):
            saved.restore()
        for holder in self._reach.own_holders:
            holder.put(holder.saved)
        if has_changed or self._windows:  # ranks cannot each decide by their own rows
            for holder, before in zip(self._reach.holders, self._before, strict=True):
                holder.put(before)

    def changes(self) -> Changes:
        replaced, added = self._stored()
        values = contents(self._owned, self._uncopied)
        for path, saved in self._arrays.items():
            values |= saved.contents(path)
        return Changes(values | contents(replaced, arrays_only=True), contents(added, arrays_only=True))

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values with arrays that the run has put in captured places: in place of others, and besides."""
        replaced: dict[str, Any] = {}
        added: dict[str, Any] = {}
        for holder, before in zip(self._reach.holders, self._before, strict=True):
            now = holder.read()
            if holder.is_searched and not holder.is_same(now, before):
                for path, (key, value) in zip(holder.paths(now), now.items(), strict=True):
                    if (key not in before or before[key] is not value) and _has_arrays(value):
                        is_added = holder.can_grow and key not in holder.saved
                        (added if is_added else replaced)[path] = value
        return replaced, added


def _has_arrays(value: object) -> bool:
    return any(True for _ in leaves({"": value}, arrays_only=True))


def _owned_by(function: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(function, partial):
        yield from _owned_by(function.func)
        yield from ((f"partial.args[{at}]", value) for at, value in enumerate(function.args))
        yield from ((f"partial.keywords[{name!r}]", value) for name, value in function.keywords.items())
    elif isinstance(function, Jit):
        yield from _owned_by(function.__wrapped__)  # type: ignore[attr-defined]
    else:
        owner = function.__self__ if isinstance(function, MethodType | BuiltinMethodType) else function
        if not isinstance(owner, SHARED):
            yield "self", owner


def _saved(arrays: Mapping[str, View]) -> dict[str, _Saved]:
    return {path: _Saved(view) for path, view in arrays.items() if views.is_writable(view)}


class _Saved:
    """An array on any device, and what it held at first."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._first = np.array(copying.to_host(view))

    def has_changed(self) -> bool:
        now = copying.to_host(self.view)
        if type_of_dtype(now.dtype):
            return not np.array_equal(views.as_bits(now), views.as_bits(self._first))
        fields = zip(*map(structured.leaves_of, (now, self._first)), strict=True)  # padding is not copied
        return any(field.tobytes() != first.tobytes() for field, first in fields)

    def contents(self, path: str) -> dict[str, Any]:
        """Runs that leave it alone share one copy."""
        if type_of_dtype(self._first.dtype) and not self.has_changed():
            return {path: self._first}
        return contents({path: self.view}, arrays_only=True)

    def restore(self) -> None:
        if not self.has_changed():
            return
        if device := views.accelerator_of(self.view):
            with launch.handled_by(None):
                copying.assign(self.view, self._first, device)
        else:
            self.view[...] = self._first
