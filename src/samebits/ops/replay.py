"""Repeat a primitive's launches, without planning again, for arguments laid out like earlier ones.

Planning takes several times as long as a small call runs. It looks only at layouts and options, so the first
call keeps a log, and later ones run the same launches at other addresses.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from samebits import settings
from samebits.backends.capabilities import Execution
from samebits.backends.protocol import ENTERED, Accelerator, Device, Origin, Runner
from samebits.context import context_variable
from samebits.runtime import views
from samebits.runtime.array import Array
from samebits.runtime.distributed import first_distributed
from samebits.runtime.launch import HANDLER, Launch, prepare, submit
from samebits.runtime.scope import Scope
from samebits.runtime.views import View
from samebits.source import caller_frame

_Primitive = TypeVar("_Primitive", bound=Callable[..., Any])

FORCED_EXECUTION: ContextVar[Execution | None] = context_variable("samebits kind of kernel", default=None)
LOG: ContextVar[Log | None] = context_variable("samebits primitive's log", default=None)

_MOST_ROUTES = 1024
_BYTE = np.dtype(np.uint8)
_CACHE_LINE, _LEAST_ALIGNED = 64, 1 << 14
_FRESH_PAGES = 1 << 25  # from this size on, `calloc` takes pages that are zero already
_OPTIONS = frozenset({type(None), bool, int, str, type})
_OPTION_CLASSES = np.dtype, np.integer, Device


class Log:
    """What a call did. It is of no use unless `device` is set, and the call clears that if it reads data."""

    def __init__(self) -> None:
        self.device: Device | None = None
        self.given: Sequence[View | None] = ()
        self.allocated: list[View] = []
        self.launches: list[Launch] = []
        self.results: list[tuple[View, object]] = []  # each with what the user got for it

    def submit(self, launch: Launch) -> None:
        self.launches.append(launch)
        submit(launch)


class _Step(NamedTuple):
    runner: Runner
    values: list[Any]  # with gaps for the arrays
    arrays: list[tuple[int, int, int]]  # each gap's position, the number of its memory, and its offset there


class _Route:
    """Memories are numbered: the arguments, then the new results, then scratch."""

    def __init__(self, log: Log, given: list[View], out: object, is_tuple: bool) -> None:
        """Raises `LookupError` if the call cannot be repeated."""
        # An array that was not given to the `Call` is an option, whose value was read.
        if log.device is None or not set(map(id, given)) <= set(map(id, log.given)):
            raise LookupError
        self._device, self._is_tuple = log.device, is_tuple
        results = [(view, type(got) is Array) for view, got in log.results if got is not out]
        scratch = [view for view in log.allocated if all(view is not result for result, _ in results)]
        if len(scratch) + len(results) != len(log.allocated) or (out is not None and results):
            raise LookupError
        self._results = [(view.shape, view.dtype, is_array) for view, is_array in results]
        self._scratch = [max(view.nbytes, 1) for view in scratch]
        memories = [*given, *(view for view, _ in results), *scratch]
        self._steps = [self._step(launch, memories) for launch in log.launches]

    @staticmethod
    def _step(launch: Launch, memories: list[View]) -> _Step:
        step = _Step(prepare(launch), list(launch.arguments), [])
        for position, view in enumerate(launch.arguments):
            if isinstance(view, np.ndarray):
                step.values[position] = None
                step.arrays.append((position, *_find(view, memories)))
        return step

    def run(self, starts: list[Any], out: object, origin: Origin) -> Any:
        """A runner knows the layouts, so it needs only an address, or a host array that begins there."""
        device = self._device
        results, held = [], []
        for shape, dtype, is_array in self._results:
            view: Any = unwritten(device, shape, dtype)
            address = None if device.on_host else view.memory.address
            starts.append(address or view)
            results.append(Array(view, device.name, address) if is_array else view)
        for size in self._scratch:
            if device.on_host:
                starts.append(unwritten(device, (size,), _BYTE))
            else:
                held.append(cast(Accelerator, device).allocate(size))
                starts.append(held[-1].address)
        for runner, values, gaps in self._steps:
            values = values.copy()
            for position, memory, offset in gaps:
                values[position] = _moved(starts[memory], offset) if offset else starts[memory]
            runner(values, origin)
        if out is not None:
            return out
        if self._is_tuple:
            return tuple(results)
        return results[0] if type(results[0]) is Array or results[0].ndim else results[0][()]


def unwritten(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> View:
    """As `views.allocate`, but it spares the host zeroing what launches are about to fill."""
    size = math.prod(shape) * dtype.itemsize
    if not device.on_host or not 0 < size < _FRESH_PAGES:
        return views.allocate(device, shape, dtype)
    if size < _LEAST_ALIGNED:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, _BYTE)
    return np.ndarray(shape, dtype, memory, -views.address_of(memory) % _CACHE_LINE)


def _find(view: View, memories: list[View]) -> tuple[int, int]:
    if view.size == 0:
        return 0, 0
    address = views.address_of(view)
    for number, memory in enumerate(memories):
        if memory.size and type(memory) is type(view) and address in range(*views.byte_range(memory)):
            return number, address - views.address_of(memory)
    raise LookupError


def _moved(start: int | View, offset: int) -> int | View:
    if isinstance(start, int):
        return start + offset
    return views.view_at(views.address_of(start) + offset, (), None, start.dtype, start)


def _describe(arguments: Iterable[Any], key: list[Any], arrays: list[Any]) -> bool:
    """Add all that planning can see of the arguments to `key`. Gives up on anything unusual."""
    for value in arguments:
        kind = type(value)
        if kind is np.ndarray:
            key += value.dtype, value.shape, value.strides, value.flags.num
            arrays.append(value)
        elif kind is Array:
            key.append(value._key)
            arrays.append(value)
        elif kind in _OPTIONS or isinstance(value, _OPTION_CLASSES):
            key += kind, value
        elif kind is tuple and all(type(item) in (int, float) for item in value):
            key += kind, repr(value)
        else:
            return False
    return True


def _views(arrays: Sequence[Any]) -> list[View]:
    return [each._view if type(each) is Array else each for each in arrays]


def _overlaps_others(view: View, given: list[View]) -> bool:
    return sum(np.may_share_memory(view, other) for other in given) > 1


def replayed(primitive: _Primitive) -> _Primitive:
    """For a primitive that does all its work through one `Call`, and returns what `Call.finish` gave."""
    routes: dict[tuple[Any, ...], _Route | None] = {}
    positional = primitive.__code__.co_varnames[: primitive.__code__.co_argcount]
    out_at = positional.index("out") if "out" in positional else sys.maxsize
    user_code: list[object] = [None]  # the last caller's, which spares the search for it
    device, workers, target = settings.DEVICE.peek, settings.WORKERS.peek, settings.CPU_TARGET.peek

    @functools.wraps(primitive)
    def call(*args: Any, **keywords: Any) -> Any:
        parts = [ENTERED.get(), device(), workers(), target(), FORCED_EXECUTION.get(), tuple(keywords)]
        arrays: list[Any] = []
        if HANDLER.get() or not _describe((*args, *keywords.values()), parts, arrays) or not arrays:
            if (distributed := first_distributed((*args, *keywords.values()))) is not None:
                return distributed._primitive(primitive, args, keywords)
            return primitive(*args, **keywords)
        key, out = tuple(parts), args[out_at] if out_at < len(args) else keywords.get("out")
        if route := routes.get(key):
            if out is None or not _overlaps_others(_views([out])[0], _views(arrays)):
                frame = sys._getframe(1)
                if frame.f_code is not user_code[0]:
                    frame = caller_frame()
                    user_code[0] = frame.f_code
                starts = [each._value if type(each) is Array else each for each in arrays]
                return route.run(starts, out, (frame.f_code, frame.f_lasti))
        given = _views(arrays)
        if key in routes or any(_overlaps_others(view, given) for view in given):
            return primitive(*args, **keywords)

        log = Log()
        with Scope(None, lambda: {LOG: log}):
            result = primitive(*args, **keywords)
        if len(routes) >= _MOST_ROUTES:
            routes.clear()
        try:
            routes[key] = _Route(log, given, out, type(result) is tuple)
        except LookupError:
            routes[key] = None
        return result

    return cast(_Primitive, call)
