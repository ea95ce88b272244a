"""Compile a program into a CPU task: a function that runs a range of threads, or of groups."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from samebits.backends.cache import cached
from samebits.backends.cpu.loader import Library
from samebits.backends.cpu.machine import SIGNATURE, CpuMachine
from samebits.backends.cpu.targets import Cpu, cpu_for
from samebits.backends.llvm.abi import facts_of
from samebits.backends.llvm.code import METADATA, Code
from samebits.backends.llvm.emitter import emit_body
from samebits.backends.llvm.toolchain import translate
from samebits.backends.protocol import Geometry, Layout
from samebits.ir.nodes import SUBGROUP_SIZE, Program
from samebits.passes.cpu_threads import lower_groups, lower_rows
from samebits.passes.facts import Facts
from samebits.passes.pipeline import lower_machine, lower_thread
from samebits.passes.survey import survey_of


class Task(NamedTuple):
    library: Library  # keeps the code loaded
    address: int
    arena_bytes: int
    lanes: int


def compile_task(program: Program, facts: Facts, cpu: Cpu) -> Task:
    survey = survey_of(program)
    task: Task | None = survey.variants.get((facts, cpu))
    if task is None:

        def build() -> bytes:
            module, arena_bytes = _module(program, facts, cpu)
            return arena_bytes.to_bytes(8, "little") + translate(module, cpu.target, "object")

        entry = cached("object", [survey.digest, repr(facts), repr(cpu)], build)
        library = Library(entry[8:], ["task"])
        task = Task(library, library["task"], int.from_bytes(entry[:8], "little"), _lanes(program, cpu))
        survey.variants[facts, cpu] = task
    return task


def source(
    program: Program, geometry: Geometry, layouts: Sequence[Layout], form: str, target: str | None = None
) -> str:
    """The optimised "llvm" or the "asm" of a launch."""
    cpu = cpu_for(target)
    module, _ = _module(program, facts_of(program, geometry, layouts, alignment=False), cpu)
    return translate(module, cpu.target, form).decode()


def _lanes(program: Program, cpu: Cpu) -> int:
    """Two registers' worth of the usual float: one would leave the pipelines waiting on each result."""
    survey = survey_of(program)
    lanes = 2 * cpu.vector_bytes // (8 if survey.is_double else 4)
    if program.group_size is None:
        return lanes
    if survey.uses_subgroups:
        lanes = SUBGROUP_SIZE
    elif program.group_size[-1] % lanes and program.group_size[-1] % (lanes // 2) == 0:
        lanes //= 2
    return min(lanes, 1 << (prod(program.group_size) - 1).bit_length())


def _module(program: Program, facts: Facts, cpu: Cpu) -> tuple[str, int]:
    lanes = _lanes(program, cpu)
    if program.group_size:
        threads = partial(lower_groups, group_size=program.group_size, lanes=lanes)
    else:
        threads = partial(lower_rows, rank=program.rank, lanes=lanes)
    body = lower_machine(program, lower_thread(program, facts), threads, lanes, narrow_scalars=False)
    code = Code()
    machine = CpuMachine(code, lanes, cpu, program, facts)
    emit_body(machine, body)
    width = (
        f'"prefer-vector-width"="{8 * cpu.vector_bytes}" "min-legal-vector-width"="{8 * cpu.vector_bytes}"'
    )
    function = f'define void @task{SIGNATURE} nounwind "probe-stack"="inline-asm" {width} {code.body()}'
    return "\n".join([function, *code.declarations.values(), METADATA]), machine.arena_bytes
