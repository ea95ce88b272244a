"""Find a plan in the disk cache, or make it and put it there.

An entry is a pickle of the launches with their IR. A view is stored as its place in a given array or in the
scratch memory, so no entry holds an element of any array.
"""

from __future__ import annotations

import io
import pickle
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np

from samebits.backends import cache
from samebits.ir.types import Type
from samebits.precedents import current
from samebits.runtime import views
from samebits.runtime.launch import Launch
from samebits.runtime.views import View
from samebits.source import Span, is_built_in
from samebits.tape.caching.keys import Borrowed, UncacheableError, is_origin, key_of
from samebits.tape.caching.requests import Request, TapePlan

# A quicker plan is not worth a file. Each shape of an operator on an `sb.Array` has one.
LEAST_SECONDS = 0.005

_BYTES = np.dtype(np.uint8)


def cached_plan(request: Request, make: Callable[[Request], TapePlan]) -> TapePlan:
    entry, borrowed = None, Borrowed()
    with suppress(UncacheableError):
        # A plan that follows a precedent is quick to make, and may never be needed again.
        entry = cache.Entry("plan", key_of(request, borrowed)) if cache.is_on() and not current() else None
    if entry and (content := entry.read()):
        return _Reader(content, request, borrowed).plan()
    start = time.thread_time()
    plan = make(request)
    if entry and time.thread_time() - start >= LEAST_SECONDS:
        with suppress(UncacheableError):
            entry.write(_Writer(request, plan, borrowed).content())
    return plan


def _arrays_of(request: Request, scratch: Sequence[View]) -> list[View]:
    return [each for each in (*request.given, *scratch) if isinstance(each, np.ndarray)]


class _Writer(pickle.Pickler):
    def __init__(self, request: Request, plan: TapePlan, borrowed: Borrowed) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._plan, self._borrowed, self._arrays = plan, borrowed, _arrays_of(request, plan.scratch)
        borrowed.add(request.device)
        self._ranges = sorted(
            (*views.byte_range(array), number) for number, array in enumerate(self._arrays) if array.size
        )
        self._kinds = {*map(type, borrowed.items), Span, np.ndarray, views.DeviceView} - {NoneType}
        self._places: dict[int, tuple[Any, ...]] = {}

    def content(self) -> bytes:
        plan = self._plan
        self.dump([block.nbytes for block in plan.scratch])
        try:
            self.dump((plan.body, plan.kernels, plan.programs))
        except (RecursionError, pickle.PicklingError, AttributeError):  # the last is for a closure
            raise UncacheableError from None
        return self._file.getvalue()

    def persistent_id(self, item: Any) -> Any:
        if type(item) not in self._kinds:
            return None
        if isinstance(item, np.ndarray):
            return self._places.get(id(item)) or self._places.setdefault(id(item), self._place_of(item))
        number = self._borrowed.find(item)
        if number is None and (is_origin(item) or (type(item) is Span and not is_built_in(item))):
            raise UncacheableError
        return number

    def reducer_override(self, item: Any) -> Any:
        if type(item) is Launch and self._borrowed.find(item.kernel) is None:
            return Launch, item[:5]  # one of samebits' own, whose IR is enough
        return NotImplemented

    def _place_of(self, view: View) -> tuple[Any, ...]:
        layout, address = (view.shape, view.strides, views.element_type(view.dtype)), views.address_of(view)
        if not view.size:
            return None, 0, *layout
        position = bisect_right(self._ranges, address, key=lambda each: each[0]) - 1
        if position < 0 or address >= self._ranges[position][1]:
            raise UncacheableError
        number = self._ranges[position][2]
        return number, address - views.address_of(self._arrays[number]), *layout


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, request: Request, borrowed: Borrowed) -> None:
        super().__init__(io.BytesIO(content))
        self._device, self._borrowed = request.device, borrowed
        borrowed.add(request.device)
        self._scratch = [views.allocate(request.device, (size,), _BYTES) for size in self.load()]
        self._arrays = _arrays_of(request, self._scratch)
        self._views: dict[tuple[Any, ...], View] = {}

    def plan(self) -> TapePlan:
        body, kernels, programs = self.load()
        return TapePlan(body, self._scratch, kernels, programs)

    def persistent_load(self, name: Any) -> Any:
        if type(name) is int:
            return self._borrowed.items[name]
        if name not in self._views:
            self._views[name] = self._view(*name)
        return self._views[name]

    def _view(self, number: int | None, offset: int, shape: Any, strides: Any, type_: Type) -> View:
        if number is None:
            return views.allocate(self._device, shape, type_.dtype)
        return views.view_in(self._arrays[number], offset, shape, strides, type_.dtype)
