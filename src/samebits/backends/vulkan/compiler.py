"""Compile a launch into SPIR-V. This needs no driver."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from samebits.backends.abi import pack_sizes, packer
from samebits.backends.cache import cached
from samebits.backends.capabilities import SIMT_GROUPS, TYPICAL, Capabilities
from samebits.backends.gpu.launches import BlockSharing, StageMemory, Triple
from samebits.backends.protocol import Geometry, Layout
from samebits.backends.scratch import scratch_word_count
from samebits.backends.spirv.arguments import FIXED_WORDS
from samebits.backends.spirv.arguments import HEADER as HEADER
from samebits.backends.spirv.emitter import emit_shader
from samebits.backends.spirv.listing import disassemble
from samebits.errors import LaunchError
from samebits.ir import nodes
from samebits.ir.nodes import Program
from samebits.passes.core.facts import Facts
from samebits.passes.core.features import GpuFeatures
from samebits.passes.core.stages import WorkSize
from samebits.passes.gpu.fault_reports import RECORD
from samebits.passes.gpu.unnesting import nesting_depth
from samebits.passes.grid.collectives import tree_levels
from samebits.passes.kernel_traits import traits_of
from samebits.passes.pipeline import lower_for_vulkan

_LARGEST_GRID = (2**31 - 1,) * 3  # the runtime splits a grid that the driver does not take whole
_TURNS_PER_SWEEP = 32  # of one block, in a large launch in stages
_TYPICAL = TYPICAL[SIMT_GROUPS]


class _Summary(NamedTuple):
    """What the runtime must know of a module."""

    sizes_read: list[int]
    can_fault: bool
    threads_each: tuple[int, int]  # the columns and the rows that one hardware thread runs
    work: tuple[int, int, int]  # a `WorkSize`
    group_bytes: int
    block_threads: int  # see `GpuCode`
    persists: bool
    runs_alone: bool
    control_bytes: int
    bound: tuple[int, int] | None  # a `SweepBound`


class VulkanLaunch(NamedTuple):
    """Its argument block is `pack(fault record, serial, control, group memory, *scratch, values) + sizes`.

    `block` goes to the specialization constants 0, 1 and 2. `spirv/arguments.py` says where the rest goes.
    """

    key: str
    spirv: bytes
    block: Triple
    grid: Triple
    can_fault: bool
    pack: Callable[..., bytes]
    sizes: bytes
    stage_memory: StageMemory | None  # if it is in stages
    group_bytes: int  # of global memory, for each block of a dispatch
    runs_alone: bool  # whether only one block may run at a time
    control_bytes: int
    most_sweeps: int | None  # None if the data decides
    program: Program
    facts: Facts


def compile_launch(
    program: Program,
    geometry: Geometry,
    layouts: Sequence[Layout],
    features: GpuFeatures,
    capabilities: Capabilities = _TYPICAL,
) -> VulkanLaunch:
    traits, sharing = (
        traits_of(program),
        BlockSharing(program, geometry, layouts, capabilities.with_features(features)),
    )
    key = f"{traits.digest} {sharing.facts} {features} {sharing.coarsens} {sharing.block_threads}"
    if key not in traits.variants:
        line, _, binary = cached("spirv", [key], lambda: _compile(program, sharing, features)).partition(
            b"\n"
        )
        traits.variants[key] = _Summary(*json.loads(line)), binary
    summary: _Summary = traits.variants[key][0]

    block, grid = sharing.block_and_grid(summary.threads_each, _LARGEST_GRID)
    if summary.runs_alone and summary.persists and not traits.has_stages:
        grid = sharing.lone_grid()
    most_sweeps = None if traits.has_stages else 1
    if traits.has_stages:
        grid = (_sweeping_blocks(grid[0], block[0], capabilities), 1, 1)
    if summary.bound:
        fixed, per_level = summary.bound
        most_sweeps = fixed + per_level * tree_levels(prod(geometry.threads))
    packed = pack_sizes(sharing.threads, layouts)
    sizes = *struct.unpack(f"<{len(packed) // 8}q", packed), grid[0]
    return VulkanLaunch(
        key=key,
        spirv=traits.variants[key][1],
        block=(summary.block_threads, 1, 1) if summary.block_threads else block,
        grid=grid,
        can_fault=summary.can_fault,
        pack=packer(program, sharing.facts, "Q" * (FIXED_WORDS + scratch_word_count(program)), "{}"),
        sizes=b"".join(struct.pack("<q", sizes[number]) for number in summary.sizes_read),
        stage_memory=sharing.stage_memory(WorkSize(*summary.work)),
        group_bytes=summary.group_bytes,
        runs_alone=summary.runs_alone,
        control_bytes=summary.control_bytes,
        most_sweeps=most_sweeps,
        program=program,
        facts=sharing.facts,
    )


def source(program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> str:
    """The text of a launch's module, for a device that lacks nothing but is trusted with no float op."""
    return disassemble(compile_launch(program, geometry, layouts, GpuFeatures()).spirv)


def _sweeping_blocks(most: int, block_threads: int, capabilities: Capabilities) -> int:
    """Few blocks publish less, but the runtime can split a long sweep only between blocks."""
    return min(most, max(capabilities.saturating_threads // block_threads, most // _TURNS_PER_SWEEP, 1))


def _compile(program: Program, sharing: BlockSharing, features: GpuFeatures) -> bytes:
    """A line with the summary, and then the module."""
    lowered = lower_for_vulkan(
        program, sharing.facts, features, sharing.block_threads, coarsens=sharing.coarsens
    )
    if (depth := nesting_depth(lowered.body)) > features.deepest_nesting:
        why = f"branches and loops nest {depth} deep here, and this driver takes {features.deepest_nesting}"
        raise LaunchError(why, program.span, "leave early with `return` or `continue`, instead of nesting")
    shader = emit_shader(lowered.body, program, sharing.facts, features)
    can_fault = any(atomic.buffer is RECORD for atomic in nodes.find(lowered.body, nodes.Atomic))
    summary = _Summary(
        shader.sizes_read,
        can_fault,
        lowered.threads_each,
        lowered.work,
        lowered.group_bytes,
        lowered.block_threads,
        lowered.persists,
        lowered.runs_alone,
        lowered.control_bytes,
        lowered.bound,
    )
    return json.dumps(summary).encode() + b"\n" + shader.spirv
