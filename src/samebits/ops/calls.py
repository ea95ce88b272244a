"""What every call of a primitive needs: a device, its inputs there, checked options, and a result."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.capabilities import TYPICAL, Execution
from samebits.context import ContextScope, setting
from samebits.ops.options import OptionChecks
from samebits.ops.replay import FORCED_EXECUTION, allocator
from samebits.runtime import copying, devices, views
from samebits.runtime.array import Array, is_array, operand_view_of, place_of
from samebits.runtime.devices import DeviceLike
from samebits.runtime.geometry import Size
from samebits.runtime.kernel import Kernel
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import DeviceView, View


def kernels_for(execution: Execution) -> ContextScope[None]:
    """Run the kernels that were written for one kind of device, whatever the device. No result changes."""
    return setting({FORCED_EXECUTION: execution})


class FusedArray(NamedTuple):
    """An array that is not in memory: a reader computes its elements, or a writer consumes them.

    A kernel calls `function(operands, index, parts)`, where the index leaves out the axes of extent 1. A
    reader gives the element, as a pair if it is complex. A writer must be called once for each element. It
    takes any number of indices, each followed by its parts, and makes all their loads before any store.
    """

    function: object
    operands: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    steps: tuple[int, ...]  # along each axis of the index, in the memory that the function mostly uses


class Call(OptionChecks):
    """One call of a primitive. It works on views, whose elements only launches and `copy` may touch.

    `inputs` holds a view on the call's device for each keyword, in order, and None for None.
    `execution` says which kind of kernel to launch, and `capabilities` what to size the launches for.
    """

    __slots__ = (
        "_gives_numpy",
        "_must_wait",
        "_out",
        "_reused",
        "_target",
        "capabilities",
        "device",
        "execution",
        "inputs",
    )

    def __init__(self, name: str, device: DeviceLike, out: Any = None, /, **inputs: Any) -> None:
        self.name = name
        self._out = out
        self._gives_numpy = not RECORDER.get()
        self._must_wait = False
        self._reused: dict[str, View] = {}
        places: dict[str, str] = {}
        found = [None if value is None else self._view(key, value, places) for key, value in inputs.items()]
        if found and found[0] is None:
            raise self.error(f"`{next(iter(inputs))}` is None", "pass an array")
        if out is not None and not is_array(out):
            raise self.error(f"`out` is a `{type(out).__name__}`", "pass an array, or leave out= away")
        self._target = None if out is None else self._view("out", out, places)
        self.device = devices.choose(device, places)
        own = self.device.capabilities
        self.execution = FORCED_EXECUTION.get() or own.execution
        self.capabilities = own if self.execution is own.execution else TYPICAL[self.execution]
        self.inputs: list[Any] = found
        if not all(view is None or self._holds(view) for view in (*found, self._target)):
            self.inputs = [
                view if view is None or self._holds(view) else self.copy_of(view) for view in found
            ]

    def _view(self, name: str, value: Any, places: dict[str, str]) -> View:
        if type(value) is np.ndarray:
            views.element_type(value.dtype, f"`{name}`")
            return value
        view = operand_view_of(value, f"`{name}`")
        if is_array(value) and not isinstance(value, np.ndarray):
            self._gives_numpy = False
            if place := place_of(value, view):
                places.setdefault(place, name)
                self._must_wait |= not isinstance(value, Array)
        return view

    def _holds(self, view: View) -> bool:
        return self.device.on_host or isinstance(view, DeviceView)

    def require_indices(self, name: str, view: View | None) -> None:
        if view is None or view.ndim != 1 or (view.dtype.kind not in "iu" and view.size):
            found = "None" if view is None else f"{view.dtype} of shape {view.shape}"
            raise self.error(f"`{name}` is {found}", "pass a 1-D array of integers")

    # Work on the device

    def scratch(self, shape: int | tuple[int, ...], dtype: Any) -> View:
        """C-contiguous memory. Write it before reading it: a replayed call finds its old contents."""
        shape, dtype = shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype)
        if RECORDER.get() or self.device.capabilities.interprets:
            return views.allocate(self.device, shape, dtype)
        return allocator(self.device, shape, dtype)()

    def reused_scratch(self, purpose: str, shape: tuple[int, ...], dtype: Any) -> View:
        """As `scratch`, but the call's next request with this purpose and dtype may get the same memory."""
        key, size = f"{purpose} {np.dtype(dtype)}", prod(shape)
        held = self._reused.get(key)
        if held is None or held.size < size:
            held = self._reused[key] = self.scratch(size if held is None else max(size, 2 * held.size), dtype)
        return held[:size].reshape(shape)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> View:
        view = self.scratch(shape, dtype)
        self.fill(view, 0)
        return view

    def fill(self, target: View, value: Any) -> None:
        copying.assign(target, np.asarray(value, target.dtype), self.device, is_constant=True)

    def copy(self, target: View, source: View) -> None:
        """Broadcast and cast `source` into `target`."""
        copying.assign(target, source, self.device)

    def copy_of(self, source: View, dtype: Any = None) -> View:
        """A C-contiguous copy."""
        target = self.scratch(source.shape, source.dtype if dtype is None else dtype)
        self.copy(target, source)
        return target

    def reshaped(self, view: View, shape: tuple[int, ...]) -> View:
        """The same elements in C order: a view where the strides allow one, else a copy."""
        try:
            return view.reshape(shape, copy=False)
        except ValueError:
            return self.copy_of(view).reshape(shape)

    def launch(
        self,
        kernel: Kernel,
        *args: Any,
        threads: Size | None = None,
        groups: Size | None = None,
        group_size: Size | None = None,
    ) -> None:
        kernel.launch(*args, threads=threads, groups=groups, group_size=group_size, device=self.device)

    def repeat(self, primitive: Callable[..., Any], view: View, *options: Any) -> Any:
        """The results of a `replayed` primitive, as views. It is for a call that cannot be replayed whole."""
        results = primitive(Array(view, self.device.name), *options, device=self.device)
        return tuple(each._view for each in results) if type(results) is tuple else results._view

    def read(self, view: View) -> View:
        """The contents, on the host. This waits, so it is only for a size that depends on the data."""
        return copying.to_host(view)

    # Results

    def result(
        self, shape: tuple[int, ...], dtype: Any, *, strided: bool = False, keep: bool = False
    ) -> View:
        """Where to write the result: `out` if that is safe, else new memory that `finish` copies to it.

        It overlaps no input, and is C-contiguous unless `strided`. With `keep`, it has the values of `out`.
        """
        target = self._target
        if target is None:
            return self.scratch(shape, dtype)
        if target.shape != shape or target.dtype != dtype:
            wanted = f"{np.dtype(dtype)} of shape {shape}"
            why = f"`out` is {target.dtype} of shape {target.shape}, but the result is {wanted}"
            raise self.error(why, "pass an array with the result's dtype and shape, or leave out= away")
        if not views.is_writable(target) or views.is_broadcast(target):
            raise self.error("`out` is read-only", "pass an array that can be written")
        if (
            self._holds(target)
            and (target.flags.c_contiguous or strided)
            and target.flags.aligned
            and not any(view is not None and np.may_share_memory(target, view) for view in self.inputs)
        ):
            return target
        return self.copy_of(target) if keep else self.scratch(shape, dtype)

    def finish(self, result: View) -> Any:
        """What the user gets for a view from `result` or `scratch`. Call it once for each result."""
        target = self._target
        if target is not None:
            if not self._holds(target) and not RECORDER.get():
                copying.assign(target, self.read(result), devices.device("cpu"))
            elif result is not target:
                self.copy(target, result)
        if self._must_wait:
            self.device.synchronize()  # DLPack does not say on which stream the inputs' library will go on
        if target is not None:
            return self._out
        if not self._gives_numpy:
            return Array(result, self.device.name)
        host = copying.to_host(result)
        return host if host.ndim else host[()]
