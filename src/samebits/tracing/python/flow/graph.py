"""A function's control-flow graph: its loops, an order of its instructions, and its live variables.

In that order every jump goes forward, except the one that ends a loop's turn, and a loop's instructions lie
together. Each loop gains an `enter` before its header, and a `repeat` that all its back edges go to.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from samebits.locking import cached_property
from samebits.tracing.python.bytecode import Instruction

_ENDING = frozenset({"jump", "end_for", "repeat", "return", "raise", "reraise", "refuse"})
_READING = frozenset({"load", "take", "delete", "make_cell", "load_cell", "store_cell", "delete_cell"})
_WRITING = frozenset({"store", "take", "delete"})


class PythonLoop(NamedTuple):
    header: int
    repeat: int
    members: frozenset[int]


class Graph:
    """`end` is the position after a return, and `escape` that after an exception which nothing catches.

    The members of a loop leave out the paths that leave it.
    """

    def __init__(self, decoded: Sequence[Instruction]) -> None:
        self.instructions = _with_loop_marks(decoded)
        self.end = len(self.instructions)
        self.escape = self.end + 1
        self._order = _reverse_postorder(self.instructions)
        self.loops: dict[int, PythonLoop] = {}
        for position in self._order:
            if (repeat := self.instructions[position]).name == "repeat" and repeat.target is not None:
                self.loops[repeat.target] = PythonLoop(
                    repeat.target, position, self._reaching(repeat.target, position)
                )
        self.innermost: dict[int, PythonLoop] = {}
        turn = {position: number for number, position in enumerate(self._order)}
        nests: dict[int, list[int]] = {position: [] for position in self._order}
        for loop in sorted(self.loops.values(), key=lambda loop: -len(loop.members)):
            for position in loop.members:
                nests[position].append(turn[loop.header])
                self.innermost[position] = loop
        turn.update({loop.repeat: self.end for loop in self.loops.values()})
        self.ranks = [self.end] * (self.escape + 1)
        for rank, position in enumerate(sorted(self._order, key=lambda at: [*nests[at], turn[at]])):
            self.ranks[position] = rank

    def _reaching(self, header: int, repeat: int) -> frozenset[int]:
        members, waiting = {header}, [repeat]
        while waiting:
            if (position := waiting.pop()) not in members:
                members.add(position)
                waiting += self._predecessors[position]
        return frozenset(members)

    @cached_property
    def _predecessors(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {position: [] for position in self._order}
        for position in self._order:
            for successor in _successors(self.instructions, position):
                found[successor].append(position)
        return found

    @cached_property
    def live(self) -> dict[int, frozenset[int]]:
        """At each position, the variables that may be read before they are assigned."""
        live = dict.fromkeys((*self._order, self.end, self.escape), frozenset[int]())
        has_grown = True
        while has_grown:
            has_grown = False
            for position in reversed(self._order):
                name, variable, *_ = self.instructions[position]
                later = frozenset().union(*(live[each] for each in _successors(self.instructions, position)))
                later = later - {variable} if name in _WRITING else later
                now = later | {variable} if name in _READING else later
                has_grown |= now != live[position]
                live[position] = now
        return live

    def latches(self, loop: PythonLoop) -> list[int]:
        """The jumps that end a turn."""
        return list(self._predecessors[loop.repeat])

    def assigned_in(self, loop: PythonLoop) -> set[int]:
        members = (self.instructions[position] for position in loop.members)
        return {each.argument for each in members if each.name == "store"}

    def has_in(self, loop: PythonLoop, name: str) -> bool:
        return any(self.instructions[position].name == name for position in loop.members)

    def has_early_exit(self, loop: PythonLoop) -> bool:
        inner = (position for position in loop.members if position != loop.header)
        reached = {each for position in inner for each in _jumps(self.instructions, position)}
        return not all(each in loop.members or self.must_raise(each) for each in reached)

    def must_raise(self, start: int) -> bool:
        """Whether every way from here ends in a `raise` that leaves the function."""
        seen, waiting = set(), [start]
        while waiting:
            if (position := waiting.pop()) not in seen:
                seen.add(position)
                name = self.instructions[position].name
                if name in ("return", "yield", "repeat", "reraise") or self.may_catch(position):
                    return False
                waiting += _jumps(self.instructions, position)
        return True

    def may_catch(self, position: int) -> bool:
        """Whether it lies in a `try` that has an `except`. A `with` or a `finally` passes exceptions on."""
        while handler := self.instructions[position].handler:
            position = handler.target
            if self.instructions[position].name == "enter_handler" and self._is_except(position + 1):
                return True
        return False

    def cleans_up(self, position: int) -> bool:
        """Whether it lies in a `try` or a `with`, and not merely under a handler of Python's own."""
        while handler := self.instructions[position].handler:
            if self.instructions[position := handler.target].name == "enter_handler":
                return True
        return False

    def _is_except(self, position: int) -> bool:
        if self.instructions[position].name == "pop":
            return True
        while self.instructions[position].name not in (*_ENDING, "jump_if"):
            if self.instructions[position][:2] == ("apply", (isinstance, 2)):
                return True
            position += 1
        return False


def _jumps(instructions: Sequence[Instruction], position: int) -> Iterator[int]:
    instruction = instructions[position]
    if instruction.target is not None:
        yield instruction.target
    if instruction.name not in _ENDING and position + 1 < len(instructions):
        yield position + 1


def _successors(instructions: Sequence[Instruction], position: int) -> Iterator[int]:
    if handler := instructions[position].handler:
        yield handler.target
    yield from _jumps(instructions, position)


def _reverse_postorder(instructions: Sequence[Instruction]) -> list[int]:
    """The reachable positions, each before its successors but for back edges."""
    finished, seen, stack = [], {0}, [(0, _successors(instructions, 0))]
    while stack:
        following = next((each for each in stack[-1][1] if each not in seen), None)
        if following is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, _successors(instructions, following)))
    return finished[::-1]


def _with_loop_marks(decoded: Sequence[Instruction]) -> list[Instruction]:
    """Each `for` also gains an exit of its own, so that it differs from those of its `break`s."""
    turn = {position: number for number, position in enumerate(_reverse_postorder(decoded))}
    back_edges = {
        position: target
        for position in turn
        if (target := decoded[position].target) is not None and turn[target] <= turn[position]
        if decoded[target].name != "send"
    }
    headers = sorted(set(back_edges.values()))
    moved = [position + sum(header < position for header in headers) for position in range(len(decoded))]
    count = len(decoded) + len(headers)
    marked: list[Instruction] = []
    tail: list[Instruction] = []
    for header in headers:
        tail.append(Instruction("repeat", moved[header] + 1, moved[header] + 1, decoded[header].offset))
    for position, each in enumerate(decoded):
        if position in headers:
            marked.append(Instruction("enter", moved[position] + 1, None, each.offset))
        target = None if each.target is None else moved[each.target]
        if position in back_edges:
            target = count + headers.index(back_edges[position])
        if each.name == "next":
            tail.append(Instruction("end_for", each.argument[1], target, each.offset))
            target = count + len(tail) - 1
        handler = each.handler and each.handler._replace(target=moved[each.handler.target])
        marked.append(each._replace(target=target, handler=handler))
    return marked + tail
