"""Trace a Python loop once, as a `Loop` or a `While` of the tape.

What a turn changes is known only once it has been traced. So the body is traced again, with a state that
joins the values on entry and those at the end of the turn, until that state's outline stays the same.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import starmap
from typing import Any

from samebits.errors import LaunchError
from samebits.ir.types import BOOL, I64
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Constant, Node, Tape
from samebits.tape.ir.symbolic import Symbolic, at_most, bounds
from samebits.tracing.core.refusals import MismatchError
from samebits.tracing.core.state import MOST_TURNS, Location, Origin, builder, current
from samebits.tracing.core.storage import Storage
from samebits.tracing.core.tracer import ARRAY, Tracer
from samebits.tracing.python.flow import logs
from samebits.tracing.python.flow import paths as following
from samebits.tracing.python.flow.arms import Arm
from samebits.tracing.python.flow.counting import Counted
from samebits.tracing.python.flow.graph import PythonLoop
from samebits.tracing.python.flow.joins import Build, Join, Slot
from samebits.tracing.python.flow.numbers import is_number
from samebits.tracing.python.flow.paths import Followed, Path, Paths
from samebits.tracing.python.flow.writing import conditional_loop, counted_loop
from samebits.tracing.python.state.values import ANY, Contents

_MOST_PASSES = 8
_LONGEST_PERIOD = 3
_MOST_FOLDED_TURNS = 4096  # of a loop on constants alone, which Python works out at once
_MOST_RESHAPING_TURNS = 24  # that are unrolled so that each has arrays of fixed shapes
_MOST_LISTED_TURNS, _MOST_LISTED_NODES = 32, 2048  # that are unrolled so that a list has a known length
_MOST_GROWING_TURNS = 256  # that are unrolled so that an int may outgrow 64 bits

_UNNAMED = "what this loop changes"
_ENDLESS = Complaint(LaunchError, "this loop has taken 2**63 turns", "give it an end")


class NotYetError(Exception):
    """So many turns are better unrolled."""

    def __init__(self, turns: int, why: str) -> None:
        self.turns, self.why = turns, why


class _State:
    """A join of what a turn starts with, and how to put that in place."""

    def __init__(self, join: Join) -> None:
        self.join = join
        self.variables: dict[int, Build] = {}
        self.stack: list[Build] = []
        self.locations: dict[Location, Build] = {}

    def placed(self, path: Path) -> Path:
        for location, build in self.locations.items():
            location.replace(build())
        variables = [
            self.variables[at]() if at in self.variables else each for at, each in enumerate(path.variables)
        ]
        return Path(variables, [build() for build in self.stack] or path.stack, path.stored)


class KeptLoop:
    """`straight_turns` counts the turns so far; it is 0 if a run-time condition has guarded any."""

    def __init__(
        self, frame: Followed, loop: PythonLoop, entry: Path, iterator: Counted | None, straight_turns: int
    ) -> None:
        self._frame, self._loop, self._entry, self._iterator = frame, loop, entry, iterator
        self._straight_turns, self._site = straight_turns, frame.site_of(loop)
        self._start = loop.header + (iterator is not None)
        self._live = frame.graph.live[self._start]
        self._rooms: dict[Hashable, Any] = {}
        self._spent = dict(current().heap.spent)
        self._period = 1  # how many of Python's turns make one of the tape's

    @property
    def _count(self) -> int | None:
        return None if self._iterator is None else self._iterator.remaining // self._period

    def write(self, *, may_peel: bool) -> tuple[Paths, int]:
        """The paths after it, and the most turns that are left over."""
        self._may_peel = may_peel
        state, are_fixed, label = self._first_guess(), None, _UNNAMED
        for _ in range(_MOST_PASSES):
            asked = current().stand_ins_used
            body, paths = self._trace(state, are_fixed)
            if self._loop.repeat not in paths:
                raise NotYetError(1, "it takes one turn at most")
            if self._period < _LONGEST_PERIOD and self._swaps(body, paths[self._loop.repeat]):
                self._period += 1
                continue
            if logs.settle(body.after):
                state, are_fixed = self._first_guess(), None
                continue
            following = self._state_after(body, paths[self._loop.repeat], state)
            if not state.join.ragged:
                self._unroll_if_reshaping(following.join)
            with body.entered():
                outputs = _left_by_turn(following.join)
            inputs = [slot.node for slot in state.join.slots]
            fixed = [current().is_stand_in(output) for output in outputs]
            is_settled = following.join.outline == state.join.outline
            if is_settled and asked != current().stand_ins_used:
                is_settled = all(
                    each or not current().is_stand_in(node) for each, node in zip(fixed, inputs, strict=True)
                )
            if is_settled:
                return self._finish(following, body, paths), self._period - 1
            label = _growing(state.join, following.join)
            state, are_fixed = following, fixed
        fix = "append its parts to a list, and put them together after the loop"
        raise MismatchError(label, "takes another form at every turn", fix)

    # Finding the state

    def _first_guess(self) -> _State:
        """The numbers that it assigns, and the arrays that it wrote when it was last traced."""
        state = _State(Join([None, None], self._rooms))
        for number in sorted(self._live & self._frame.graph.assigned_in(self._loop)):
            if is_number(value := self._entry.variables[number]):
                state.variables[number] = state.join.value(
                    self._label(number), [value, value], is_forced=True
                )
        for storage in current().written_in.get(self._site, ()):
            if storage.scope.is_open:
                state.locations[storage] = following.join_location(state.join, storage, [storage.node] * 2)
        return state

    def _label(self, variable: int) -> str:
        return f"`{self._frame.names[variable]}`"

    def _origin(self, is_fixed: bool) -> Origin:
        return Origin(frozenset([self._site]), is_fixed and self._site not in current().hints.unbounded)

    def _trace(self, state: _State, are_fixed: Sequence[bool] | None) -> tuple[Arm, Paths]:
        trace, b, body, count = current(), builder(), Arm(), self._count
        initial = state.join.nodes_of(0)
        last = MOST_TURNS if count is None else count - 1
        trace.turns[self._site] = bounds(last)[1] + 1
        body.scope.turns *= trace.turns[self._site]
        with body.entered():
            counter = b.input(I64, ())
            is_fixed = count is None or trace.is_stand_in_number(count)
            trace.origins[counter] = self._origin(is_fixed)
            state.join.fill([b.input(*slot.form) for slot in state.join.slots])
            for at, (slot, node) in enumerate(zip(state.join.slots, initial, strict=True)):
                is_fixed = (not node or trace.is_stand_in(node)) and (not are_fixed or are_fixed[at])
                trace.origins[slot.node] = self._origin(is_fixed)
            if bounds(last)[1] > MOST_TURNS:
                last = symbolic.smaller(last, MOST_TURNS)
            turn = 0 if self._iterator is None else integer_of(b.bounded(counter, 0, last))
            paths = {self._loop.repeat: state.placed(self._entry)}
            for offset in range(self._period):
                if self._loop.repeat in paths:
                    paths = self._turn(paths, turn * self._period + offset)
        self._frame.point_at(self._loop.header)
        return body, paths

    def _turn(self, paths: Paths, number: int) -> Paths:
        others = dict(paths)
        path = others.pop(self._loop.repeat)
        if self._iterator is not None:
            path = path._replace(stack=[*path.stack, self._iterator.item(self._iterator.position + number)])
        return following.follow(
            self._frame, {self._start: path, **others}, self._frame.graph.ranks[self._loop.repeat]
        )

    def _swaps(self, body: Arm, back: Path) -> bool:
        """Whether it swaps arrays or lists, as in `u, v = v, u`. After a whole round none has moved."""
        pairs = [(self._entry.variables[number], back.variables[number]) for number in self._live]
        pairs += [(location.read(), value) for location, value in body.after.items()]
        moves = {
            id(old): id(new)
            for old, new in pairs
            if (type(old) is list or (type(old) is Tracer and old.kind is ARRAY)) and old is not new
        }
        return any(
            moves.get(moves.get(new, 0), 0) == old or moves.get(new) == old for old, new in moves.items()
        )

    def _state_after(self, body: Arm, back: Path, last: _State) -> _State:
        state, paths = _State(join := Join([None, body], self._rooms)), [self._entry, back]
        join.spent, join.may_peel = self._spent, self._may_peel
        for number in sorted(self._live & self._frame.graph.assigned_in(self._loop)):
            state.variables[number] = following.join_variable(self._frame, join, number, paths)
        state.stack = [
            join.value("this value", pair) for pair in zip(self._entry.stack, back.stack, strict=True)
        ]
        for location, value in sorted(body.after.items(), key=lambda pair: type(pair[1]) is Contents):
            if id(getattr(location, "holder", None)) in join.replaced - last.join.replaced:
                continue  # the next pass changes the copy instead
            state.locations[location] = following.join_location(join, location, [location.read(), value])
        current().written_in[self._site] = [each for each in body.after if isinstance(each, Storage)]
        join.may_peel = False
        return state

    def _unroll_if_reshaping(self, join: Join) -> None:
        """Fixed shapes are worth a few turns. A `while` has few if it halves or doubles a length."""
        count = self._count
        fixed = [(old, new) for old, new in join.ragged if current().is_stand_in_number(new)]
        is_few = any(starmap(_may_scale, fixed)) if count is None else at_most(count, _MOST_RESHAPING_TURNS)
        if fixed and is_few and 0 < self._straight_turns <= _MOST_RESHAPING_TURNS:
            raise NotYetError(1, "the shapes of its arrays change")

    # Writing the loop

    def _finish(self, state: _State, body: Arm, paths: Paths) -> Paths:
        b, join, carried, repeat = builder(), state.join, len(state.join.slots), self._loop.repeat
        count = self._count
        self._peel_if_first_turn_differs(join, body)
        after = self._after(state, body, paths)
        initial = join.nodes_of(0)
        with body.entered():
            outputs = _left_by_turn(join)
            places = _shared_places(carried, initial, outputs)
            kept = list(dict.fromkeys(places))
            for at in kept[carried:]:
                b.input(*join.slots[at].form)
            is_needless = len(paths) == 1 or not places
            if count is None and is_needless:  # it would be dropped, and so come to an end
                b.check(body.tape.inputs[0], b.op("le", 0, body.tape.inputs[0]), _ENDLESS)
            again: Any = paths[repeat].flag if len(paths) > 1 else True
            tape = b.finish(
                [b.constant(True, BOOL) if again is True else again, *(outputs[at] for at in kept)]
            )
        first = [initial[at] or b.make(nodes.Blank, *join.slots[at].form, (), 0) for at in kept]
        slots = [join.slots[at] for at in kept]
        self._unroll_if_python_does_better(tape, first, slots)
        b.span = self._frame.span_of(self._loop)
        results = (
            counted_loop(count, tape, first)
            if count is not None and len(paths) == 1
            else conditional_loop(count, tape, first)
        )
        trace = current()
        is_fixed = trace.is_stand_in(tape.outputs[0]) and (count is None or trace.is_stand_in_number(count))
        for result, start, output in zip(results, first, tape.outputs[1:], strict=True):
            if isinstance(result, nodes.Result):
                trace.origins[result] = self._origin(
                    is_fixed and trace.is_stand_in(start) and trace.is_stand_in(output)
                )
        trace.hints.is_bold = True
        join.fill([results[kept.index(place)] for place in places])
        return after()

    def _after(self, state: _State, body: Arm, paths: Paths) -> Callable[[], Paths]:
        """Adds slots for what only the code after the loop reads."""
        frame, join, repeat, count = self._frame, state.join, self._loop.repeat, self._count
        may_not_run = count is not None and not at_most(1, count)
        writes, join.is_of_exits = dict(state.locations), True
        for location, value in body.after.items():
            if not may_not_run and not isinstance(location, Storage):
                writes[location] = following.join_location(join, location, [ANY, value])
        builds = {
            at: following.join_paths(frame, join, at, [None, path])
            for at, path in paths.items()
            if at != repeat
        }
        flags = {at: join.flag("", [False, paths[at].flag]) for at in builds}
        if self._iterator is not None:
            header = self._loop.header
            at = header if self._period > 1 else frame.graph.instructions[header].target
            assert at is not None
            builds[at] = following.join_paths(
                frame, join, at, [self._entry if may_not_run else None, paths[repeat]]
            )
            flags[at] = join.flag("", [True, paths[repeat].flag])

        def after() -> Paths:
            for location, build in writes.items():
                location.replace(build())
            found = {
                at: build()._replace(flag=flags[at]() if len(builds) > 1 else True)
                for at, build in builds.items()
            }
            if self._iterator is not None and count is not None:
                self._iterator.position += symbolic.larger(count, 0) * self._period
                current().heap.spend(self._iterator)
                if may_not_run:
                    found = {
                        at: following.blaming(path, builder().integer(count)) for at, path in found.items()
                    }
            return found

        return after

    def _peel_if_first_turn_differs(self, join: Join, body: Arm) -> None:
        """If a number has one type in the first turn and another later, no turn should have to ask which."""
        flags = {body.tape.inputs[1 + join.slots.index(slot)] for slot in join.settling}
        if not flags:
            return
        with body.entered():
            outputs = _left_by_turn(join)
        if flags & nodes.users_of(nodes.without_dead_nodes((), body.tape.nodes, outputs)).keys():
            raise NotYetError(1, "a number has another type in its first turn")

    def _unroll_if_python_does_better(self, tape: Tape, first: Sequence[Node], slots: Sequence[Slot]) -> None:
        count = self._count
        if type(count) is Symbolic or self._straight_turns > _MOST_FOLDED_TURNS:
            return
        empty = [node for node in first if type(node) is Constant and not symbolic.is_static(node.shape[:1])]
        pairs = zip(slots, tape.outputs[1:], strict=True)
        ints = [output for slot, output in pairs if slot.is_python_number and output.type is I64]
        is_countable = any(map(current().is_stand_in, ints))  # or unrolling would tell no list's length
        is_countable &= current().is_stand_in(tape.outputs[0])
        if empty and is_countable and count is not None and count <= _MOST_LISTED_TURNS:
            if count * sum(1 for _ in nodes.walk(tape)) <= _MOST_LISTED_NODES:
                raise NotYetError(_MOST_LISTED_TURNS, "it makes a short list")
        others = {node for node in (*first, *tape.captured) if node not in empty or node.shape[1:]}
        others -= current().listed
        is_constant = all(isinstance(node, Constant | nodes.Capacity) and not node.shape for node in others)
        is_constant &= all(
            slot.is_python_number or slot.form.shape or slot.form.type is BOOL for slot in slots
        )
        is_constant &= not any(isinstance(node, nodes.Reduce | nodes.MatMul) for node in nodes.walk(tape))
        is_nest = any(isinstance(node, nodes.Loop | nodes.While) for node in nodes.walk(tape))
        if is_constant and (count or 0) <= (_MOST_GROWING_TURNS if is_nest else _MOST_FOLDED_TURNS):
            raise NotYetError(_MOST_FOLDED_TURNS, "it works on constants alone")
        triples = zip(slots, first, tape.outputs[1:], strict=True)
        grows = any(
            slot.is_python_number and start.type is I64 and isinstance(start, Constant) and _may_grow(output)
            for slot, start, output in triples
        )
        if grows and count is not None and count <= _MOST_GROWING_TURNS:
            raise NotYetError(_MOST_GROWING_TURNS, "an int in it may outgrow 64 bits")


def _left_by_turn(join: Join) -> list[Node]:
    """Call it within the body. A variable that the turn leaves as None has nothing for its slots."""
    pairs = zip(join.slots, join.nodes_of(1), strict=True)
    return [node or builder().filled(0, *slot.form) for slot, node in pairs]


def _growing(before: Join, after: Join) -> str:
    """The name of a variable that has more slots than it had."""
    old, new = (Counter(slot.label.partition("[")[0] for slot in join.slots) for join in (before, after))
    return next(filter(None, new - old), _UNNAMED)


def _may_scale(old: int, new: int) -> bool:
    return not symbolic.is_static((old, new)) or 2 * new <= old + 1 or (new > 3 and new >= 2 * old - 1)


def _shared_places(carried: int, initial: Sequence[Node | None], outputs: Sequence[Node]) -> list[int]:
    """For each slot, the first whose state serves for it. The `carried` ones have their own."""
    places = list(range(carried))
    for at in range(carried, len(outputs)):
        alike = (
            other
            for other in places
            if outputs[other] is outputs[at] and initial[at] in (None, initial[other])
        )
        places.append(next(alike, at))
    return places


def _may_grow(output: Node) -> bool:
    """As a factorial or a Fibonacci number does."""
    if not isinstance(output, nodes.Apply) or not current().is_stand_in(output):
        return False
    is_sum_of_state = output.op == "add" and all(
        bounds(integer_of(each))[1] >= I64.highest for each in output.operands
    )
    return (
        output.op in ("mul", "shl")
        or is_sum_of_state
        or (output.op == "add" and any(map(_may_grow, output.operands)))
    )
