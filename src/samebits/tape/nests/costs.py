"""The cost model: whether a loop is quicker as one kernel or as launches, and who shares its work.

Times are rough nanoseconds, and only choose between ways to the same bits. A nest works at the real lengths,
and launches at their bounds.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import cache
from math import ceil, inf, prod
from typing import NamedTuple

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS, Capabilities
from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ir.types import I64
from samebits.tape.fusion.lanes import lanes_of
from samebits.tape.fusion.materialization import work_of
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import LEAVES, Node, Shape, Sharing, Tape
from samebits.tape.nests.dependence import InTurn, made_in, why_serial
from samebits.tape.nests.ensembles import is_ensemble, iterates_on_arrays, walks_in_step
from samebits.tape.nests.indices import (
    MOST_REGISTERS,
    coefficient,
    folded_shape,
    is_small,
    most,
    offsets_of,
    unknown,
)
from samebits.tape.nests.team import LARGEST_GROUP
from samebits.tape.primitives.folds import Scan
from samebits.tape.primitives.sorting import Nonzero


class Rates(NamedTuple):
    launch: float
    wake: float  # of the other compute units
    statement: float  # an array statement of a team, besides its elements
    op: float
    access: float
    link: float  # of a chain of `fma`
    wait: float  # for memory, each time that a team's threads all take an element of a statement
    grid_sync: float


RATES = {
    SIMD_WORKERS: Rates(
        launch=50, wake=3000, statement=5, op=0.3, access=0.4, link=1.3, wait=0.5, grid_sync=inf
    ),
    SIMT_GROUPS: Rates(
        launch=3300, wake=0, statement=300, op=3, access=25, link=20, wait=250, grid_sync=2500
    ),
}

_VECTOR_LANES = 8
_GROUP_TEAMS = 1, SUBGROUP_SIZE, 128, LARGEST_GROUP
_GRID_TEAMS = 16 * LARGEST_GROUP, 64 * LARGEST_GROUP
_FILLING_ELEMENTS = 1 << 19
_UNKNOWN_TURNS, _UNKNOWN_OUTER_TURNS, _UNKNOWN_LENGTH = 32, 1000, 16
_USELESS_BOUND = 1 << 32
_FEWEST_LANES, _FEWEST_PRIVATE = 16, 4
_MOST_AXES = 3
_MOST_NODES, _MOST_STATEMENTS, _MOST_OPERANDS = (
    2500,
    48,
    100,
)  # which bound the time to compile, and the launch
_SCALARS_PER_NODE = 3  # since they compile more slowly as many small kernels than as one
_MOST_WITH_LONG_BODY = 128  # operands, which must fit the parameters of a launch
_STATEMENTS = nodes.Update, nodes.Scatter, nodes.Reduce, nodes.MatMul, nodes.Check, nodes.Unfused


class Choice(NamedTuple):
    time: float
    sharing: Sharing | None = None  # None unless it is a nest
    is_lanes: bool = False


def worked_shape(node: Node) -> Shape:
    """That of the elements which a node visits."""
    match node:
        case nodes.Update():
            return node.operands[1].shape
        case nodes.Scatter():
            return broadcast_shape(node.operands[1:])
        case nodes.Reduce() | nodes.MatMul():
            return node.shape + folded_shape(node)
        case nodes.Unfused():
            return max((each.shape for each in node.operands), key=len, default=())
    return () if isinstance(node, (*LEAVES, nodes.Result, nodes.Compound)) else node.shape


def is_wide(node: Node) -> bool:
    return not is_small(worked_shape(node))


def has_lanes(loop: nodes.Iterated) -> bool:
    """Whether the fuser can keep arrays of the state in registers that a nest would store, or in lanes."""
    inner = nodes.within(loop)
    if any(node.lengths for node in inner):
        return False
    largest = max(each.size for each in loop.operands)
    if largest <= 1 or (lanes := lanes_of(loop)) is None:
        return False
    is_plain = not any(
        prod(worked_shape(node)) > largest
        or isinstance(node, nodes.Scatter)
        or (isinstance(node, nodes.Update) and node.moved)
        for node in inner
    )
    return prod(lanes) >= _FEWEST_LANES or (is_plain and (bool(lanes) or largest > MOST_REGISTERS))


def _fills_a_gpu(node: Node) -> bool:
    """Whether it always visits so many elements that its own launch, with wide accesses, beats any team."""
    shape = worked_shape(node)
    return isinstance(node, nodes.Apply) and symbolic.is_static(shape) and prod(shape) >= _FILLING_ELEMENTS


def _is_nonzero(node: Node) -> bool:
    return isinstance(node, nodes.PrimitiveCall) and isinstance(node.primitive, Nonzero)


def _is_stored(node: Node, tape: Tape) -> bool:
    return isinstance(node, _STATEMENTS) or (bool(node.shape) and node in tape.outputs)


def obstacle_in(loop: Node, *, may_be_long: bool = False) -> str:
    """Why the loop cannot be one kernel; else an empty string."""
    inner = nodes.within(loop)
    for node in inner:
        if isinstance(node, nodes.PrimitiveCall) and isinstance(scan := node.primitive, Scan):
            if not (scan.exclusive or scan.reverse or (scan.type.is_float and scan.type.size < 4)):
                continue
        if _is_nonzero(node) and len(node.operands[0].shape) == 1:
            continue
        if isinstance(node, nodes.Result) and node.position and _is_nonzero(node.operands[0]):
            return "`nonzero` counts in kernels of its own"
        if isinstance(node, nodes.Unfused | nodes.Sweep | nodes.Map):
            return f"`{getattr(node, 'name', type(node).__name__.lower())}` has kernels of its own"
        if isinstance(node, nodes.Scatter) and node.op == "add" and node.type.is_float:
            if prod(worked_shape(node)) != 1 or node.type.size < 4:
                return "an exact sum has kernels of its own"
    arrays = sum(not isinstance(used, LEAVES) for used in loop.uses())
    is_long = arrays > _MOST_WITH_LONG_BODY if may_be_long else arrays > _MOST_OPERANDS or _is_long(loop)
    return "its body is long" if is_long else ""


def _is_long(loop: Node) -> bool:
    inner = nodes.within(loop)
    statements = sum(is_wide(node) for node in inner if isinstance(node, _STATEMENTS))
    statements += sum(not is_small(each.shape) for each in loop.operands)
    scalars = sum(isinstance(node, nodes.Apply | nodes.Constant) and not node.shape for node in inner)
    length = len(inner) - scalars + scalars // _SCALARS_PER_NODE
    return length > _MOST_NODES or statements > _MOST_STATEMENTS or len(loop.uses()) > _MOST_OPERANDS * 4


class CostModel:
    """The loops that are `apart` stay loops of launches."""

    def __init__(self, tape: Tape, device: Capabilities, apart: Container[Node] = ()) -> None:
        self._device, self._rates, self._apart = device, RATES[device.execution], apart
        self._is_simd = device.execution is SIMD_WORKERS
        self._turns: dict[Node, int] = {}  # of each loop
        self._counters: dict[Node, int] = {}  # in a middle turn
        self._repeats: dict[Node, int] = {}  # how often each node is computed
        self._survey(tape, 1)
        self.why_serial, self.best = cache(why_serial), cache(self._best)
        self._in_team = cache(self._tape_in_team)

    # Usual sizes

    def _survey(self, tape: Tape, repeats: int) -> None:
        self._repeats.update(dict.fromkeys((*tape.inputs, *tape.nodes), repeats))
        for node in tape.nodes:
            turns = 1
            if isinstance(node, nodes.Loop):
                turns = self._usual(integer_of(node.operands[0]))
                self._counters[node.body.inputs[0]] = turns // 2
            elif isinstance(node, nodes.Iterated):
                turns = _UNKNOWN_TURNS
            elif isinstance(node, nodes.Bounded) and node.operands[0] in self._counters:
                self._counters[node] = self._counters[node.operands[0]]
            elif isinstance(node, nodes.Constant) and node.form == (I64, ()):
                self._counters[node] = integer_of(node)
            self._turns[node] = turns
            for inner in node.tapes():
                self._survey(inner, repeats * turns)

    def turns_of(self, loop: nodes.Iterated) -> int:
        return self._turns[loop]

    def _usual(self, number: int) -> int:
        """Lengths that each turn takes from the data are guessed to divide their bound among them."""
        unknowns = [node for node in symbolic.nodes_in([number]) if node not in self._counters]
        if not unknowns:
            return max(symbolic.substituted(number, self._counters.__getitem__), 1)
        bound, repeats = most(number), max(self._repeats.get(node, 1) for node in unknowns)
        if bound >= _USELESS_BOUND:
            return _UNKNOWN_OUTER_TURNS if repeats == 1 else _UNKNOWN_TURNS
        return max(min(max(bound // repeats, _UNKNOWN_LENGTH), bound), 1)

    # The choice

    def _best(self, loop: nodes.Iterated) -> Choice:
        launch, turns = self._rates.launch, self._turns[loop]
        if has_lanes(loop):
            return Choice(launch + turns * self._launched(loop.body, launch=0), is_lanes=True)
        stored = sum(
            bool(output.shape) and not isinstance(output, _STATEMENTS) for output in loop.body.outputs
        )
        decisions = 1 + isinstance(loop, nodes.While)
        choices = [Choice(turns * (launch * (decisions + stored) + self._launched(loop.body, launch)))]
        if loop in self._apart:
            return choices[0]
        if not obstacle_in(loop):
            choices += self._nests(loop)
        if turns >= _FEWEST_PRIVATE and is_ensemble(loop) and not obstacle_in(loop, may_be_long=True):
            # However long the body is, one kernel costs less than launching it for each turn.
            choices += (each for each in self._nests(loop) if each.sharing and each.sharing.parallel)
            choices += [self._private(loop)] if iterates_on_arrays(loop) else []
        return min(choices, key=lambda choice: choice.time)

    def _private(self, loop: nodes.Iterated) -> Choice:
        device, rates = self._device, self._rates
        time = self._in_team(loop.body, 1)[0] * self._crowding(_VECTOR_LANES if self._is_simd else 1)
        time *= 1 if walks_in_step(loop) else 2
        threads = device.compute_units * _VECTOR_LANES if self._is_simd else device.saturating_threads
        time = rates.launch + rates.wake + time * ceil(self._turns[loop] / threads)
        return Choice(time - _MOST_AXES, Sharing(1, (loop,), frozenset(), is_private=True))

    def _nests(self, loop: nodes.Iterated) -> Iterator[Choice]:
        rates, device = self._rates, self._device
        # Not every driver can repeat a launch that has grid syncs.
        is_barred = self._is_simd or self._repeats[loop] > 1
        for team in () if is_barred or any(map(_fills_a_gpu, nodes.walk(loop.body))) else _GRID_TEAMS:
            time, shared = self._loop_in_team(loop, team)
            yield Choice(3 * rates.launch + time, Sharing(team, (), shared))
        for team in (1, _VECTOR_LANES) if self._is_simd else _GROUP_TEAMS:
            time, shared = self._loop_in_team(loop, team)
            yield Choice(rates.launch + time, Sharing(team, (), shared))
            teams = device.compute_units if self._is_simd else device.saturating_threads // team
            parallel = list[nodes.Loop]()
            for parallel_loop in self._perfect_nest(loop):
                parallel.append(parallel_loop)
                time, shared = self._in_team(parallel_loop.body, team)
                turns = prod(self._turns[each] for each in parallel)
                if team == 1:
                    time *= self._neighbouring_threads(parallel_loop)
                time = rates.launch + rates.wake + time * ceil(turns / teams)
                yield Choice(time - len(parallel), Sharing(team, tuple(parallel), shared))

    def _perfect_nest(self, loop: Node) -> Iterator[nodes.Loop]:
        """The loops with independent turns, while each is all that the one around it does."""
        for _ in range(_MOST_AXES):
            if not isinstance(loop, nodes.Loop) or self.why_serial(loop):
                return
            yield loop
            body, state = loop.body.nodes, set(loop.body.inputs[1:])
            *before, loop = [loop, *(node for node in body if not isinstance(node, (nodes.Result, *LEAVES)))]
            if any(node.shape or node.tapes() or state.intersection(node.uses()) for node in before[1:]):
                return
            if not before or not isinstance(loop, nodes.Loop):
                return
            if most(integer_of(loop.operands[0])) > (1 if self._is_simd else 4) * self._turns[loop]:
                return  # too many threads would be idle

    def _neighbouring_threads(self, loop: nodes.Loop) -> float:
        """What a thread's time is multiplied by: lanes gain on a CPU, and rows of their own lose on a GPU."""
        if any(map(is_wide, nodes.walk(loop.body))):
            return 1 if self._is_simd else 4
        return 0.3 if self._is_simd and _is_vectorizable(loop) else 1

    # In a nest

    def _tape_in_team(self, tape: Tape, team: int) -> tuple[float, frozenset[nodes.Iterated]]:
        """With the loops whose turns the team should share."""
        total, shared = 0.0, frozenset[nodes.Iterated]()
        for node in tape.nodes:
            if isinstance(node, nodes.Iterated):
                time, inner = self._loop_in_team(node, team)
            elif isinstance(node, nodes.Cond):
                times, inners = zip(*(self._in_team(arm, team) for arm in node.tapes()), strict=True)
                time, inner = max(times), frozenset().union(*inners)
            else:
                sizes = tuple(map(self._usual, worked_shape(node)))
                time, inner = self._node(node, sizes, team), frozenset()
                if self._is_simd and is_wide(node) and isinstance(node, nodes.Gather | nodes.Reduce):
                    time *= 4  # kernels split a row where it wraps, and have wider trees
                if _is_stored(node, tape):
                    time += self._statement(node, sizes, team)
            total, shared = total + time, shared | inner
        return total, shared

    def _loop_in_team(self, loop: nodes.Iterated, team: int) -> tuple[float, frozenset[nodes.Iterated]]:
        (time, shared), turns, rates = self._in_team(loop.body, team), self._turns[loop], self._rates
        time = turns * (time + rates.op)
        if team > 1 and isinstance(loop, nodes.Loop) and not self.why_serial(loop):
            has_rows = team > LARGEST_GROUP and any(map(is_wide, nodes.walk(loop.body)))  # too many to keep
            if _is_vectorizable(loop) if self._is_simd else not has_rows:
                each = (self._in_team(loop.body, 1)[0] + rates.op) * self._crowding(team)
                each *= max(self._neighbouring_threads(loop), 1)
                syncs = rates.grid_sync if team > LARGEST_GROUP else rates.statement
                if (apart := syncs + ceil(turns / team) * each) < time:
                    return apart, frozenset([loop])
        return time, shared

    def _statement(self, node: Node, sizes: Shape, team: int) -> float:
        rates = self._rates
        is_grid = team > LARGEST_GROUP  # whose threads find nothing in their own unit's cache
        syncs = rates.grid_sync if is_grid and not isinstance(node, nodes.Check) else 0
        if team == 1 or not is_wide(node):
            return syncs * isinstance(node, nodes.Update | nodes.Scatter)
        return syncs + rates.statement + ceil(prod(sizes) / team) * rates.wait * (1 + is_grid)

    def _crowding(self, team: int) -> float:
        """How much longer an instruction takes for all of a team than for one thread."""
        return 1 if team == 1 else 2 if self._is_simd else 1 + min(team, LARGEST_GROUP) / 256

    def _node(self, node: Node, sizes: Shape, team: int) -> float:
        rates, count = self._rates, prod(sizes)
        if isinstance(node, (*LEAVES, nodes.Result, nodes.Reshape)):
            return 0
        if isinstance(node, nodes.MatMul):
            return ceil(count / sizes[-1] / team) * sizes[-1] * rates.link * self._crowding(team)
        if _is_nonzero(node):
            return count * (rates.op + rates.access)
        if isinstance(node, nodes.Apply):
            each = rates.op * work_of(node.op, node.operands, node.type)
        elif isinstance(node, nodes.Unfused):
            each = rates.access * count.bit_length()
        else:
            each = rates.op if isinstance(node, nodes.Bounded | nodes.Check | nodes.Reduce) else rates.access
        if not is_wide(node) or (isinstance(node, nodes.Scatter) and node.op != "put"):
            return count * each
        if team > 1 and isinstance(node, nodes.View | nodes.Update):  # a statement's accesses overlap
            each = min(each, rates.op * 2)
        return ceil(count / team) * each * self._crowding(team)

    # As launches

    def _launched(self, tape: Tape, launch: float) -> float:
        total = 0.0
        for node in tape.nodes:
            if isinstance(node, nodes.Loop | nodes.While) and launch:
                total += self.best(node).time
            elif node.tapes():
                total += launch + self._turns[node] * max(
                    self._launched(each, launch) for each in node.tapes()
                )
            else:
                launches = isinstance(node, _STATEMENTS) + (isinstance(node, nodes.Reduce) and is_wide(node))
                total += launch * launches + self._on_device(node, is_stored=_is_stored(node, tape))
        return total

    def _on_device(self, node: Node, *, is_stored: bool) -> float:
        sizes, units = (
            tuple(max(most(extent), 1) for extent in worked_shape(node)),
            self._device.compute_units,
        )
        team = _VECTOR_LANES if self._is_simd else _GROUP_TEAMS[-1]
        time = self._node(node, sizes, team)
        time += ceil(prod(sizes) / team) * self._rates.wait * isinstance(node, _STATEMENTS)
        if _is_nonzero(node):  # by bit sets, in three launches
            time /= SUBGROUP_SIZE if self._is_simd else team
            return min(time, time / units + self._rates.wake / 8) + 2 * self._rates.launch

        time += ceil(prod(sizes) / team) * self._rates.wait * is_stored
        if isinstance(node, nodes.MatMul) and min(node.shape[-2:], key=most) != 1:
            time /= 8  # by tiles
        if isinstance(node, nodes.MatMul) and node.size == 1:
            return time / self._crowding(team)
        # Several nodes share a launch, and so its waking.
        return min(time, time / units + self._rates.wake / 8) if time < inf else time


def _is_vectorizable(loop: nodes.Loop) -> bool:
    """Whether its turns are scalar work, cannot fault, and mostly walk along rows together."""
    inner = list(nodes.walk(loop.body))
    if any(
        is_wide(node) or isinstance(node, nodes.Check | nodes.While | nodes.Gather | nodes.Scatter)
        for node in inner
    ):
        return False
    turn = InTurn(loop, counter := unknown(0, integer_of(loop.operands[0]) - 1))
    windows = [node for node in inner if isinstance(node, nodes.View | nodes.Update) and node.moved]
    jumps = sum(
        coefficient(turn.number(offset), counter)
        not in ((-1, 0, 1) if axis == len(node.window) - 1 else (0,))
        for node in windows
        for axis, offset in offsets_of(node).items()
    )
    return 4 * jumps <= len(windows) and not has_ragged_loops(loop)


def has_ragged_loops(loop: nodes.Iterated) -> bool:
    """Whether its turns have loops of unequal lengths, with too little arithmetic for lanes to gain."""
    inner = [node for node in nodes.walk(loop.body) if isinstance(node, nodes.Iterated)]
    counts = (integer_of(node.operands[0]) for node in inner if isinstance(node, nodes.Loop))
    searches = (node.results for node in inner if isinstance(node, nodes.While))
    return not made_in(loop.body).isdisjoint(symbolic.nodes_in(counts)) or not all(
        any(type_.is_float for type_, _ in state) for state in searches
    )
