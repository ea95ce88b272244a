"""Compile a program into a CPU task: a function that runs a range of threads, or of groups."""

from __future__ import annotations

import struct
from typing import NamedTuple

from samebits.backends.cache import cached
from samebits.backends.cpu.loader import Library
from samebits.backends.cpu.machine import SIGNATURE, CpuMachine, DriverMachine
from samebits.backends.cpu.pool import the_pool
from samebits.backends.cpu.targets import Cpu
from samebits.backends.llvm.code import METADATA, Code
from samebits.backends.llvm.emitter import emit_body
from samebits.backends.llvm.toolchain import translate
from samebits.ir.nodes import Body, Program
from samebits.passes.core.facts import Facts
from samebits.passes.core.stages import WorkSize
from samebits.passes.kernel_traits import traits_of


class CompiledTask(NamedTuple):
    """`address` is that of the task, or of the driver if the launch has stages."""

    library: Library  # keeps the code loaded
    address: int
    arena_bytes: int
    work: WorkSize


_HEADER = struct.Struct("<4q")


def compile_task(program: Program, facts: Facts, cpu: Cpu) -> CompiledTask:
    traits = traits_of(program)
    task: CompiledTask | None = traits.variants.get((facts, cpu))
    if task is None:

        def build() -> bytes:
            module, arena_bytes, work = _module(program, facts, cpu)
            return _HEADER.pack(arena_bytes, *work) + translate(module, cpu.target, "object")

        entry = cached("object", [traits.digest, repr(facts), repr(cpu)], build)
        library = Library(entry[_HEADER.size :], ["task"], {"must_stop": the_pool().must_stop})
        arena_bytes, *work = _HEADER.unpack_from(entry)
        task = CompiledTask(library, library["task"], arena_bytes, WorkSize(*work))
        traits.variants[facts, cpu] = task
    return task


def source(program: Program, facts: Facts, cpu: Cpu, form: str) -> str:
    """The optimised "llvm" or the "asm" of a task."""
    module, *_ = _module(program, facts, cpu)
    return translate(module, cpu.target, form).decode()


def _module(program: Program, facts: Facts, cpu: Cpu) -> tuple[str, int, WorkSize]:
    from samebits.passes.pipeline import lower_for_cpu  # which a launch from the disk cache never needs

    schedule, driver, tasks = lower_for_cpu(program, facts, cpu.vector_bytes, widens_f16=cpu.widens_f16)
    functions: list[tuple[CpuMachine, Body]] = []
    if driver:
        functions.append((DriverMachine(Code("task"), cpu, program, facts, schedule.stages), driver))
    for number, (body, lanes) in enumerate(tasks):
        code = Code(f"task{number}" if driver else "task")
        functions.append((CpuMachine(code, lanes, cpu, program, facts), body))

    parts: dict[str, str] = {}
    for machine, body in functions:
        emit_body(machine, body)
        code = machine.code
        linkage = "" if code.symbol == "task" else "internal"
        parts[code.symbol] = (
            f"define {linkage} void @{code.symbol}{SIGNATURE} {machine.attributes} {code.body()}"
        )
        parts |= code.declarations
    return (
        "\n".join([*parts.values(), METADATA]),
        max(machine.arena_bytes for machine, _ in functions),
        schedule.work,
    )
