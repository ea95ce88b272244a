"""Choose the room for every array of run-time length, so that each extent has a bound that memory can hold.

A `Capacity` becomes a constant. An extent whose own bound would waste too much gets a guess, and a check:

    d = x[:n, None] - x[:n]    ->    check n <= 128; m = min(n, 128); d = x[:m, None] - x[:m]

An output of run-time length is given in an array of its bounds, and its extents become further outputs.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import prod
from typing import NamedTuple

from samebits.errors import LaunchError
from samebits.ir.types import I64
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node, Shape, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.ir.symbolic import Symbolic, bounds, is_static

# In elements. An array may be this large, or some times larger than the call's own, before it gets a guess.
_MOST_UNGUESSED, _MOST_WASTE = 1 << 22, 8
_FIRST_SIZE, _LEAST_GUESS = 1 << 14, 16
_MOST_WITHOUT_RERUNS = 1 << 27
_SLACK, _LEAST_SHARE = 3, 1024  # of the room for one turn's share of an array

_NO_RERUN = Complaint(
    LaunchError,
    "an array, a list or the derivative of a loop needs room for {value} items, and a recorded call cannot "
    "be given more room",
    "store into an array that is long enough, loop over a constant range with an `if` instead of a `break`, "
    "or call the function outside the recording",
)


class Reserved(NamedTuple):
    """`rooms` has the size of each capacity or guess that a run may outgrow, by its number."""

    tape: Tape
    rooms: dict[int, int]
    largest_bytes: int


def has_run_time_lengths(tape: Tape) -> bool:
    return any(node.lengths or type(node) is nodes.Capacity for node in nodes.walk(tape))


def reserve(tape: Tape, grown: Mapping[int, int], *, may_rerun: bool) -> Reserved:
    """`grown` has the rooms that earlier runs have needed."""
    plain = _Reserver(grown, {}, may_rerun)
    reserved = plain.whole(tape)
    guesses = _guesses(tape, plain.highest, may_rerun)
    return _Reserver(grown, guesses, may_rerun).whole(tape) if guesses else reserved


def room_for(shape: Shape) -> Shape:
    return tuple(max(bounds(extent)[1], 1) if type(extent) is Symbolic else extent for extent in shape)


class _Guess(NamedTuple):
    number: int
    room: int


def _guesses(tape: Tape, highest: Mapping[int, int], may_rerun: bool) -> dict[int, _Guess]:
    """`highest` bounds each extent, given the capacities. Guesses are numbered downwards from -1."""
    shapes = dict.fromkeys(node.shape for node in (*tape.inputs, *nodes.walk(tape)))
    numbers = {extent: ~at for at, extent in enumerate(dict.fromkeys(chain(*shapes)))}
    open_ended = {shape: [each for each in shape if each in highest and _is_open(each)] for shape in shapes}
    sizes = {shape: prod(highest.get(extent, extent) for extent in shape) for shape in shapes}
    sizes = {shape: size for shape, size in sizes.items() if type(size) is int}
    own = max((size for shape, size in sizes.items() if not open_ended[shape]), default=0)
    most = max(_MOST_WASTE * own, _MOST_UNGUESSED if may_rerun else _MOST_WITHOUT_RERUNS)
    first = max(own, _FIRST_SIZE if may_rerun else _MOST_UNGUESSED)
    guesses: dict[int, _Guess] = {}
    for shape, size in sizes.items():
        for extent in open_ended[shape] if size > most else ():
            rest = size // prod(highest[each] for each in open_ended[shape])
            room = max(int((first / rest) ** (1 / len(open_ended[shape]))), _LEAST_GUESS)
            guesses[extent] = min(guess := _Guess(numbers[extent], room), guesses.get(extent, guess))
    for extent, turns in _shared_among_turns(tape) if may_rerun else ():
        room = max(_SLACK * highest.get(extent, 0) // turns, _LEAST_SHARE)
        if _SLACK * room <= highest.get(extent, 0):
            guesses.setdefault(extent, _Guess(numbers[extent], room))
    return guesses


def _shared_among_turns(tape: Tape) -> Iterator[tuple[int, int]]:
    """The extents that a loop's counter picks from data, as in `x[labels == k]`, each with the turns.

    Those of a loop with primitives in it, which would otherwise be padded to their bounds at every turn.
    """
    for loop in nodes.walk(tape):
        inner = list(nodes.walk(loop.body)) if isinstance(loop, nodes.Loop) else []
        if any(isinstance(node, nodes.PrimitiveCall) for node in inner):
            counter, *state = loop.tapes()[0].inputs
            varying, carried, of_data = {counter}, set(state), set[Node]()
            for node in inner:
                for found in (varying, carried):
                    found.update([node] if found.intersection(node.uses()) else [])
                if any(each.shape or each in of_data for each in node.operands):
                    of_data.add(node)
            turns = bounds(integer_of(loop.operands[0]))[1]
            for extent in dict.fromkeys(chain(*(node.shape for node in inner))):
                lengths = set(symbolic.nodes_in([extent]))
                if lengths & varying & of_data and not lengths & carried:
                    yield extent, max(turns, 1)


def _is_open(extent: int) -> bool:
    return any(type(node) is not nodes.Capacity for node in symbolic.nodes_in([extent]))


class _Reserver(Copier):
    def __init__(self, grown: Mapping[int, int], guesses: Mapping[int, _Guess], may_rerun: bool) -> None:
        super().__init__(Builder())
        self._grown, self._guesses, self._may_rerun = grown, guesses, may_rerun
        self.highest: dict[int, int] = {}
        self._rooms: dict[int, int] = {}
        # Of the tapes that are open: each extent's copy, and what stands for the copies that were checked.
        self._extents: dict[int, int] = {}
        self._limited: dict[Symbolic, int] = {}

    def whole(self, tape: Tape) -> Reserved:
        b = self.b
        outputs = self.inline(tape, self.inputs(tape.inputs))
        extents = (extent for output in tape.outputs for extent in output.shape if type(extent) is Symbolic)
        lengths = list(map(b.integer, self.shape(tuple(extents))))
        made = b.finish([*(b.in_room(output, room_for(output.shape)) for output in outputs), *lengths])
        listed = list(nodes.walk(made))
        checked = {node.complaint for node in listed if isinstance(node, nodes.Check)}
        largest = max((prod(room_for(node.shape)) * node.type.size for node in listed), default=0)
        return Reserved(made, {at: room for at, room in self._rooms.items() if at in checked}, largest)

    def get(self, node: Node) -> Node:
        """A leaf is made where it is used, so that a branch which does not run needs no room."""
        return self.simple(node, []) if _is_ragged_leaf(node) else super().get(node)

    def run(self, listed: Sequence[Node]) -> None:
        for node in listed:
            if not _is_ragged_leaf(node):
                self.b.span = node.span
                for form in getattr(node, "results", ()):
                    self.shape(form.shape)
                super().run([node])
                if node.lengths and not isinstance(node, nodes.Compound):
                    self.copies[node] = self.b.broadcast(self.copies[node], self.shape(node.shape))

    def tape(self, tape: Tape) -> Tape:
        outer = dict(self._extents), dict(self._limited), self.b.span
        copy = super().tape(tape)
        self._extents, self._limited, self.b.span = outer
        return copy

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if isinstance(node, nodes.Capacity):
            first = node.guess if self._may_rerun else _LEAST_GUESS * node.guess
            return self.b.constant(self._room(node.number, first), I64)
        if isinstance(node, nodes.Check) and type(node.complaint) is int and not self._may_rerun:
            return self.b.check(operands[0], operands[1], _NO_RERUN)
        return super().simple(node, operands)

    def _room(self, number: int, first: int) -> int:
        room = self._rooms[number] = max(first, self._grown.get(number, 0))
        return room

    def shape(self, shape: Shape) -> Shape:
        return shape if is_static(shape) else tuple(map(self._extent, shape))

    def _extent(self, extent: int) -> int:
        if type(extent) is Symbolic and extent not in self._extents:
            b, (copy,) = self.b, map(self._tightened, super().shape((extent,)))
            guess = self._guesses.get(extent)
            if guess and type(copy) is Symbolic and bounds(copy)[1] > (room := self._room(*guess)):
                length = b.integer(copy)
                b.check(length, b.op("le", length, room), guess.number if self._may_rerun else _NO_RERUN)
                self._limited[copy] = symbolic.smaller(copy, room)
                copy = self._limited[copy]
            self._extents[extent], self.highest[extent] = copy, max(bounds(copy)[1], 1)
        return self._extents.get(extent, extent)

    def _tightened(self, number: int) -> int:
        """An equal number, whose bounds profit from the checks so far."""
        if not isinstance(number, Symbolic) or not self._limited:
            return number
        for checked, limited in self._limited.items():
            if set(checked.terms) <= set(number.terms):
                return limited + self._tightened(number - checked)
        (atom, _), *_ = number.terms
        if number != Symbolic(0, ((atom, 1),)):
            parts = ((self._tightened(Symbolic(0, ((each, 1),))), factor) for each, factor in number.terms)
            return symbolic.linear([(number.addend, 1), *parts])
        if not atom.node:
            return symbolic.combined(atom.op, *map(self._tightened, atom.args))
        high = self._tightened(atom.args[1])
        return number if high == atom.args[1] else symbolic.smaller(number, high)


def _is_ragged_leaf(node: Node) -> bool:
    return isinstance(node, nodes.LEAVES) and bool(node.lengths)
