"""Find devices, and decide which one a call runs on."""

from __future__ import annotations

import copyreg
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from samebits import settings
from samebits.backends.protocol import ENTERED, Accelerator, Device
from samebits.device_kinds import GPU_KINDS, KINDS, is_gpu, kind_of
from samebits.errors import DeviceError, LaunchError
from samebits.runtime.watching import are_launches_moved
from samebits.source import caller_span

DeviceLike = Device | str | None

_opened: dict[tuple[Any, ...], Device] = {}  # by name and options


def device(name: DeviceLike = None, *, workers: int | None = None, cpu_target: str | None = None) -> Device:
    """The device called "reference", "cpu", "cuda" or "vulkan", or "cuda:N" and the like; else the default.

    Pass it as `device=`, or make it the default in a `with` block. `workers` is the CPU's thread count and
    `cpu_target` its instruction set; neither changes any result.

    >>> with sb.device("reference"):
    ...     print(sb.device().name)
    reference
    """
    has_options = workers is not None or cpu_target is not None
    entered = ENTERED.get()
    if name is None and entered:
        name = entered[0]
    is_named = name is None or type(name) is str  # which spares the slow test for an abstract class
    if not is_named and isinstance(name, Device) and not has_options:
        return name
    name = settings.DEVICE.get(name)
    if not has_options:
        return _entered_as(name) or _open(name)
    if name != "cpu":
        why = f"`workers` and `cpu_target` are options of the cpu device, not of {name}"
        raise DeviceError(why, caller_span(), f'write sb.device("{name}")')
    # An option that is not given here comes from the innermost `with`, if that set it.
    _, outer_workers, outer_target = _key_of(_entered_as(name)) or (name, None, None)
    return _open(
        name,
        outer_workers if workers is None else workers,
        outer_target if cpu_target is None else cpu_target,
    )


def gpu(kind: str, ordinal: int) -> Accelerator:
    return cast(Accelerator, device(f"{kind}:{ordinal}"))


def gpus(kind: str) -> list[Accelerator]:
    """The real ones of one kind that are usable here."""
    found = []
    with suppress(DeviceError):
        for ordinal in range(KINDS[kind].device_class().count()):
            with suppress(DeviceError):  # this one is too old
                found.append(gpu(kind, ordinal))
    return [each for each in found if not each.is_emulated]


def devices() -> list[Device]:
    """The devices that are usable here, with each GPU once.

    A second API for a GPU, and a driver that runs on the CPU, are used only where they are named.

    >>> [each.name for each in sb.devices()][:2]  # any GPUs follow
    ['reference', 'cpu']
    """
    found = (
        each for kind in GPU_KINDS for each in gpus(kind) if not each.is_second_choice and _is_exact(each)
    )
    return [*(device(name) for name in KINDS if not is_gpu(name)), *found]


def _is_exact(gpu: Accelerator) -> bool:
    try:
        gpu.operations()
    except DeviceError:
        return False
    return True


def synchronize(device: DeviceLike = None) -> None:
    """Wait for the work queued on a device, or on all, and raise its first fault.

    >>> x = sb.zeros(3)
    >>> x[:] = 2  # a GPU may still be at work when this returns
    >>> sb.synchronize()  # so call this before you read a clock
    >>> x.tolist()
    [2.0, 2.0, 2.0]
    """
    for waited in list(_opened.values()) if device is None else [choose(device, {})]:
        waited.synchronize()


def choose(wanted: DeviceLike, places: Mapping[str, str]) -> Device:
    """The device of a call. `places` maps the name of each device that holds an argument to one of those."""
    if wanted is None and len(places) > 1 and are_launches_moved():
        wanted = max(places, key=is_gpu)
    if wanted is None and len(places) > 1:
        listed = " and ".join(f"`{argument}` is on {place}" for place, argument in places.items())
        fix = "move them to one device with sb.asarray(array, device=...)"
        raise LaunchError(f"the arrays are on different devices: {listed}", caller_span(), fix)
    chosen = device(next(iter(places), None) if wanted is None else wanted)
    for place, argument in places.items():
        if place != chosen.name and is_gpu(place):
            fix = f'move it with sb.asarray({argument}, device="{chosen}"), or leave out device='
            raise LaunchError(
                f"`{argument}` is on {place}, but the call runs on {chosen}", caller_span(), fix
            )
    return chosen


def _entered_as(name: str) -> Device | None:
    for entered in ENTERED.get():
        if entered.name == name:
            return entered
    return None


def _open(name: str, workers: int | None = None, cpu_target: str | None = None) -> Device:
    options = (settings.WORKERS.get(workers), settings.CPU_TARGET.get(cpu_target)) if name == "cpu" else ()
    key = (name, *options)
    # Devices start their threads and queues on first use, so one that loses this race costs nothing.
    if key not in _opened:
        copyreg.pickle(type(_opened.setdefault(key, _create(name, *options))), _pickled)
    return _opened[key]


def _key_of(device: Device | None) -> tuple[Any, ...] | None:
    return next((key for key, opened in list(_opened.items()) if opened is device), None)


def _pickled(device: Device) -> Any:
    """By its name and options, so that a copy is the device itself."""
    key = _key_of(device)
    return (_open, key) if key else device.__reduce_ex__(2)


def _create(name: str, *options: Any) -> Device:
    kind = kind_of(name)
    arguments = (int(name.partition(":")[2]),) if kind.is_gpu else options
    return cast(Device, kind.device_class()(*arguments))
