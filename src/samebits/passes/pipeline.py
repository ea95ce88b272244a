"""Every pass, in order: `lower_for_cpu` and `lower_for_gpu`, which both begin with `lower_threads`.

A target's pipeline has three parts. The first lowers what one thread does, and is the same everywhere. The
second places the threads on the hardware. The third, `_finish`, cleans up the body of one hardware thread.
Some passes work on a fragment that exists only while threads are being placed; a comment names them there.
The LLVM emitter runs four analyses of its own on the result: divergence, records, polling and outlining.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Program, Scope
from samebits.ir.structure import check_structure
from samebits.passes.core.callees import with_callees
from samebits.passes.core.facts import Facts
from samebits.passes.core.features import GpuFeatures
from samebits.passes.core.lowered import introduced_in, may_thin, used_values
from samebits.passes.core.stages import Stage, StageSchedule, SweepBound, WorkSize
from samebits.passes.cpu.loop_vectorization import vectorize_loops
from samebits.passes.cpu.threads import lower_task
from samebits.passes.cpu.vector_cost import lanes_that_pay, usual_lanes
from samebits.passes.floats.speculation import lower_block_floats
from samebits.passes.gpu.access_merging import merge_accesses
from samebits.passes.gpu.block_folding import fold_block, folded_size
from samebits.passes.gpu.check_merging import merge_checks
from samebits.passes.gpu.coarsening import Direction, coarsen_threads, coarsenings, suits_lanes
from samebits.passes.gpu.cooperative import lower_persistent
from samebits.passes.gpu.fault_reports import defer_fault_reports
from samebits.passes.gpu.lane_unrolling import unroll_lanes
from samebits.passes.gpu.lockstep import keep_in_lockstep
from samebits.passes.gpu.opacity import hide_from_driver
from samebits.passes.gpu.resumable import lower_resumable
from samebits.passes.gpu.spilling import spill_shared
from samebits.passes.gpu.subgroups import lower_subgroups
from samebits.passes.gpu.threads import lower_blocks, lower_flat, with_hardware_ids, with_local_ids
from samebits.passes.gpu.unnesting import unnest
from samebits.passes.gpu.wide_atomics import (
    is_wide,
    must_run_alone,
    serialize_wide_atomics,
    split_wide_atomics,
)
from samebits.passes.grid.continuations import syncs_of
from samebits.passes.grid.exact_sums import lower_exact_sums, summed_arrays
from samebits.passes.grid.phases import split_at_grid_syncs
from samebits.passes.grid.prefetching import insert_prefetches
from samebits.passes.grid.privatization import privatize_atomics
from samebits.passes.grid.running_sums import keep_running_sums
from samebits.passes.kernel_traits import traits_of
from samebits.passes.legalize.basic_ops import expand_ops
from samebits.passes.legalize.bounds import lower_bounds
from samebits.passes.legalize.canonical_nans import canonicalize_nans
from samebits.passes.legalize.f16_lowering import lower_f16
from samebits.passes.legalize.float_atomics import expand_float_atomics
from samebits.passes.legalize.float_remainder import lower_float_remainders
from samebits.passes.legalize.group_collectives import lower_group_collectives
from samebits.passes.legalize.specialize import end_absent_threads, specialize
from samebits.passes.optimize.invariant_rows import hoist_invariant_rows
from samebits.passes.optimize.load_reuse import reuse_loads
from samebits.passes.optimize.narrowing import narrow_integers
from samebits.passes.optimize.range_simplification import simplify_ranges
from samebits.passes.optimize.simplify import simplify
from samebits.passes.optimize.unroll import unroll

# The test suite turns this on, so that a pass that breaks the IR is named at once.
check_each_pass = False

_VULKAN_VECTOR_BYTES = 16


class CpuCode(NamedTuple):
    schedule: StageSchedule
    driver: Body | None
    tasks: list[tuple[Body, int]]  # for each stage, a body and its SIMD lanes


class GpuCode(NamedTuple):
    body: Body
    work: WorkSize = WorkSize()
    lanes: int = 1
    threads_each: tuple[int, int] = 1, 1  # the columns and the rows that one hardware thread runs
    thins_warps: bool = False  # whether some threads of a warp may exit before the others
    group_bytes: int = 0  # of global memory that each block of a dispatch needs for itself
    block_threads: int = 0  # if the body is for blocks of one axis with just so many threads
    persists: bool = False  # whether blocks, however few, loop over all the work
    runs_alone: bool = False  # whether only one block may run at a time
    control_bytes: int = 0  # in which a driver that `resumes` is saved
    bound: SweepBound | None = None


def lower_threads(
    program: Program, facts: Facts, *, widens_f16: bool = False, reuses_rows: bool = False
) -> StageSchedule:
    """What one thread does in each stage, in the ops that every machine has."""
    body = _run(
        lower_bounds(program), hoist_invariant_rows, partial(specialize, program=program, facts=facts)
    )
    schedule = StageSchedule([Stage(body)])
    summed = summed_arrays(program, facts)
    if traits_of(program).has_stages:
        body = _run(body, simplify, simplify_ranges)
        schedule = split_at_grid_syncs(body, program, facts, summed)  # and lowers grid collectives
    for stage in schedule.stages:
        if summed and stage.ledger_counts:
            stage.thread = _run(
                stage.thread, simplify, unroll, partial(reuse_loads, of_rows=reuses_rows), simplify
            )
            stage.thread = insert_prefetches(stage.thread, program, facts, summed)
            keep_running_sums(stage)
            lower_sums = partial(lower_exact_sums, arrays=summed, counts_of=stage.ledger_counts)
            stage.thread, stage.after = lower_sums(stage.thread), lower_sums(stage.after)
        if not stage.is_helper:
            stage.thread = _run(
                stage.thread,
                partial(end_absent_threads, program=program, facts=facts),
                partial(lower_group_collectives, group_size=prod(program.group_size or ())),
            )
        stage.thread = _run(
            stage.thread,
            simplify,
            unroll,
            simplify_ranges,
            partial(lower_f16, widens_f16=widens_f16),
            lower_float_remainders,
            canonicalize_nans,
            simplify,
        )
    return schedule


def lower_for_cpu(program: Program, facts: Facts, vector_bytes: int, *, widens_f16: bool) -> CpuCode:
    schedule = lower_threads(program, facts, widens_f16=widens_f16, reuses_rows=True)
    tasks = []
    for stage in schedule.stages:
        lanes = thread_lanes = stage.lanes if stage.is_helper else usual_lanes(program, vector_bytes)
        if not (stage.is_helper or program.group_size):
            thread_lanes = lanes_that_pay(stage.thread, program, facts, lanes)
            if loops := vectorize_loops(
                stage.thread, program, facts, lanes, has_other_lanes=thread_lanes > 1
            ):
                stage.thread, thread_lanes = loops, 1
            else:
                lanes = thread_lanes
        privatize_atomics(stage, program, facts, in_blocks=False)
        # With grid strides, or shared zeros and group phases, and then loop partitioning and store sinking.
        task = lower_task(stage, program, facts, thread_lanes, schedule.mailbox)
        tasks.append((_finish(task, lanes, narrows_scalars=False), lanes))
    driver = schedule.driver and _finish(schedule.driver, 1, narrows_scalars=False)
    return CpuCode(schedule, driver, tasks)


def lower_for_gpu(
    program: Program,
    facts: Facts,
    vector_bytes: int,
    *,
    coarsens: Direction | None = None,
    persists: bool = False,
    resumes: bool = False,
    widens_f16: bool = True,
    keeps_lockstep: bool = True,
) -> GpuCode:
    """Nothing here is particular to one maker's GPUs, or to LLVM.

    `coarsens` asks for several threads in each hardware thread, where the kernel allows that. `persists` asks
    for blocks that loop over all the work, as they always do in a launch with stages or private copies.
    Without `keeps_lockstep`, it is left to the caller to keep those blocks' threads together at their syncs.
    `resumes` asks for a launch in stages to run one stage in each dispatch.
    """
    finish = partial(_finish, narrows_scalars=True)
    schedule = lower_threads(program, facts, widens_f16=widens_f16)
    if persists or schedule.driver or facts.private:
        for stage in schedule.stages:
            privatize_atomics(stage, program, facts, in_blocks=True)
        if resumes and schedule.driver:
            body, control_bytes = lower_resumable(schedule, program)
            return GpuCode(
                finish(body, 1),
                schedule.work,
                persists=True,
                control_bytes=control_bytes,
                bound=schedule.bound,
            )
        body, threads = lower_persistent(schedule, program), prod(program.group_size or ())
        if (
            keeps_lockstep
            and program.group_size
            and any(may_thin(s.thread, Scope.GROUP) for s in schedule.stages if not s.is_helper)
        ):
            body = _run(
                body,
                partial(with_local_ids, threads=threads, padded=threads),
                simplify,
                partial(keep_in_lockstep, threads=threads, least_scope=Scope.SUBGROUP),
                partial(with_hardware_ids, threads=threads, follows_subgroups=False),
            )
        return GpuCode(finish(body, 1), schedule.work, persists=True)
    thread = schedule.stages[0].thread
    if program.group_size:
        body = lower_blocks(_run(thread, merge_checks), program.group_size)  # with shared zeros
        return GpuCode(finish(body, 1), thins_warps=may_thin(thread, Scope.SUBGROUP))
    for coarsening in coarsenings(thread, program, coarsens, vector_bytes) if coarsens else ():
        # With loop partitioning, store sinking and load hoisting.
        body = finish(coarsen_threads(thread, program.rank, facts.most_threads, coarsening), coarsening.lanes)
        if suits_lanes(body, program, facts, coarsening):
            return GpuCode(body, lanes=coarsening.lanes, threads_each=coarsening.threads_each)
    body = lower_flat(_run(thread, merge_checks), program.rank, facts.most_threads)
    return GpuCode(finish(body, 1))


def lower_for_vulkan(
    program: Program,
    facts: Facts,
    features: GpuFeatures,
    block_threads: int,
    *,
    coarsens: Direction | None = None,
) -> GpuCode:
    """`lower_for_gpu`, and then the legalising that LLVM and NVIDIA's hardware make needless for CUDA."""
    lower = partial(
        lower_for_gpu,
        program,
        facts,
        _VULKAN_VECTOR_BYTES,
        widens_f16=False,
        keeps_lockstep=False,
        resumes=True,
    )
    code = lower(coarsens=coarsens)
    if facts.narrow_atomics and must_run_alone(code.body):
        if not (program.group_size or code.persists):  # so that the one block is large, and has much to do
            code, block_threads = lower(persists=True), features.most_threads
        code = code._replace(runs_alone=True)
    if facts.narrow_atomics:
        code = code._replace(body=_run(code.body, serialize_wide_atomics))
    code = _fit_block(code, block_threads, features)
    body = _run(
        unroll_lanes(code.body, code.lanes),
        with_callees(expand_float_atomics),
        partial(lower_block_floats, program=program, features=features),
        *[with_callees(split_wide_atomics)] if facts.narrow_atomics else [],
        defer_fault_reports,
        with_callees(expand_ops),
        with_callees(hide_from_driver),
        with_callees(simplify),
        unnest,
    )
    return code._replace(body=merge_accesses(body, program, facts), lanes=1)


def _fit_block(code: GpuCode, threads: int, features: GpuFeatures) -> GpuCode:
    """Give a placed block the language's barriers, subgroups and sizes, on hardware that promises less."""
    body, size = code.body, features.subgroup_size
    has_subgroups = bool(syncs_of(body, Scope.SUBGROUP))
    if has_subgroups or syncs_of(body, Scope.GROUP) or threads > features.most_threads:
        unit = max(size, SUBGROUP_SIZE) if has_subgroups else 1
        padded = threads + -threads % unit
        together = Scope.SUBGROUP if size == SUBGROUP_SIZE and features.reconverges else Scope.GROUP
        body = _run(
            body,
            partial(with_local_ids, threads=threads, padded=padded),
            partial(keep_in_lockstep, threads=padded, least_scope=together),
            partial(lower_subgroups, threads=padded, hardware_size=size),
            simplify,
        )
        if (threads := folded_size(padded, features.most_threads, unit)) < padded:
            body = _run(body, partial(fold_block, threads=padded, hardware_threads=threads))
        body = _finish(
            with_hardware_ids(body, threads, follows_subgroups=has_subgroups and size > 1),
            1,
            narrows_scalars=True,
        )
        code = code._replace(block_threads=threads)
    halved = () if features.has_64_bit_atomics else {s.buffer for s in nodes.walk(body) if is_wide(s)}
    body, group_bytes = spill_shared(body, features.shared_bytes, barred=halved)
    return code._replace(body=body, group_bytes=group_bytes)


def _finish(body: Body, lanes: int, *, narrows_scalars: bool) -> Body:
    return _run(body, simplify, partial(narrow_integers, lanes=lanes, scalars=narrows_scalars), simplify)


def _run(body: Body, *passes: Callable[[Body], Body]) -> Body:
    given = used_values(body) - introduced_in(body) if check_each_pass else ()
    for step in passes:
        body = step(body)
        if check_each_pass:
            buffers = {access.buffer for access in nodes.find(body, nodes.Access)} | {*effects_of(body).read}
            check_structure(Program("", (*given, *buffers), body))
    return body
