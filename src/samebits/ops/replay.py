"""Repeat a primitive's launches, without planning again, for arguments laid out like earlier ones.

Planning takes several times as long as a small call runs. It looks only at layouts and options, so the first
call's launches are captured, and every call replays them on its own arrays.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from samebits.backends.capabilities import Execution
from samebits.backends.protocol import Accelerator, Device, Origin
from samebits.backends.script import ReplayVariable, steps_of
from samebits.context import context_variable
from samebits.runtime import views
from samebits.runtime.array import Array
from samebits.runtime.dispatch import guests, summaries
from samebits.runtime.dispatch.cache import CallCache
from samebits.runtime.dispatch.summaries import Role, option_role, views_of
from samebits.runtime.distributed import first_distributed
from samebits.runtime.launch import HANDLER, Launch
from samebits.runtime.replay.capture import Capture, Unrepeatable, memory_outside
from samebits.runtime.replay.relocation import Calls, Relocation
from samebits.runtime.replay.stepping import direct_replay
from samebits.runtime.views import View
from samebits.source import caller_frame

_Primitive = TypeVar("_Primitive", bound=Callable[..., Any])

FORCED_EXECUTION: ContextVar[Execution | None] = context_variable("samebits kind of kernel", default=None)

_BYTE = np.dtype(np.uint8)
_CACHE_LINE, _LEAST_ALIGNED = 64, 1 << 14
_FRESH_PAGES = 1 << 25  # from this size on, `calloc` takes pages that are zero already
_ARRAYS = {np.ndarray: summaries.HOST_ARRAY, Array: summaries.ARRAY}


def _role(kind: type, depth: int) -> Role | None:
    """A list, or a float that is not in a tuple such as `range=(0, 0.5)`, is data that becomes an array."""
    if kind is float or kind is list:
        return summaries.CONSTANT if kind is float and depth else None
    return _ARRAYS.get(kind) or summaries.guest_role(kind) or option_role(kind, depth)


class _WarmPrimitive:
    """Its launches are given the arguments' arrays, then new results, then new scratch memory."""

    def __init__(self, launches: Sequence[Launch], leaves: Sequence[Any], returned: Any, out: object) -> None:
        """`returned` is what the captured call gave. Raises `Unrepeatable` if replays would not do."""
        self._is_tuple = type(returned) is tuple
        self._gives_numpy = all(type(leaf) is np.ndarray for leaf in leaves)
        made = [] if returned is out else returned if self._is_tuple else [returned]
        given, results = views_of(leaves), views_of(made)
        if not launches and not made:
            raise Unrepeatable
        self._device = device = launches[0].device if launches else made[0].device
        if device.capabilities.interprets or not (device.on_host or all(map(views.accelerator_of, given))):
            raise Unrepeatable
        others = memory_outside([*given, *results], launches)
        # New memory is aligned to 16 bytes, and each view must keep its alignment.
        scratch = [
            views.view_at(low - low % 16, (high - low + low % 16,), None, _BYTE, None)
            for low, high, _ in others
        ]
        self._relocation = Relocation(device, [Calls([launches], [[]])], [*given, *results, *scratch])
        steps = list(steps_of(self._relocation.nodes))
        used = {value.number for step in steps for value in step.values if isinstance(value, ReplayVariable)}
        if any(view.size and number not in used for number, view in enumerate(given)):
            raise Unrepeatable  # An array that no launch uses is an option, whose value was read.
        if not all(each.is_written for each in others):
            raise Unrepeatable  # The host filled some memory, perhaps from an argument's contents.
        self._replay = direct_replay(device, steps, blames_caller=True)
        self._farewell = guests.farewell(device, leaves)
        self._results = [allocator(device, view.shape, view.dtype) for view in results]
        self._scratch = [
            functools.partial(device.allocate, view.size)
            if isinstance(device, Accelerator)
            else allocator(device, view.shape, _BYTE)
            for view in scratch
        ]

    def run(self, values: list[Any], out: object, origin: Origin) -> Any:
        results: list[Any] = list(map(operator.call, self._results))
        scratch: list[Any] = list(map(operator.call, self._scratch)) if self._scratch else []
        if self._device.on_host:
            self._replay(values + results + scratch, 1, 0, origin)
        else:
            blocks = [view.memory for view in results] + scratch
            self._replay(values + [block.address for block in blocks], 1, 0, origin)
        if self._farewell:
            self._farewell()
        if not results:
            return out
        if self._is_tuple:
            return tuple(map(self._presented, results))
        return self._presented(results[0])

    def _presented(self, view: View) -> Any:
        if self._gives_numpy:
            return view if view.ndim else view[()]
        return Array(view, self._device.name)


def allocator(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], View]:
    """It acts as `views.allocate`, but spares the host zeroing what launches are about to fill."""
    size = math.prod(shape) * dtype.itemsize
    if not device.on_host or not 0 < size < _FRESH_PAGES:
        return functools.partial(views.allocate, device, shape, dtype)
    if size < _LEAST_ALIGNED:
        return functools.partial(np.empty, shape, dtype)

    def aligned() -> View:
        memory = np.empty(size + _CACHE_LINE, _BYTE)
        return np.ndarray(shape, dtype, memory, -views.address_of(memory) % _CACHE_LINE)

    return aligned


def _overlaps_others(array: Any, leaves: Sequence[Any]) -> bool:
    """Whether one of the leaves may share memory with any besides itself."""
    (view, *others), sharers = views_of((array, *leaves)), 0
    for leaf, other in zip(leaves, others, strict=True):
        sharers += leaf is array or np.may_share_memory(view, other)
    return sharers > 1


def _captured(call: Callable[[], Any], leaves: Sequence[Any], out: object) -> _WarmPrimitive | None:
    """None if each call of this kind must be planned."""
    capture = Capture()
    try:
        returned = capture.call(call)
        return _WarmPrimitive(capture.launches, leaves, returned, out)
    except Unrepeatable:
        return None


def replayed(primitive: _Primitive) -> _Primitive:
    """For a primitive that does all its work through one `Call`, and returns what `Call.finish` gave."""
    cache: CallCache[_WarmPrimitive | None] = CallCache(_role)
    positional = primitive.__code__.co_varnames[: primitive.__code__.co_argcount]
    out_at = positional.index("out") if "out" in positional else sys.maxsize
    user_code: list[object] = [None]  # the last caller's, which spares the search for it

    @functools.wraps(primitive)
    def call(*args: Any, **keywords: Any) -> Any:
        arguments = (*args, *keywords.values()) if keywords else args
        options = (FORCED_EXECUTION.get(), *keywords) if keywords else (FORCED_EXECUTION.get(),)
        key, values, leaves, _ = cache.summarize(arguments, options)
        if not leaves or HANDLER.get():
            if (distributed := first_distributed(arguments)) is not None:
                return distributed._primitive(primitive, args, keywords)
            return primitive(*args, **keywords)
        out, warm = args[out_at] if out_at < len(args) else keywords.get("out"), cache.get(key)
        if warm is None and key not in cache and guests.can_be_warm(leaves):
            if not any(_overlaps_others(leaf, leaves) for leaf in leaves):
                warm = cache.put(key, _captured(lambda: primitive(*args, **keywords), leaves, out))
        if warm is None or (out is not None and _overlaps_others(out, leaves)):
            return primitive(*args, **keywords)
        frame = sys._getframe(1)
        if frame.f_code is not user_code[0]:
            frame = caller_frame()
            user_code[0] = frame.f_code
        return warm.run(values, out, (frame.f_code, frame.f_lasti))

    return cast(_Primitive, call)
