"""Copy, fill and cast views of any rank, on any device."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from samebits.backends.protocol import Accelerator, Device, Geometry, Runner
from samebits.errors import LaunchError
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.types import BOOL, F32, I64, Type
from samebits.ir.validate import validate
from samebits.runtime import staging, structured, views
from samebits.runtime.launch import HANDLER, Launch, handled_by, launch_program, prepare, submit
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.source import caller_origin, caller_span

_GROUP_THREADS = 256
_ALIGNMENT = 16  # the most that compiled code relies on


def assign(target: View, source: View, device: Device, *, is_constant: bool = False) -> None:
    """`target[...] = source` with the kernel language's casts. The source must broadcast to the target.

    `device` holds the target. The source may be anywhere, and may overlap it. A plan reads it at each run,
    unless it `is_constant`.
    """
    if target.dtype.names or source.dtype.names:
        _assign_fields(target, source, device, is_constant)
        return
    refuse_narrowing(source.dtype, target.dtype)
    if target.size == 0:
        return
    if views.accelerator_of(source) not in (None, device):
        source = to_host(source)
    if source.dtype == target.dtype:
        target, source = views.as_moved(target), views.as_moved(source)
        if HANDLER.get() is None and _moved_directly(target, source, device):
            return
    if source.size == 1 and not views.accelerator_of(source) and (is_constant or not RECORDER.get()):
        submit(_copy(_merge_axes(target)[0], source.reshape(())[()], device))
        return
    if np.may_share_memory(target, source):
        source = copy_of(source, source.dtype, device)
    is_staged = not device.on_host and views.accelerator_of(source) is None
    if HANDLER.get() or device.capabilities.interprets or is_staged:
        submit(_copy_between(target, source, device))
    else:
        runner = _runner_of_copies(device, _layout(target), _layout(source))
        runner([views.as_value(target), views.as_value(source)], caller_origin())


def _layout(view: View) -> tuple[Any, ...]:
    return views.address_of(view) % _ALIGNMENT, view.shape, view.strides, view.dtype


@functools.lru_cache(maxsize=1024)
def _runner_of_copies(device: Device, *layouts: tuple[Any, ...]) -> Runner:
    """Merging axes moves neither view's first element, so it serves all views with these layouts."""
    target, source = (
        views.view_at(_ALIGNMENT + offset, shape, strides, dtype, None)
        for offset, shape, strides, dtype in layouts
    )
    return prepare(_copy_between(target, source, device))


def _copy_between(target: View, source: View, device: Device) -> Launch:
    target, source = _merge_axes(target, np.broadcast_to(source, target.shape, subok=True))
    return _copy(target, source, device)


def _assign_fields(target: View, source: View, device: Device, is_constant: bool) -> None:
    """The bytes between the target's fields stay, since they may be another view's fields."""
    is_elsewhere = views.accelerator_of(source) is not views.accelerator_of(target)
    if (is_elsewhere and source.size > 1) or np.may_share_memory(target, source):
        source = copy_of(source, source.dtype, device)
    pairs = list(structured.paired_fields(target, source))
    for field, part in pairs:
        refuse_narrowing(part.dtype, field.dtype)
    for field, part in pairs:
        assign(field, part, device, is_constant=is_constant)


def refuse_narrowing(source: np.dtype[Any], target: np.dtype[Any]) -> None:
    if source.kind == "c" and target.kind not in "cb":
        why = f"a cast from {source} to {target} would lose the imaginary part"
        raise LaunchError(why, caller_span(), "take `.real`, `.imag` or `abs` first")


def copy_of(source: View, dtype: np.dtype[Any], device: Device) -> View:
    """A C-contiguous copy on `device`."""
    if dtype.names and dtype == source.dtype:
        return copy_of(structured.as_bytes(source), np.dtype(np.uint8), device).view(dtype)[..., 0]
    target = new_view(device, source.shape, dtype)
    assign(target, source, device)
    return target


def new_view(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> View:
    """Memory whose fields are yet to be assigned. Its padding is zeros on every device."""
    view = views.allocate(device, shape, dtype)
    if dtype.names and isinstance(device, Accelerator):
        device.zero(views.address_of(view), view.nbytes)
    return view


def to_host(view: View) -> View:
    """A view that the host can read: itself, or a copy made once the queued work is done."""
    if recorder := RECORDER.get():
        recorder.refuse_to_read(view)
    device = views.accelerator_of(view)
    if device is None:
        return view
    with handled_by(None):
        packed = view if view.flags.c_contiguous else copy_of(view, view.dtype, device)
    host = np.empty(view.shape, view.dtype)
    device.download(views.address_of(host), views.address_of(packed), host.nbytes)
    device.synchronize()
    return host


def fill_range(target: View, first: Any, second: Any, device: Device) -> None:
    """Go on from two NumPy scalars as `np.arange` does."""
    geometry = Geometry(target.shape, (_GROUP_THREADS,))
    launch_program(
        _range_program(views.element_type(target.dtype)), (target, first, second), geometry, device
    )


def _moved_directly(target: View, source: View, device: Device) -> bool:
    """Move the bits without a kernel, where NumPy or one call of the driver can."""
    if not isinstance(device, Accelerator):
        target[...] = source
        return True
    if not target.flags.c_contiguous:
        return False
    address, is_remote = views.address_of(target), views.accelerator_of(source) is not None
    if not is_remote and source.size == 1 and not any(source.tobytes()):
        device.zero(address, target.nbytes)
    elif not is_remote and source.size == target.size:
        staging.upload_into(device, target, source)
    elif source.size == target.size and source.flags.c_contiguous and not np.may_share_memory(target, source):
        device.copy(address, views.address_of(source), target.nbytes)
    else:
        return False
    return True


def _merge_axes(*alike: View) -> list[View]:
    """The same elements with the fewest axes (at least one), the first view's shortest stride last."""
    axes = sorted(range(alike[0].ndim), key=lambda axis: -abs(alike[0].strides[axis]))
    turned = [view.transpose(axes).squeeze() for view in alike]
    shape: list[int] = []
    for axis, extent in enumerate(turned[0].shape):
        if axis and all(view.strides[axis - 1] == view.strides[axis] * extent for view in turned):
            shape[-1] *= extent
        else:
            shape.append(extent)
    return [view.reshape(shape or [1], copy=False) for view in turned]


def _copy(target: View, source: Any, device: Device) -> Launch:
    threads = target.shape if target.ndim <= 3 else (math.prod(target.shape[:-2]), *target.shape[-2:])
    group_size: tuple[int, ...] = ()
    for count in reversed(threads):
        group_size = (
            min(1 << (count - 1).bit_length(), _GROUP_THREADS // math.prod(group_size)),
            *group_size,
        )
    types = views.element_type(target.dtype), views.element_type(source.dtype)
    program = _copy_program(*types, target.ndim, from_scalar=not isinstance(source, np.ndarray))
    geometry = Geometry(threads, group_size)
    return Launch(program, views.as_arguments((target, source)), geometry, device, caller_origin())


@functools.cache
def _copy_program(target_type: Type, source_type: Type, ndim: int, *, from_scalar: bool) -> Program:
    target, source = (
        Buffer.of("target", target_type, (None,) * ndim),
        Buffer.of("source", source_type, (None,) * ndim),
    )
    build = Builder()
    rank = min(ndim, 3)
    outer, *index = (build.query("global_id", axis) for axis in range(rank))
    for axis in range(ndim - rank, 0, -1):  # the launch's first axis stands for all the leading ones
        extent = build.extent(target, axis)
        index.insert(0, build.op("mod", outer, extent))
        outer = build.op("floordiv", outer, extent)
    index.insert(0, outer)
    pair = [[*index, Const(I64, part)] for part in (0, 1)]
    reads, writes = (pair if each.is_complex else [index] for each in (source, target))
    parts = [Value(source.type, "source") if from_scalar else build.load(source, at) for at in reads]
    values = [build.cast(part, target.type) for part in parts]
    if target_type is BOOL:
        values = [functools.reduce(functools.partial(build.op, "or"), values)]
    for at, value in zip(writes, [*values, Const(target.type, 0)], strict=False):
        build.store(target, at, value)
    parameters: tuple[Buffer | Value, ...] = (target, *parts) if from_scalar else (target, source)
    return _validated(Program("copy", parameters, build.finish(), rank, bounds="unchecked"))


@functools.cache
def _range_program(type_: Type) -> Program:
    target, ends = Buffer("target", type_, (None,)), (Value(type_, "first"), Value(type_, "second"))
    build = Builder()
    first, second = (build.cast(end, F32 if type_.kind == "h" else type_) for end in ends)
    position = build.query("global_id")
    offset = build.op("mul", build.cast(position, first.type), build.op("sub", second, first))
    value = build.op("add", first, offset)
    for given, end in enumerate((first, second)):
        value = build.op("select", build.op("eq", position, given), end, value)
    build.store(target, [position], build.cast(value, type_))
    return _validated(Program("arange", (target, *ends), build.finish(), bounds="unchecked"))


def _validated(program: Program) -> Program:
    validate(program)
    return program
