"""Make one cooperative kernel of many launches.

Each distinct launch becomes a function in which the resident blocks loop over its work. The kernel reads a
table whose rows are a function's number, the row's length and the arguments; a grid sync is a row too. So
neither code nor compile time grows with the number of launches.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from samebits.backends.cache import cached
from samebits.backends.cuda.compiler import CudaLaunch, resident_body, target_for
from samebits.backends.cuda.ptx import to_ptx
from samebits.backends.cuda.target import GpuMachine
from samebits.backends.gpu.launches import RESIDENT_BLOCK_THREADS
from samebits.backends.llvm.code import METADATA, Code
from samebits.backends.llvm.emitter import emit_body
from samebits.ir import nodes
from samebits.ir.nodes import Program, Scope
from samebits.passes.core.facts import Facts

_SYMBOL = "samebits_plan"
_END, _SYNC, _FIRST_PART = range(3)


class Ready(NamedTuple):
    compiled: CudaLaunch
    head: bytes  # its parameters, up to the sizes


class Fused(NamedTuple):
    """The kernel's parameters are the table's address and that of a zero word."""

    key: str
    ptx: str
    symbol: str
    shared_bytes: int
    blocks: int  # the most that any launch has work for
    table: bytes


def runs_of_one_block_size(phases: Sequence[Sequence[Ready]]) -> Iterator[tuple[int, list[list[Ready]]]]:
    """Cut the phases wherever a launch needs groups of another size than those before it."""
    size = 0
    run: list[list[Ready]] = []
    for phase in phases:
        run.append([])
        for ready in phase:
            own = prod(ready.compiled.program.group_size or [size])
            if size and own != size:
                yield size, [each for each in run if each]
                run = [[]]
            size = own
            run[-1].append(ready)
    if run:
        yield size or RESIDENT_BLOCK_THREADS, run


def fuse(phases: Sequence[Sequence[Ready]], block_threads: int, arch: int) -> Fused:
    parts = {ready.compiled.key: ready.compiled for phase in phases for ready in phase}
    numbers = {key: number for number, key in enumerate(parts, _FIRST_PART)}
    rows = []
    for phase in phases:
        for compiled, head in phase:
            arguments = head + compiled.grids[0][1]
            rows.append(struct.pack("<2q", numbers[compiled.key], 16 + len(arguments)) + arguments)
        if phase is not phases[-1]:
            rows.append(struct.pack("<2q", _SYNC, 16))
    key = f"{block_threads} {list(parts)}"
    entry = cached(
        "ptx", [key], lambda: json.dumps(_compile(list(parts.values()), block_threads, arch)).encode()
    )
    ptx, shared_bytes = json.loads(entry)
    most = max(_hardware_threads(ready.compiled) for phase in phases for ready in phase)
    table = b"".join([*rows, struct.pack("<2q", _END, 0)])
    return Fused(key, ptx, _SYMBOL, shared_bytes, -(-most // block_threads), table)


def _hardware_threads(compiled: CudaLaunch) -> int:
    return sum(prod(grid) for grid, _ in compiled.grids) * prod(compiled.block) * compiled.threads_each


def _compile(parts: list[CudaLaunch], block_threads: int, arch: int) -> tuple[str, int]:
    meeting = GpuMachine(Code(), 1, Program("", (), []), Facts((), 0, True, 0), full_warps=False)
    emit_body(meeting, [nodes.Barrier(Scope.GRID), nodes.Return()])
    definitions = {
        "meet": f"define internal void @meet(i64 %scratch0) convergent nounwind {meeting.code.body()}"
    }
    definitions |= meeting.code.declarations
    cases, calls, shared_bytes = [], [], 0
    for number, part in enumerate(parts, _FIRST_PART):
        machine = resident_body(part.program, part.facts, block_threads)
        shared_bytes = max(shared_bytes, machine.shared_bytes)
        # Inlining would lose what the signature says of alignment.
        head = f"define internal void @part{number}{machine.signature()} convergent noinline nounwind"
        definitions |= {f"part{number}": f"{head} {machine.code.body()}", **machine.code.declarations}
        cases.append(f"i64 {number}, label %call{number}")
        calls.append(_call(number, [parameter.rpartition(" ")[0] for parameter in machine.parameters()]))
    kernel = _KERNEL.format(
        symbol=_SYMBOL, threads=block_threads, sync=_SYNC, cases=" ".join(cases), calls="\n".join(calls)
    )
    return to_ptx("\n".join([kernel, *definitions.values(), METADATA]), target_for(arch)), shared_bytes


def _call(number: int, types: list[str]) -> str:
    lines, arguments = [f"call{number}:"], []
    for position, type_ in enumerate(types):
        name = f"%word{number}.{position}"
        lines.append(f"  {name}.at = getelementptr i64, ptr addrspace(1) %row, i64 {2 + position}")
        lines.append(f"  {name} = load {type_.partition(' align')[0]}, ptr addrspace(1) {name}.at")
        arguments.append(f"{type_} {name}")
    return "\n".join([*lines, f"  call void @part{number}({', '.join(arguments)})", "  br label %next"])


_KERNEL = """
define ptx_kernel void @{symbol}(ptr addrspace(1) noalias readonly align 8 %table, i64 %counter)
    convergent nounwind "nvvm.maxntid"="{threads}" {{
entry:
  br label %fetch
fetch:
  %row = phi ptr addrspace(1) [%table, %entry], [%following, %next]
  %kind = load i64, ptr addrspace(1) %row
  %length.at = getelementptr i64, ptr addrspace(1) %row, i64 1
  %length = load i64, ptr addrspace(1) %length.at
  switch i64 %kind, label %end [ i64 {sync}, label %sync {cases} ]
sync:
  call void @meet(i64 %counter)
  br label %next
{calls}
next:
  %following = getelementptr i8, ptr addrspace(1) %row, i64 %length
  br label %fetch
end:
  ret void
}}"""
