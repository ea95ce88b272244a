"""The steps from a tape to launches, in order. None of them changes a value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from samebits.tape.buffers.memory import Place
from samebits.tape.buffers.placement import Placement
from samebits.tape.buffers.schedule import Schedule
from samebits.tape.fusion.grouping import group_tasks
from samebits.tape.fusion.lowering import Lowering
from samebits.tape.fusion.materialization import Materialization
from samebits.tape.fusion.options import Options
from samebits.tape.fusion.rows import RowFusion
from samebits.tape.fusion.tasks import Tasks
from samebits.tape.ir.nodes import MatMul, Node, Reduce, Tape
from samebits.tape.ir.validate import validate
from samebits.tape.nests.forming import form_nests
from samebits.tape.nests.rewriting import Remarks
from samebits.tape.transforms.batching import remove_maps
from samebits.tape.transforms.expansion import expand
from samebits.tape.transforms.loops import prepare_loops
from samebits.tape.transforms.padding import pad
from samebits.tape.transforms.strips.mining import strip_mine

check_tapes = False  # the tests validate each tape, before and after its rewriting


def schedule_for(
    tape: Tape, scalars: Sequence[int], inputs: Sequence[Place], homes: Sequence[Place], options: Options
) -> Schedule:
    """The inputs at the positions `scalars` are passed by value. The others lie in `inputs`."""
    if check_tapes:
        validate(tape)
    remarks: Remarks = {}

    def with_nests(tape: Tape) -> Tape:
        return (
            form_nests(prepare_loops(tape), scalars, options.capabilities, remarks) if options.fused else tape
        )

    padded = pad(with_nests(tape))
    batched = remove_maps(padded, keeps_lanes=options.fused)
    nested = batched if batched is padded else with_nests(batched)
    expanded = expand(strip_mine(nested, options), scalars, options)
    if check_tapes:
        validate(expanded.tape)
    schedule = Schedule(expanded, options, remarks)
    schedule.given = {place.allocation for place in (*inputs, *homes)}
    given = dict(zip(expanded.tape.inputs, inputs, strict=True))
    schedule.items = plan(schedule, expanded.tape, given, homes).items
    return schedule


def plan(
    schedule: Schedule, tape: Tape, given: dict[Node, Place], homes: Sequence[Place], turns: int = 0
) -> Placement:
    """One tape, without those nested in it. In the body of so many `turns`, the first input counts them."""
    materialization = Materialization(tape, schedule.lanes, schedule.options)
    schedule.stored |= materialization.stored

    folds = (node for node in tape.nodes if isinstance(node, Reduce | MatMul))
    unrolled = set(filter(schedule.has_steady_length, folds)) & materialization.may_unroll
    lowering = Lowering(schedule.terms, materialization.stored, unrolled.__contains__)
    lowering.splits_wraps = schedule.options.is_simd
    if turns:
        lowering.limits[tape.inputs[0]] = 0, turns - 1
    tasks = Tasks(materialization, lowering, schedule.number_check).of(tape)

    inputs = {given[node].allocation: node for node in tape.inputs}
    pairs = zip(tape.outputs, homes, strict=True)
    replaces = {output: inputs[home.allocation] for output, home in pairs if home.allocation in inputs}
    groups = group_tasks(tape, tasks, materialization, replaces)
    if schedule.options.fused:
        strides = {node: place.strides for node, place in given.items()}
        groups = RowFusion(materialization, lowering, strides, replaces).of(groups)

    state = tape.inputs if turns else ()
    return Placement(schedule, tape, lowering, groups, given, homes, partial(plan, schedule), state)
