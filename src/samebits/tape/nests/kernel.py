"""Write a nest's loops and branches, and the kernel around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import NamedTuple

from samebits.backends.capabilities import SIMD_WORKERS, Capabilities
from samebits.backends.protocol import Geometry
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.types import I64
from samebits.ir.validate import PORTABLE_LIMITS, validate
from samebits.passes.core.lowered import unflatten
from samebits.runtime.geometry import DEFAULT_GROUP_SIZES
from samebits.tape.buffers.bindings import Arguments
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.fusion.tasks import results_of
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Nest, Node, Shape, Tape
from samebits.tape.ir.primitive import Form
from samebits.tape.nests.arrays import Arrays, Held
from samebits.tape.nests.checks import steps_of_state
from samebits.tape.nests.costs import has_ragged_loops, is_wide
from samebits.tape.nests.ensembles import rows_of_turn
from samebits.tape.nests.indices import most
from samebits.tape.nests.statements import Statements, is_prefix, passed_on
from samebits.tape.nests.team import LARGEST_GROUP, Team, chunk_of

_MOST_THREADS = 1 << 26
_RUNS_PER_WORKER = 64  # of consecutive turns, which evens out turns of unequal length
_MOST_SCRATCH_BYTES = 1 << 22  # for each compute unit, unless one team needs more
_LANE_BYTES = 1 << 22  # of a thread's local memory, which a CPU keeps for each lane of each worker
_THREAD_BYTES = 1 << 12  # and which a GPU's driver reserves for every thread that it could ever hold

# Writes the assert for a check, given its value, the element's number and the details.
Reporter = Callable[[Builder, nodes.Check, Value, Value, Sequence[Value]], None]


class NestKernel(NamedTuple):
    """The program takes the allocations, then arrays of the `scratch` forms, then parameters and sizes."""

    program: Program
    geometry: Geometry
    allocations: list[Allocation]
    scratch: list[Form]
    sizes: Arguments


def kernel_of(
    nest: Nest, operands: Sequence[Place], results: Sequence[Place], device: Capabilities, report: Reporter
) -> NestKernel:
    extents = tuple(max(most(integer_of(loop.operands[0])), 1) for loop in nest.sharing.parallel)
    write = partial(_Writer, nest, operands, results, device.execution is SIMD_WORKERS, report, extents)
    is_ragged = device.execution is SIMD_WORKERS and any(map(has_ragged_loops, nest.sharing.parallel))
    is_ragged &= not nest.sharing.is_private
    if extents and nest.sharing.team == 1 and prod(extents) <= _MOST_THREADS and not is_ragged:
        writer = write(has_runs=False)
        if not writer.arrays.scratch:
            return writer.kernel(Geometry(extents, DEFAULT_GROUP_SIZES[len(extents)]), None, 0)
    writer, size = write(has_runs=True), nest.sharing.team
    each = sum(buffer.type.size * length for buffer, length in writer.arrays.scratch.items())
    busy = (
        device.compute_units * _RUNS_PER_WORKER
        if writer.team.is_simd
        else max(2 * device.saturating_threads // size, 1)
    )
    room = _MOST_SCRATCH_BYTES * (4 if nest.sharing.is_private else 1)
    teams = min(prod(extents), busy, device.compute_units * max(room // (each + 1), 1))
    group = min(size, LARGEST_GROUP) if size > 1 or teams == 1 or writer.team.is_simd else 0
    return writer.kernel(
        Geometry((teams * size,), (group or DEFAULT_GROUP_SIZES[1][0],)), group or None, teams
    )


class _Writer(Statements):
    """With `has_runs`, each team takes a run of the parallel turns. Else each turn is a thread."""

    def __init__(
        self,
        nest: Nest,
        operands: Sequence[Place],
        results: Sequence[Place],
        is_simd: bool,
        report: Reporter,
        extents: Shape,
        *,
        has_runs: bool,
    ) -> None:
        b, work, self._sharing = Builder(), nest.work, nest.sharing
        local_bytes = (_LANE_BYTES if is_simd else _THREAD_BYTES) if nest.sharing.is_private else 0
        arrays = Arrays(Team(b, nest.sharing.team, is_simd=is_simd), _trusted(work), local_bytes)
        super().__init__(arrays, _indexed(nest), partial(report, b))
        self._extents, self._has_runs, self._ids = extents, has_runs, list[Value]()
        self._site = nest.span
        if nest.sharing.is_private:
            self.copied = rows_of_turn(nest.sharing.parallel[0])
        self._may_fault = nodes.may_fault(nest)
        for place in (*operands, *results):
            arrays.arguments.setdefault(place.allocation, Buffer("array", place.allocation.type, (None,)))
        self._parameters = [Value(node.type) for node in nest.parameters]
        arrays.held = {node: [value] for node, value in zip(nest.parameters, self._parameters, strict=True)}
        for node, place in zip(work.inputs, operands, strict=True):
            arrays.held[node] = place
            if not node.shape:
                arrays.held[node] = arrays.scalars(node)
        self.tape(work, results)

    def kernel(self, geometry: Geometry, group: int | None, teams: int) -> NestKernel:
        arrays = self.arrays
        parameters, filling, sizes = arrays.sizes.filled(self._site)
        program = Program(
            "nest",
            (*arrays.arguments.values(), *arrays.scratch, *self._parameters, *parameters),
            [*filling, *self.b.finish()],
            len(geometry.threads),
            (group,) if group else None,
            "unchecked",
            keeps_axis_order=True,
        )
        validate(program, PORTABLE_LIMITS._replace(local_bytes=_LANE_BYTES))
        scratch = [
            Form(buffer.type, (length, teams) if arrays.has_columns else (teams, length))
            for buffer, length in arrays.scratch.items()
        ]
        return NestKernel(program, geometry, list(arrays.arguments), scratch, sizes)

    def compound(self, node: nodes.Compound) -> None:
        arrays, team, used = self.arrays, self.team, results_of(self.frame.tape)[node]
        results = [used.get(position) or Node(*form, ()) for position, form in enumerate(node.results)]
        if isinstance(node, nodes.Cond):
            homes, write = self._homes_of_branch(node, results), partial(self._branch, node)
        else:
            assert isinstance(node, nodes.Iterated)
            homes = self._homes_of_state(node, results)
            first = [
                [] if home else arrays.scalars(each)
                for each, home in zip(node.operands[1:], homes, strict=True)
            ]
            write = partial(self._loop, node, first)
        found: Sequence[Held]
        if team.is_alone or not any(homes) or self._needs_team(node):
            found = write(homes)
        else:  # each of its stores would need barriers
            found = [home or arrays.new(*result.form) for home, result in zip(homes, results, strict=True)]
            with team.stopping_together(nodes.may_fault(node)), team.leader():
                for result, home, slot, scalars in zip(results, homes, found, write(homes), strict=True):
                    if not home and isinstance(slot, Place):
                        arrays.held[result] = scalars
                        arrays.fill(slot, result)
        arrays.held.update(zip(results, found, strict=True))
        for result, home in zip(results, homes, strict=True):
            arrays.held[result] = home or arrays.scalars(result)

    def _needs_team(self, node: Node) -> bool:
        inner = nodes.within(node)
        return any(
            is_wide(each) or each in self._sharing.parallel or each in self._sharing.shared for each in inner
        )

    # Where results lie

    def _homes_of_state(self, node: nodes.Iterated, results: Sequence[Node]) -> list[Place | None]:
        homes, kept = list[Place | None](), [*self.needed(), *node.body.captured]
        for operand, result in zip(node.operands[1:], results, strict=True):
            home, taken = None, {each.allocation for each in homes if each}
            if not self.is_in_registers(result.form):
                home = self.owned(operand)
                if not home or operand in kept or home.allocation in taken:
                    self.arrays.fill(home := self.new(result, homes), operand)
            homes.append(home)
        for home in filter(None, homes):
            self.set_aside((each for each in kept if each.shape), home)
        return homes

    def _homes_of_branch(self, node: nodes.Cond, results: Sequence[Node]) -> list[Place | None]:
        homes, kept = list[Place | None](), self.needed()
        for position, result in enumerate(results):
            home, taken = None, {each.allocation for each in homes if each}
            if not self.is_in_registers(result.form):
                places = [self.owned(each) for each in passed_on(node, position) if each not in kept]
                if any(is_prefix(arm.outputs[position]) for arm in node.tapes()):
                    places.append(self.frame.homes.get(result))
                home = next((each for each in places if each and each.allocation not in taken), None)
                self.set_aside(kept, home := home or self.new(result, homes))
            homes.append(home)
        return homes

    # Control flow

    def _branch(self, node: nodes.Cond, homes: Sequence[Place | None]) -> list[list[Value]]:
        b, (condition,) = self.b, self.arrays.scalars(node.operands[0])
        variables = [
            [SsaVariable() for _ in range(0 if home else prod(form.shape))]
            for home, form in zip(homes, node.results, strict=True)
        ]
        with b.branch(condition) as branch:
            for number in self.team.arms(branch):
                self._write(variables, self.tape(node.tapes()[number], homes))
        return self._taken(variables)

    def _write(self, variables: Sequence[Sequence[SsaVariable]], values: Sequence[Sequence[Value]]) -> None:
        for own, scalars in zip(variables, values, strict=True):
            for variable, scalar in zip(own, scalars, strict=True):
                self.b.write(variable, scalar)

    def _taken(self, variables: Sequence[Sequence[SsaVariable]]) -> list[list[Value]]:
        values = [list(map(self.b.read, own)) for own in variables]
        for variable in (each for own in variables for each in own):
            self.b.forget(variable)
        return values

    def _loop(
        self, node: nodes.Iterated, first: Sequence[Sequence[Value]], homes: Sequence[Place | None]
    ) -> list[list[Value]]:
        b, arrays, team, body = self.b, self.arrays, self.team, node.body
        (head,), is_counted = arrays.scalars(node.operands[0]), isinstance(node, nodes.Loop)
        variables = [list(map(b.variable, scalars)) for scalars in first]
        carried = [each for own in variables for each in own]

        def turn(counter: Value | None = None) -> Value:
            """Gives a while loop's flag."""
            state = [home or list(map(b.read, own)) for home, own in zip(homes, variables, strict=True)]
            arrays.held.update(zip(body.inputs, [[counter], *state] if counter else state, strict=True))
            with team.turn():
                outputs = self.tape(body, homes if counter else [None, *homes])
            self._write(variables, outputs[not counter :])
            return head if counter else outputs[0][0]

        team.settle()
        has_loops = any(isinstance(each, nodes.Iterated) or is_wide(each) for each in nodes.walk(body))
        is_brief = is_counted and not has_loops
        arrays.poll_if(most(integer_of(node.operands[0])) if is_brief else I64.highest, node.span)
        if node in self._sharing.parallel:
            self._across_launch(node, head, turn)
        elif node in self._sharing.shared and not team.is_alone:
            self._across_team(node, head, turn)
        elif is_counted:
            with b.count(0, head, 1, *carried) as counter:
                turn(counter)
        else:
            with b.when(head), b.loop(*carried) as done, b.unless(turn()):
                b.jump(done)
        return self._taken(variables)

    def _across_team(self, node: Node, count: Value, turn: Callable[[Value], object]) -> None:
        b, team, may_fault = self.b, self.team, nodes.may_fault(node)
        self.arrays.is_private = True
        with team.stopping_together(may_fault), team.alone():
            if may_fault:
                with b.count(*chunk_of(b, count, team.own, team.size), 1) as counter:
                    turn(counter)
            else:
                team.share(count, turn)
        self.arrays.is_private = False

    def _across_launch(self, loop: Node, count: Value, turn: Callable[[Value], object]) -> None:
        b, inner, size = self.b, self._extents[1:], self.team.size
        axis = self._sharing.parallel.index(loop)
        if self._has_runs and not axis:
            self.arrays.row = b.query("group_id" if size > 1 else "global_id")
            teams, total = (
                b.query("num_groups" if size > 1 else "num_threads"),
                b.op("mul", count, self.arrays.integer(prod(inner))),
            )
            with b.count(*chunk_of(b, total, self.arrays.row, teams), 1) as number:
                self._ids = unflatten(b, number, [1, *map(self.arrays.integer, inner)])
                turn(self._ids[0])
            return
        counter = self._ids[axis] if self._has_runs else b.query("global_id", axis)
        is_whole = integer_of(loop.operands[0]) == self._extents[axis]
        with nullcontext() if is_whole else b.when(b.op("lt", counter, count)):
            turn(counter)


def _trusted(work: Tape) -> set[Node]:
    """The bounds that no other kernel's check stands behind: a GPU runs this one even if that has failed."""
    inner = list(nodes.walk(work))
    checked = {node.span for node in inner if isinstance(node, nodes.Check)}
    counters = {node.body.inputs[0] for node in inner if isinstance(node, nodes.Loop)}
    counters.update(*(_turn_numbers(node) for node in inner if isinstance(node, nodes.While)))
    trusted = set[Node]()
    for node in inner:
        if isinstance(node, nodes.Bounded):
            if not counters.isdisjoint(symbolic.nodes_in([integer_of(node.operands[0])])):
                counters.add(node)
            elif node.span in checked:
                trusted.add(node)
    return trusted | counters


def _turn_numbers(loop: nodes.While) -> list[Node]:
    """The inputs of its body that count from zero."""
    steps, pairs = steps_of_state(loop), zip(loop.body.inputs, loop.operands[1:], strict=True)
    return [given for given, first in pairs if steps.get(given) == 1 and integer_of(first) == 0]


def _indexed(nest: Nest) -> set[Form]:
    stores = (node for node in nodes.walk(nest.work) if isinstance(node, nodes.Update | nodes.Scatter))
    forms = {node.form for node in stores if isinstance(node, nodes.Scatter) or node.moved or node.lengths}
    return forms.union(*(loop.results for loop in (*nest.sharing.parallel, *nest.sharing.shared)))
