"""Make one cooperative kernel of many launches.

Each distinct launch becomes a function in which some of the resident blocks loop over its work, and so does a
grid sync. The kernel calls them as a table says (`fused_table.py`), so neither code nor compile time grows
with the number of launches.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from samebits.backends.cache import cached
from samebits.backends.cuda.compiler import CudaLaunch, resident_body, target_for
from samebits.backends.cuda.fused_table import FIRST_PART, HEAD_WORDS, SYNC, Phases, Ready
from samebits.backends.cuda.ptx import to_ptx
from samebits.backends.cuda.target import TEAM_PARAMETERS, GpuMachine
from samebits.backends.gpu.launches import RESIDENT_BLOCK_THREADS
from samebits.backends.llvm.code import METADATA, Code
from samebits.backends.llvm.emitter import emit_body
from samebits.ir import nodes
from samebits.ir.nodes import Program, Scope
from samebits.passes.core.facts import Facts

_SYMBOL = "samebits_plan"


class Fused(NamedTuple):
    """The kernel's one parameter is the table's address."""

    key: str
    ptx: str
    symbol: str
    shared_bytes: int
    numbers: dict[str, int]  # of the function for each launch's key


def runs_of_one_block_size(phases: Phases) -> Iterator[tuple[int, list[list[Ready]]]]:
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


def fuse(phases: Phases, block_threads: int, arch: int) -> Fused:
    parts = {ready.compiled.key: ready.compiled for phase in phases for ready in phase}
    key = f"{block_threads} {list(parts)}"
    entry = cached(
        "ptx", [key], lambda: json.dumps(_compile(list(parts.values()), block_threads, arch)).encode()
    )
    ptx, shared_bytes = json.loads(entry)
    numbers = {key: number for number, key in enumerate(parts, FIRST_PART)}
    return Fused(key, ptx, _SYMBOL, shared_bytes, numbers)


def _compile(parts: list[CudaLaunch], block_threads: int, arch: int) -> tuple[str, int]:
    meeting = GpuMachine(
        Code(), 1, Program("", (), []), Facts((), 0, True, 0), full_warps=False, in_team=True
    )
    emit_body(meeting, [nodes.Barrier(Scope.GRID), nodes.Return()])
    head = (
        f"define internal void @part{SYNC}(i64 %scratch0, {', '.join(TEAM_PARAMETERS)}) convergent nounwind"
    )
    definitions = {"sync": f"{head} {meeting.code.body()}", **meeting.code.declarations}
    calls, shared_bytes = {SYNC: _call(SYNC, ["i64"])}, 0
    for number, part in enumerate(parts, FIRST_PART):
        machine = resident_body(part.program, part.facts, block_threads)
        shared_bytes = max(shared_bytes, machine.shared_bytes)
        # Inlining would lose what the signature says of alignment.
        head = f"define internal void @part{number}{machine.signature()} convergent noinline nounwind"
        definitions |= {f"part{number}": f"{head} {machine.code.body()}", **machine.code.declarations}
        from_row = machine.parameters()[: -len(TEAM_PARAMETERS)]
        calls[number] = _call(number, [parameter.rpartition(" ")[0] for parameter in from_row])
    cases = " ".join(f"i64 {number}, label %call{number}" for number in calls)
    kernel = _KERNEL.format(
        symbol=_SYMBOL, threads=block_threads, cases=cases, calls="\n".join(calls.values())
    )
    return to_ptx("\n".join([kernel, *definitions.values(), METADATA]), target_for(arch)), shared_bytes


def _call(number: int, types: list[str]) -> str:
    lines, arguments = [f"call{number}:"], []
    for position, type_ in enumerate(types):
        name = f"%word{number}.{position}"
        lines.append(f"  {name}.at = getelementptr i64, ptr addrspace(1) %row, i64 {HEAD_WORDS + position}")
        lines.append(f"  {name} = load {type_.partition(' align')[0]}, ptr addrspace(1) {name}.at")
        arguments.append(f"{type_} {name}")
    arguments += TEAM_PARAMETERS
    return "\n".join([*lines, f"  call void @part{number}({', '.join(arguments)})", "  br label %next"])


# Each row's head is loaded a turn early, so that no barrier stands before the load.
_KERNEL = """
define ptx_kernel void @{symbol}(ptr addrspace(1) noalias readonly align 8 %table)
    convergent nounwind "nvvm.maxntid"="{threads}" {{
entry:
  %own = call i32 asm "mov.u32 $0, %ctaid.x;", "=r"()
  %start.at = getelementptr i64, ptr addrspace(1) %table, i32 %own
  %start = load i64, ptr addrspace(1) %start.at
  %first.row = getelementptr i8, ptr addrspace(1) %table, i64 %start
  %first.head = load <4 x i64>, ptr addrspace(1) %first.row, align 8
  br label %fetch
fetch:
  %row = phi ptr addrspace(1) [%first.row, %entry], [%following, %next]
  %head = phi <4 x i64> [%first.head, %entry], [%following.head, %next]
  %function = extractelement <4 x i64> %head, i32 0
  %length = extractelement <4 x i64> %head, i32 1
  %first.wide = extractelement <4 x i64> %head, i32 2
  %blocks.wide = extractelement <4 x i64> %head, i32 3
  %first = trunc i64 %first.wide to i32
  %blocks = trunc i64 %blocks.wide to i32
  %following = getelementptr i8, ptr addrspace(1) %row, i64 %length
  %following.head = load <4 x i64>, ptr addrspace(1) %following, align 8
  %block = sub i32 %own, %first
  %takes.part = icmp ult i32 %block, %blocks
  br i1 %takes.part, label %choose, label %next
choose:
  switch i64 %function, label %end [ {cases} ]
{calls}
next:
  br label %fetch
end:
  ret void
}}"""
