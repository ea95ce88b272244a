"""Compile a program into a CPU task: a function that runs a range of threads, or of groups."""

from __future__ import annotations

import struct
from dataclasses import replace
from math import prod
from typing import NamedTuple

from samebits.backends.cache import cached
from samebits.backends.cpu.loader import Library
from samebits.backends.cpu.machine import SIGNATURE, CpuMachine, DriverMachine
from samebits.backends.cpu.pool import the_pool
from samebits.backends.cpu.targets import Cpu
from samebits.backends.llvm.code import METADATA, Code
from samebits.backends.llvm.emitter import emit_body
from samebits.backends.llvm.toolchain import translate
from samebits.backends.scratch import WorkSize
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Buffer, Program
from samebits.passes.core.facts import Facts
from samebits.passes.core.stages import Stage
from samebits.passes.cpu.loop_vectorization import with_lanes_in_loops
from samebits.passes.cpu.threads import lower_task
from samebits.passes.cpu.vector_cost import lanes_that_pay
from samebits.passes.grid.privatization import PrivateCopies
from samebits.passes.kernel_traits import survey_of
from samebits.passes.pipeline import lower_machine, lower_stages, lower_thread


class Task(NamedTuple):
    """`address` is that of the task, or of the driver if the launch has stages."""

    library: Library  # keeps the code loaded
    address: int
    arena_bytes: int
    work: WorkSize


_HEADER = struct.Struct("<4q")


def compile_task(program: Program, facts: Facts, cpu: Cpu) -> Task:
    survey = survey_of(program)
    task: Task | None = survey.variants.get((facts, cpu))
    if task is None:

        def build() -> bytes:
            module, arena_bytes, work = _module(program, facts, cpu)
            return _HEADER.pack(arena_bytes, *work) + translate(module, cpu.target, "object")

        entry = cached("object", [survey.digest, repr(facts), repr(cpu)], build)
        library = Library(entry[_HEADER.size :], ["task"], {"must_stop": the_pool().must_stop})
        arena_bytes, *work = _HEADER.unpack_from(entry)
        task = Task(library, library["task"], arena_bytes, WorkSize(*work))
        survey.variants[facts, cpu] = task
    return task


def source(program: Program, facts: Facts, cpu: Cpu, form: str) -> str:
    """The optimised "llvm" or the "asm" of a task."""
    module, *_ = _module(program, facts, cpu)
    return translate(module, cpu.target, form).decode()


def lanes_of(program: Program, cpu: Cpu) -> int:
    """Two registers' worth of the usual float: one would leave the pipelines waiting on each result."""
    survey = survey_of(program)
    lanes = 2 * cpu.vector_bytes // (8 if survey.is_double else 4)
    if program.group_size is None:
        # An exact sum waits for memory, and more lanes keep more of it on its way. Several do that anyway.
        return min(2 * lanes, SUBGROUP_SIZE) if survey.is_narrow or survey.float_adds == 1 else lanes
    if survey.uses_subgroups:
        lanes = SUBGROUP_SIZE
    elif program.group_size[-1] % lanes and program.group_size[-1] % (lanes // 2) == 0:
        lanes //= 2
    return min(lanes, 1 << (prod(program.group_size) - 1).bit_length())


def _module(program: Program, facts: Facts, cpu: Cpu) -> tuple[str, int, WorkSize]:
    functions: list[tuple[CpuMachine, Body]] = []

    def add_task(name: str, stage: Stage, mailbox: Buffer | None = None) -> None:
        lanes = abreast = stage.lanes if stage.is_helper else lanes_of(program, cpu)
        if not (stage.is_helper or program.group_size):
            abreast = lanes_that_pay(stage.thread, program, facts, lanes)
            if inside := with_lanes_in_loops(
                stage.thread, program, facts, lanes, has_other_lanes=abreast > 1
            ):
                stage, abreast = replace(stage, thread=inside), 1
            else:
                lanes = abreast
        copies = PrivateCopies(program, facts, survey_of(program).tallied)
        body = lower_task(program, facts, stage, abreast, mailbox, copies)
        functions.append((CpuMachine(Code(name), lanes, cpu, program, facts), body))

    work = WorkSize()
    if survey_of(program).has_stages:
        schedule = lower_stages(program, facts)
        work = WorkSize.of(schedule)
        functions.append((DriverMachine(Code("task"), cpu, program, facts, schedule.stages), schedule.driver))
        for number, stage in enumerate(schedule.stages):
            add_task(f"task{number}", stage, schedule.mailbox)
    else:
        add_task("task", Stage(lower_thread(program, facts)))

    parts: dict[str, str] = {}
    for machine, body in functions:
        emit_body(machine, lower_machine(body, machine.lanes, narrow_scalars=False))
        code = machine.code
        linkage = "" if code.symbol == "task" else "internal"
        parts[code.symbol] = (
            f"define {linkage} void @{code.symbol}{SIGNATURE} {machine.attributes} {code.body()}"
        )
        parts |= code.declarations
    return (
        "\n".join([*parts.values(), METADATA]),
        max(machine.arena_bytes for machine, _ in functions),
        work,
    )
