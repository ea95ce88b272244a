"""Compile a launch into PTX. This needs no GPU."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from samebits.backends.abi import pack_sizes, packer
from samebits.backends.cache import cached
from samebits.backends.capabilities import SIMT_GROUPS, TYPICAL, Capabilities
from samebits.backends.cuda.graph_kernels import CONTROL
from samebits.backends.cuda.ptx import to_ptx
from samebits.backends.cuda.target import GpuMachine
from samebits.backends.gpu.launches import BlockSharing, StageMemory, Triple, split_grid
from samebits.backends.llvm.code import METADATA, Code
from samebits.backends.llvm.emitter import emit_body
from samebits.backends.llvm.toolchain import Target, translate
from samebits.backends.protocol import Geometry, Layout
from samebits.backends.scratch import scratch_word_count
from samebits.errors import LaunchError
from samebits.ir.nodes import SUBGROUP_SIZE, Program
from samebits.passes.core.facts import Facts
from samebits.passes.core.stages import WorkSize
from samebits.passes.kernel_traits import traits_of
from samebits.passes.pipeline import GpuCode, lower_for_gpu

# The architectures that PTX is written for. The driver compiles it for any later one.
_ARCHITECTURES = {70: "+ptx70", 75: "+ptx70", 80: "+ptx70", 86: "+ptx71", 89: "+ptx78", 90: "+ptx78"}
_HOPPER = Target("nvptx64-nvidia-cuda", "sm_90a", "+ptx80")  # has `wgmma`, and runs on no later one
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_MOST_PARAMETER_BYTES = 4096
_TYPICAL = TYPICAL[SIMT_GROUPS]


class _Kernel(NamedTuple):
    ptx: str
    shared_bytes: int
    can_fault: bool
    threads_each: tuple[int, int]  # the columns and the rows that one hardware thread runs
    work: tuple[int, int, int]  # a `WorkSize`


class CudaLaunch(NamedTuple):
    """Each of the `grids` takes `pack(fault record, serial, *scratch, values)` and its bytes."""

    key: str
    ptx: str
    symbol: str
    block: Triple
    shared_bytes: int
    can_fault: bool
    grids: list[tuple[Triple, bytes]]
    pack: Callable[..., bytes]
    stage_memory: StageMemory | None  # if it is in stages, and so a cooperative launch
    program: Program
    facts: Facts
    threads_each: int


def compile_launch(
    program: Program,
    geometry: Geometry,
    layouts: Sequence[Layout],
    arch: int,
    capabilities: Capabilities = _TYPICAL,
) -> CudaLaunch:
    traits, target = traits_of(program), _target_of(program, arch)
    sharing = BlockSharing(program, geometry, layouts, capabilities)
    facts, sizes = sharing.facts, pack_sizes(sharing.threads, layouts)
    if (needed := 8 * (5 + scratch_word_count(program) + len(layouts)) + len(sizes)) > _MOST_PARAMETER_BYTES:
        why = f"the arguments take {needed} bytes to describe, and a GPU launch has {_MOST_PARAMETER_BYTES}"
        raise LaunchError(why, program.span, "stack arrays of one shape into a single argument")
    key = f"{traits.digest} {facts} {target} {sharing.coarsens} {sharing.is_sparse}"
    if key not in traits.variants:
        entry = cached("ptx", [key], lambda: json.dumps(_compile(program, sharing, target, "asm")).encode())
        traits.variants[key] = _Kernel(*json.loads(entry))
    kernel: _Kernel = traits.variants[key]

    block, grid = sharing.block_and_grid(kernel.threads_each, _LARGEST_GRID)
    grids = [(part, sizes + struct.pack("<3q", *offset)) for part, offset in split_grid(grid, _LARGEST_GRID)]
    pack = packer(program, facts, "Q" * (2 + scratch_word_count(program)), "{}")
    shape = block, kernel.shared_bytes, kernel.can_fault, grids
    memory = sharing.stage_memory(WorkSize(*kernel.work))
    return CudaLaunch(
        key, kernel.ptx, _symbol(program), *shape, pack, memory, program, facts, prod(kernel.threads_each)
    )


@cache
def control_ptx(arch: int) -> str:
    target = target_for(arch)
    return cached("ptx", [CONTROL, repr(target)], lambda: translate(CONTROL, target, "asm")).decode()


def source(program: Program, geometry: Geometry, layouts: Sequence[Layout], form: str, arch: int = 80) -> str:
    """The optimised "llvm" or the "ptx" of a launch."""
    if form == "ptx":
        return compile_launch(program, geometry, layouts, arch).ptx
    return _compile(
        program, BlockSharing(program, geometry, layouts, _TYPICAL), _target_of(program, arch), form
    ).ptx


def target_for(arch: int) -> Target:
    known = max(known for known in _ARCHITECTURES if known <= arch)
    return Target("nvptx64-nvidia-cuda", f"sm_{known}", _ARCHITECTURES[known])


def _target_of(program: Program, arch: int) -> Target:
    return _HOPPER if traits_of(program).multiplies_tiles else target_for(arch)


def _symbol(program: Program) -> str:
    """The kernel's name as far as it is plain letters, so that profilers can show it."""
    return "samebits_" + re.sub(r"[^A-Za-z0-9]", "_", program.name)[:64]


def resident_body(program: Program, facts: Facts, block_threads: int) -> GpuMachine:
    """Emit a launch in the form whose blocks, however few, loop over all of its work."""
    lowered = lower_for_gpu(program, facts._replace(private=()), _TYPICAL.vector_bytes, persists=True)
    return _emit(lowered, program, facts, block_threads, in_team=True)


def _emit(
    lowered: GpuCode, program: Program, facts: Facts, block_threads: int, in_team: bool = False
) -> GpuMachine:
    full_warps = block_threads % SUBGROUP_SIZE == 0 and not lowered.thins_warps
    machine = GpuMachine(Code(), lowered.lanes, program, facts, full_warps=full_warps, in_team=in_team)
    emit_body(machine, lowered.body)
    return machine


def _compile(program: Program, sharing: BlockSharing, target: Target, form: str) -> _Kernel:
    facts = sharing.facts
    lowered = lower_for_gpu(program, facts, _TYPICAL.vector_bytes, coarsens=sharing.coarsens)
    machine = _emit(lowered, program, facts, sharing.block_threads)
    code = machine.code
    attributes = f'convergent nounwind "nvvm.maxntid"="{sharing.block_threads}"'
    if sharing.is_sparse:  # or ptxas would put each load just before its use
        attributes += ' "nvvm.minctasm"="1"'
    function = f"define ptx_kernel void @{_symbol(program)}{machine.signature()} {attributes} {code.body()}"
    module = "\n".join([function, *code.declarations.values(), METADATA])
    text = to_ptx(module, target) if form == "asm" else translate(module, target, form).decode()
    return _Kernel(text, machine.shared_bytes, machine.can_fault, lowered.threads_each, lowered.work)
