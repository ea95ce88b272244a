"""A launch's code as text, at each stage of the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samebits import settings
from samebits.backends.protocol import ENTERED, Geometry
from samebits.device_kinds import KINDS, kind_of
from samebits.errors import LaunchError
from samebits.ir.nodes import Program
from samebits.ir.printer import print_program
from samebits.locking import COMPILER_LOCK
from samebits.runtime import devices
from samebits.runtime.devices import DeviceLike
from samebits.runtime.launch import layouts_of
from samebits.source import caller_span

_FORMS = ("ir", *dict.fromkeys(form for kind in KINDS.values() for form in kind.forms))


def listing(
    program: Program, geometry: Geometry, arguments: Sequence[Any], form: str, device: DeviceLike
) -> str:
    """`device` need not be present. It decides whose code is shown, if several kinds have the form."""
    if form not in _FORMS:
        *others, last = (f'"{each}"' for each in _FORMS)
        raise LaunchError(f"form={form!r} is not valid", caller_span(), f"use {', '.join(others)} or {last}")
    name = settings.DEVICE.get(next(iter(ENTERED.get()), None) if device is None else device)
    if form == "ir":
        return print_program(program)
    if 0 in geometry.threads:
        raise LaunchError("a launch of no threads has no machine code", caller_span(), "give at least one")
    kind = next(kind for kind in (kind_of(name), *KINDS.values()) if form in kind.forms)
    if kind.is_gpu:
        return str(kind.device_class().source(program, geometry, layouts_of(arguments, exact=True), form))
    with COMPILER_LOCK:  # see `imported`
        from samebits.backends.cpu import CpuDevice, jobs

    cpu = device if isinstance(device, CpuDevice) else devices.device("cpu")
    assert isinstance(cpu, CpuDevice)
    return jobs.source(program, geometry, layouts_of(arguments, exact=False), form, cpu.target, cpu.workers)
