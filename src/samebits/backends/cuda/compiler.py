"""Compile a launch into PTX, and choose its blocks and grid. Needs no GPU."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple

from samebits.backends.abi import facts_of, ordered_threads, pack_sizes, packer, private_rooms
from samebits.backends.cache import cached
from samebits.backends.capabilities import SIMT_GROUPS, TYPICAL
from samebits.backends.cuda.graph_kernels import CONTROL
from samebits.backends.cuda.ptx import to_ptx
from samebits.backends.cuda.target import DrainingMachine, GpuMachine
from samebits.backends.llvm.code import METADATA, Code
from samebits.backends.llvm.emitter import emit_body
from samebits.backends.llvm.toolchain import Target, translate
from samebits.backends.protocol import Geometry, Layout
from samebits.backends.scratch import Ledgers, scratch_word_count
from samebits.errors import LaunchError
from samebits.ir.nodes import SUBGROUP_SIZE, Program
from samebits.ir.validate import PORTABLE_LIMITS
from samebits.passes.core.facts import Facts
from samebits.passes.core.ledger_layout import PAGE
from samebits.passes.core.stages import WorkSize
from samebits.passes.gpu.coarsening import is_worth_coarsening
from samebits.passes.kernel_traits import traits_of
from samebits.passes.pipeline import GpuCode, lower_for_gpu

Triple = tuple[int, int, int]

# The architectures that PTX is written for. The driver compiles it for any later one.
_ARCHITECTURES = {70: "+ptx70", 75: "+ptx70", 80: "+ptx70", 86: "+ptx71", 89: "+ptx78", 90: "+ptx78"}
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_MOST_PARAMETER_BYTES = 4096
_VECTOR_BYTES = TYPICAL[SIMT_GROUPS].vector_bytes
_BLOCK_THREADS = 128
# A GPU starts about 1,500 blocks a microsecond, which holds back a huge launch of short threads.
_LARGE_BLOCK_THREADS = 256
RESIDENT_BLOCK_THREADS = 512  # fewer blocks meet sooner at a grid sync

# A small array's exact sums are spread over copies, so that its atomics do not queue at a few cache lines.
_SPREAD_CELLS = 1 << 17
_MOST_COPIES = 32

# A histogram of this many threads is tallied in shared memory, by so few blocks that merging costs little.
_TALLY_LEAST_THREADS = 1 << 17
_TALLY_ROOMS = (1 << 8, 1 << 12)
_TALLY_LEAST_TURNS = 8
_TALLY_MOST_BLOCKS = 1024


class _Kernel(NamedTuple):
    ptx: str
    shared_bytes: int
    can_fault: bool
    threads_each: int  # that one hardware thread runs
    work: tuple[int, int, int]  # a `WorkSize`


class Staging(NamedTuple):
    """What a cooperative launch needs besides. Its one grid is the most blocks that it has work for."""

    zeroed_bytes: int
    work_bytes: int  # before the ledgers' page lists
    ledgers: Ledgers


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
    staging: Staging | None
    program: Program
    facts: Facts
    threads_each: int


def compile_launch(program: Program, geometry: Geometry, layouts: Sequence[Layout], arch: int) -> CudaLaunch:
    traits, ledgers = traits_of(program), _ledgers_of(program, geometry, layouts)
    facts = _facts_of(program, geometry, layouts, ledgers)
    threads, target = ordered_threads(geometry, facts), target_for(arch)
    wide = is_worth_coarsening(program, threads)
    sizes = pack_sizes(threads, layouts)
    if (needed := 8 * (5 + scratch_word_count(program) + len(layouts)) + len(sizes)) > _MOST_PARAMETER_BYTES:
        why = f"the arguments take {needed} bytes to describe, and a GPU launch has {_MOST_PARAMETER_BYTES}"
        raise LaunchError(why, program.span, "stack arrays of one shape into a single argument")
    key = f"{traits.digest} {facts} {target} {wide}"
    if key not in traits.variants:
        entry = cached(
            "ptx", [key], lambda: json.dumps(_compile(program, facts, target, "asm", wide)).encode()
        )
        traits.variants[key] = _Kernel(*json.loads(entry))
    kernel: _Kernel = traits.variants[key]

    staging = None
    if traits.has_stages:
        work, size = WorkSize(*kernel.work), _block_threads(program, facts, wide)
        staging = Staging(work.zeroed_bytes, work.for_threads(prod(threads)), ledgers)
        own = prod(geometry.groups) if program.group_size else -(-prod(threads) // size)
        settling = min(ledgers.most_cells, PAGE * prod(threads)) // size
        block, blocks = (size, 1, 1), (min(max(own, settling), _LARGEST_GRID[0]), 1, 1)
    elif facts.private:
        wanted = -(-prod(threads) // (RESIDENT_BLOCK_THREADS * _TALLY_LEAST_TURNS))
        block, blocks = (RESIDENT_BLOCK_THREADS, 1, 1), (min(wanted, _TALLY_MOST_BLOCKS), 1, 1)
    elif program.group_size:
        block, blocks = (prod(program.group_size), 1, 1), _as_xyz(geometry.groups)
    else:
        x, y, z = _as_xyz(threads)
        if kernel.threads_each > 1:
            x = -(-x // (kernel.threads_each * SUBGROUP_SIZE)) * SUBGROUP_SIZE
        block = _block_for(x, y, z, _block_threads(program, facts, wide))
        blocks = -(-x // block[0]), -(-y // block[1]), -(-z // block[2])
    grids = [
        (
            _as_xyz([min(blocks[n] - offset[n], _LARGEST_GRID[n]) for n in (2, 1, 0)]),
            sizes + struct.pack("<3q", *offset),
        )
        for offset in product(*(range(0, blocks[n], _LARGEST_GRID[n]) for n in range(3)))
    ]
    pack = packer(program, facts, "Q" * (2 + scratch_word_count(program)), "{}")
    shape = block, kernel.shared_bytes, kernel.can_fault, grids
    return CudaLaunch(
        key, kernel.ptx, _symbol(program), *shape, pack, staging, program, facts, kernel.threads_each
    )


def _ledgers_of(program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> Ledgers:
    threads = prod(geometry.threads)
    ledgers = Ledgers(program, layouts, threads)
    ledgers.lay_out(
        lambda cells: max(1, min(_SPREAD_CELLS // max(cells, 1), _MOST_COPIES, threads >> 10)),
        pays_on_touch=False,
    )
    return ledgers


def _facts_of(program: Program, geometry: Geometry, layouts: Sequence[Layout], ledgers: Ledgers) -> Facts:
    facts = facts_of(program, geometry, layouts, alignment=True)
    facts = facts._replace(small_sums=ledgers.are_small, windows=ledgers.windows)
    if program.group_size or prod(geometry.threads) < _TALLY_LEAST_THREADS:
        return facts
    private = private_rooms(program, layouts, _TALLY_ROOMS, _TALLY_ROOMS[-1])
    nbytes = sum(room * program.parameters[position].type.size for position, room in private)
    return facts._replace(private=private) if nbytes <= PORTABLE_LIMITS.shared_bytes else facts


@cache
def control_ptx(arch: int) -> str:
    target = target_for(arch)
    return cached("ptx", [CONTROL, repr(target)], lambda: translate(CONTROL, target, "asm")).decode()


def source(program: Program, geometry: Geometry, layouts: Sequence[Layout], form: str, arch: int = 80) -> str:
    """The optimised "llvm" or the "ptx" of a launch."""
    if form == "ptx":
        return compile_launch(program, geometry, layouts, arch).ptx
    facts = _facts_of(program, geometry, layouts, _ledgers_of(program, geometry, layouts))
    return _compile(
        program, facts, target_for(arch), form, is_worth_coarsening(program, ordered_threads(geometry, facts))
    ).ptx


def target_for(arch: int) -> Target:
    known = max(known for known in _ARCHITECTURES if known <= arch)
    return Target("nvptx64-nvidia-cuda", f"sm_{known}", _ARCHITECTURES[known])


def _symbol(program: Program) -> str:
    """The kernel's name as far as it is plain letters, so that profilers can show it."""
    return "samebits_" + re.sub(r"[^A-Za-z0-9]", "_", program.name)[:64]


def _as_xyz(sizes: Sequence[int]) -> Triple:
    z, y, x = (1, 1, *sizes)[-3:]
    return x, y, z


def _block_for(x: int, y: int, z: int, room: int) -> Triple:
    """A warp along x, since that walks memory; then rows, which share cache lines in a stencil."""
    sizes = []
    for extent, most in ((x, SUBGROUP_SIZE), (y, room), (z, 64)):
        sizes.append(min(1 << (extent - 1).bit_length(), most, room))
        room //= sizes[-1]
    return sizes[0] * room if x > SUBGROUP_SIZE else sizes[0], sizes[1], sizes[2]


def _block_threads(program: Program, facts: Facts, wide: bool) -> int:
    if program.group_size:
        return prod(program.group_size)
    if traits_of(program).has_stages or facts.private:
        return RESIDENT_BLOCK_THREADS
    return _LARGE_BLOCK_THREADS if wide and program.rank == 1 else _BLOCK_THREADS


def resident_body(program: Program, facts: Facts, block_threads: int) -> GpuMachine:
    """Emit a launch in the form whose blocks, however few, loop over all of its work."""
    lowered = lower_for_gpu(program, facts._replace(private=()), _VECTOR_BYTES, persists=True)
    return _emit(lowered, program, facts, block_threads)


def _emit(lowered: GpuCode, program: Program, facts: Facts, block_threads: int) -> GpuMachine:
    full_warps = block_threads % SUBGROUP_SIZE == 0 and not lowered.thins_warps
    kind = DrainingMachine if lowered.drains else GpuMachine
    machine = kind(Code(), lowered.lanes, program, facts, full_warps=full_warps)
    emit_body(machine, lowered.body)
    return machine


def _compile(program: Program, facts: Facts, target: Target, form: str, wide: bool) -> _Kernel:
    lowered = lower_for_gpu(program, facts, _VECTOR_BYTES, coarsens=wide)
    machine = _emit(lowered, program, facts, _block_threads(program, facts, wide))
    code = machine.code
    attributes = f'convergent nounwind "nvvm.maxntid"="{_block_threads(program, facts, wide)}"'
    function = f"define ptx_kernel void @{_symbol(program)}{machine.signature()} {attributes} {code.body()}"
    module = "\n".join([function, *code.declarations.values(), METADATA])
    text = to_ptx(module, target) if form == "asm" else translate(module, target, form).decode()
    return _Kernel(text, machine.shared_bytes, machine.can_fault, lowered.threads_each, lowered.work)
