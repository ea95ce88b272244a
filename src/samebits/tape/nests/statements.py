"""Write the operations of a nest's tapes in program order, with its stores in place.

Before a store, each array that is still needed, and that would read what the store changes, is set aside:

    row = a[k] * 2; a[k] = a[p]; a[p] = row  ->  t[j] = a[k, j] * 2  |  a[k, j] = a[p, j]  |  a[p, j] = t[j]
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from samebits.ir.nodes import Value
from samebits.ir.types import BOOL, U64
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.nodes import LEAVES, Node, Tape
from samebits.tape.ir.primitive import Form
from samebits.tape.ir.symbolic import is_static
from samebits.tape.nests import indices
from samebits.tape.nests.arrays import Arrays, Read, Survey
from samebits.tape.nests.checks import wrap_of
from samebits.tape.nests.deferring import worth_storing
from samebits.tape.nests.folds import Folds
from samebits.tape.nests.indices import Index, any_index, are_apart, fitted, flattened, is_small, placed
from samebits.tape.primitives.folds import Scan

Where = Callable[[Index], Index]
# Writes the assert for a check, given its value, the element's number and the details.
Reporter = Callable[[nodes.Check, Value, Value, Sequence[Value]], None]

_LOOKAHEAD = 12  # nodes
_LOGIC = {"add": "or", "max": "or", "min": "and"}


@dataclass
class Frame:
    """A tape that is being written. It may store only into the memory that it `owns`."""

    tape: Tape
    owns: set[Allocation]
    homes: dict[Node, Place]  # where arrays had best be computed
    time: int = 0
    last_use: dict[Node, int] = field(default_factory=dict)
    pending: list[Node] = field(default_factory=list)  # the arrays so far that may be needed later
    temporaries: list[Place] = field(default_factory=list)


class Statements:
    """Small arrays of the forms in `indexed` take stores at run-time positions, and so lie in memory."""

    def __init__(self, arrays: Arrays, indexed: Container[Form], report: Reporter) -> None:
        self.arrays, self.team, self.b, self.folds = arrays, arrays.team, arrays.b, Folds(arrays)
        self._indexed, self._report = indexed, report
        self.frame = Frame(Tape((), [], ()), set(), {})
        self.copied: Container[Node] = ()  # views that are better read from a copy

    def is_in_registers(self, form: Form) -> bool:
        return is_small(form.shape) and form not in self._indexed

    def tape(
        self, tape: Tape, homes: Sequence[Place | None], owns: Iterable[Place] = ()
    ) -> list[list[Value]]:
        """Leaves each output in its home, and gives the scalars of those that have none."""
        with self.arrays.scope():
            return self._written(tape, homes, owns)

    def _written(self, tape: Tape, homes: Sequence[Place | None], owns: Iterable[Place]) -> list[list[Value]]:
        outer, held = self.frame, self.arrays.held
        frame = self.frame = Frame(tape, {place.allocation for place in (*homes, *owns) if place}, {})
        self.arrays.held = dict(held)
        frame.last_use = {used: time for time, node in enumerate(tape.nodes) for used in node.uses()}
        end = len(tape.nodes)
        for position, (output, home) in enumerate(zip(tape.outputs, homes, strict=True)):
            frame.last_use[output] = max(end + 1 + position * bool(home), frame.last_use.get(output, 0))
            if home:
                frame.homes[origin_of(output, tape)] = home
        frame.pending = [node for node in (*tape.inputs, *tape.captured) if node.shape]
        stored = worth_storing(tape)
        for frame.time, node in enumerate(tape.nodes):
            self._node(node, is_stored=node in stored)
            if node.shape:
                frame.pending.append(node)
        pairs = list(zip(tape.outputs, homes, strict=True))
        scalars = [[] if home else self.arrays.scalars(output) for output, home in pairs]
        for frame.time, (output, home) in enumerate(pairs, end + 1):
            if home and self.arrays.held.get(output) != home:
                self._overwrite(home, output, lambda index: index)
                self.arrays.held[output] = home
        self.frame, self.arrays.held = outer, held
        return scalars

    def compound(self, node: nodes.Compound) -> None:
        raise NotImplementedError

    def _node(self, node: Node, *, is_stored: bool) -> None:
        arrays, held = self.arrays, self.arrays.held
        match node:
            case nodes.Result() | nodes.Constant() | nodes.Iota():
                return
            case nodes.PrimitiveCall(primitive=primitive):
                result = next(each for each in self.frame.tape.nodes if node in each.operands)
                place = self.new(result)
                if isinstance(primitive, Scan):
                    self.folds.scan(primitive, node.operands[0], place)
                else:
                    self.folds.true_positions(node.operands[0], place)
                held[result] = place
            case nodes.Compound():
                self.compound(node)
            case nodes.Update():
                self._update(node)
            case nodes.Scatter():
                self._scatter(node)
            case nodes.Reduce() | nodes.MatMul():
                self._load_ahead()
                held[node] = self.folds.evaluate(node, partial(self.new, node))
            case nodes.Check():
                self._check(node)
            case nodes.Reshape() if alias := self._reshaped(node):
                held[node] = alias
        if node not in held and not isinstance(node, nodes.Compound):
            if is_small(node.shape):
                held[node] = arrays.scalars(node)
            elif is_stored or node in self.copied:
                self._materialize(node)

    def _load_ahead(self) -> None:
        """Ask for the scalars that follow a fold, since a GPU moves no load across its barrier."""
        frame, held = self.frame, self.arrays.held
        for node in frame.tape.nodes[frame.time :][: 0 if self.team.is_simd else _LOOKAHEAD]:
            is_ready = all(each in held or isinstance(each, nodes.Constant) for each in node.uses())
            if isinstance(node, nodes.View) and not node.shape and is_ready and node not in held:
                held[node] = self.arrays.scalars(node)

    def _reshaped(self, node: Node) -> Place | None:
        place = self.arrays.held.get(source := node.operands[0])
        is_whole = isinstance(place, Place) and is_static(node.shape) and place.shape == source.shape
        return place.reshaped(node.shape) if is_whole and isinstance(place, Place) else None

    # Memory

    def needed(self, time: int | None = None) -> list[Node]:
        """The arrays so far that are read after this time, which is now if it is left out."""
        frame = self.frame
        frame.pending = [node for node in frame.pending if frame.last_use.get(node, -1) >= frame.time]
        return [
            node for node in frame.pending if frame.last_use[node] > (frame.time if time is None else time)
        ]

    def _reads(self, node: Node, index: Index | None = None) -> list[Read]:
        return self.arrays.survey([(node, any_index(node.shape) if index is None else index)]).reads

    def _in_use(self, time: int) -> set[Allocation]:
        return {read.place.allocation for node in self.needed(time) for read in self._reads(node)}

    def new(self, node: Node, avoided: Iterable[Place | None] = ()) -> Place:
        """Memory for the node, which nothing of this time or later reads."""
        frame, room = self.frame, tuple(max(indices.most(extent), 1) for extent in node.shape)
        spare = [
            place for place in frame.temporaries if (place.allocation.type, place.shape) == (node.type, room)
        ]
        if candidates := [*filter(None, [frame.homes.get(node)]), *spare]:
            busy = self._in_use(frame.time - 1) | {place.allocation for place in avoided if place}
            if place := next((each for each in candidates if each.allocation not in busy), None):
                return place
        frame.temporaries.append(place := self.arrays.new(node.type, node.shape))
        frame.owns.add(place.allocation)
        return place

    def _copy_of(self, node: Node) -> Place:
        place = self.arrays.new(node.type, node.shape)
        self.frame.owns.add(place.allocation)
        self.arrays.fill(place, node)
        return place

    def _materialize(self, node: Node) -> None:
        home = self.frame.homes.get(node)
        is_free = home and home.allocation not in self._in_use(self.frame.time)
        place = home if home and is_free and not self._clashes(home, node, lambda at: at) else self.new(node)
        self.arrays.fill(place, node)
        self.arrays.held[node] = place

    def owned(self, node: Node) -> Place | None:
        """The node's memory, if this tape may change it."""
        place = self.arrays.held.get(node)
        return place if isinstance(place, Place) and place.allocation in self.frame.owns else None

    def set_aside(self, readers: Iterable[Node], place: Place, index: Index | None = None) -> None:
        """Copy those that read from the place. With an index, only if they may read that element."""
        for node in readers:
            reads = (read for read in self._reads(node) if read.place.allocation is place.allocation)
            if any(index is None or read.place != place or not are_apart(read.at, index) for read in reads):
                self.arrays.held[node] = self._copy_of(node)

    def _clashes(self, place: Place, value: Node, where: Where) -> list[Read]:
        """The reads for one element of the value that may see the store of another."""
        index, other = any_index(value.shape), where(any_index(value.shape))
        own = where(index)
        walked = [axis for axis, position in enumerate(own) if position != other[axis]]
        return [
            read
            for read in ([] if is_small(value.shape) else self._reads(value, index))
            if read.place.allocation is place.allocation
            and not (
                read.place == place
                and (all(read.at[axis] == own[axis] for axis in walked) or are_apart(read.at, other))
            )
        ]

    def _overwrite(self, place: Place, value: Node, where: Where) -> None:
        self.set_aside(self.needed(), place, where(any_index(value.shape)))
        rank = len(value.shape) - value.shape.count(1)
        for view in dict.fromkeys(read.through for read in self._clashes(place, value, where)):
            if len(view.shape) - view.shape.count(1) < rank:
                self.arrays.held[view] = self._copy_of(view)
        if self._clashes(place, value, where):
            self.arrays.held[value] = self._copy_of(value)
        self.arrays.fill(place, value, where)

    def _changeable(self, node: Node) -> Place:
        """Memory that holds the node's base, for it to store into."""
        base = node.operands[0]
        if is_prefix(node) and node in self.frame.homes:
            return self.frame.homes[node]
        if not (place := self.owned(base)):
            stand_in = base if base in self.frame.homes else node
            place = self.new(stand_in)
            if not isinstance(base, nodes.Blank):
                self.arrays.fill(place, base)
        return place

    # Stores

    def _update(self, node: nodes.Update) -> None:
        arrays, (base, value, *_) = self.arrays, node.operands
        if self.is_in_registers(node.form):
            scalars = arrays.scalars(base)
            for index, scalar in zip(indices.every_index(value.shape), arrays.scalars(value), strict=True):
                scalars[flattened(placed(node, index), node.shape)] = scalar
            arrays.held[node] = scalars
            return
        place = self._changeable(node)
        self._overwrite(place, value, partial(placed, node))
        arrays.held[node] = place

    def _scatter(self, node: nodes.Scatter) -> None:
        b, arrays, given, place = self.b, self.arrays, node.operands[1:], self._changeable(node)
        self.set_aside([*self.needed(), *given], place)

        def visit(index: Index) -> None:
            with b.when(arrays.element(given[1], fitted(index, given[1].shape))), arrays.remembering():
                value, _, *positions = (arrays.element(each, fitted(index, each.shape)) for each in given)
                at = tuple(
                    arrays.variable(each, 0, n - 1) for each, n in zip(positions, node.shape, strict=True)
                )
                if node.op not in ("set", "put"):
                    op = _LOGIC[node.op] if node.type is BOOL else node.op
                    value = b.op(op, arrays.load(place, at), value)
                    if op == "add" and node.type.is_float:  # of one term; an exact zero is +0
                        value = b.op("select", b.op("eq", value, 0.0), 0.0, value)
                arrays.store(place, at, value)

        shape = broadcast_shape(given)
        if node.op == "put" and not self.team.is_simd:
            arrays.each(shape, visit, lambda _: Survey([], 0))
        else:
            with self.team.leader():
                self.folds.in_order(shape, visit)
        arrays.held[node] = place

    # Checks

    def _check(self, node: nodes.Check) -> None:
        b, arrays, team, (value, ok, *details) = self.b, self.arrays, self.team, node.operands

        def test(index: Index) -> None:
            with ExitStack() as failed:
                for way in _alternatives(ok):
                    failed.enter_context(
                        b.unless(arrays.element(way, fitted(index, way.shape)), expected=True)
                    )
                    failed.enter_context(arrays.remembering())
                element = arrays.integer(flattened(index, node.shape))
                self._report(
                    node, arrays.element(value, index), element, [arrays.element(d, ()) for d in details]
                )
                team.stop()

        with team.step(), arrays.remembering():
            if wrap := wrap_of(node, self.frame.tape):  # one test then serves for both, and is off the path
                index, extent = b.variable(given := arrays.element(value, ())), arrays.integer(wrap.extent)
                with b.unless(b.op("lt", b.cast(given, U64), b.cast(extent, U64)), expected=True):
                    test(())
                    b.write(index, b.op("add", given, extent))
                arrays.held[wrap.node] = [b.read(index)]
                b.forget(index)
                return
            if team.is_alone or node.size == 1:
                self.folds.in_order(node.shape, test)
                return
            holds = self.folds.total(
                "and", BOOL, node.shape, partial(arrays.element, ok), lambda at: arrays.survey([(ok, at)])
            )
            with b.unless(holds, expected=True):
                self.folds.in_order(node.shape, test)


def _alternatives(ok: Node) -> Sequence[Node]:
    """The second of two is looked at only if the first fails."""
    return ok.operands if isinstance(ok, nodes.Apply) and ok.op == "or" and not ok.shape else [ok]


def is_prefix(node: Node) -> bool:
    """Whether it is an array of run-time length in its room, which costs more to copy than what it reads."""
    return isinstance(node, nodes.Update) and isinstance(node.operands[0], nodes.Blank)


def origin_of(node: Node, tape: Tape) -> Node:
    """The first of the nodes whose memory this one would take over."""
    own = set(tape.nodes)
    while node in own:
        if isinstance(node, nodes.Update | nodes.Scatter):
            source = node.operands[0]
        elif isinstance(node, nodes.Result) and isinstance(maker := node.operands[0], nodes.Iterated):
            source = maker.operands[1 + node.position]
        elif isinstance(node, nodes.Result) and isinstance(maker := node.operands[0], nodes.Cond):
            source = next(iter(passed_on(maker, node.position)), node)
        else:
            break
        if source is node or isinstance(source, LEAVES):
            break
        node = source
    return node


def passed_on(node: nodes.Cond, position: int) -> list[Node]:
    """The arrays from before a branch that its arms give back at this position, perhaps after stores."""
    origins = ((origin_of(arm.outputs[position], arm), arm) for arm in node.tapes())
    return [origin for origin, arm in origins if origin in arm.captured]
