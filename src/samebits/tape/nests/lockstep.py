"""Run an ensemble's turns in lockstep, if they call kernels of their own and so cannot be threads.

    for i in range(n):                        y = start; active = test(y)
        y = start[i]                    ->    while any(active):
        while test(y): y = solve(y)               y = where(active, solve(y), y); active &= test(y)
        out[i] = y                            out[:] = y

Each operation gets a leading axis of lanes, and a mask says which of those count. Stores and checks heed the
mask, and the other lanes compute values that nothing uses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from samebits.backends.capabilities import SIMD_WORKERS, Execution
from samebits.ir.types import BOOL, I64
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.rewriting import Copier, inputs_like
from samebits.tape.ir.symbolic import is_static
from samebits.tape.nests.costs import obstacle_in
from samebits.tape.nests.ensembles import is_ensemble
from samebits.tape.transforms.batching import Batcher, as_loop, remove_maps_in, slice_at
from samebits.tape.transforms.loops import counted, prepare_loops

_FEWEST_LANES = 16
_CACHE_BYTES, _DEVICE_BYTES = 1 << 19, 1 << 27  # of the largest array of all lanes that run together


def prepare_ensembles(tape: Tape, execution: Execution) -> Tape:
    """Afterwards an ensemble has only what one thread can do, or else it runs in lockstep."""
    if not any(map(_is_obstructed, nodes.walk(tape))):
        return tape
    preparer = _Preparer(execution)
    return prepare_loops(preparer.b.finish(preparer.inline(tape, preparer.inputs(tape.inputs))))


def _is_obstructed(node: Node) -> bool:
    if not isinstance(node, nodes.Loop) or not is_static([turns := integer_of(node.operands[0])]):
        return False
    return turns >= _FEWEST_LANES and bool(obstacle_in(node, may_be_long=True)) and is_ensemble(node)


class _Preparer(Copier):
    def __init__(self, execution: Execution) -> None:
        super().__init__(Builder())
        self._execution = execution

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if not (isinstance(node, nodes.Loop) and _is_obstructed(node)):
            return super().compound(node, operands)
        b, (count, *state), plain = self.b, operands, Copier(self.b)
        plain.copies = self.copies
        body = remove_maps_in(b, plain.tape(node.body))
        serial = _WithoutSweeps(b).tape(body)
        if not obstacle_in(nodes.Loop(BOOL, (), tuple(operands), node.results, serial), may_be_long=True):
            return b.loop(count, serial, state)
        turns, lanes = integer_of(count), self._lanes(body)
        if lanes < _FEWEST_LANES or any(isinstance(each, nodes.KernelCall) for each in nodes.walk(body)):
            return b.loop(count, body, state)
        groups = -(-turns // lanes)
        lanes = -(-turns // groups)

        def group(number: int, state: list[Node]) -> Sequence[Node]:
            own = b.op("add", b.iota(lanes), number * lanes)
            return _Lockstep(b, b.op("lt", own, turns)).turns(body, b.op("min", own, turns - 1), state)

        return counted(b, groups, state, group)

    def _lanes(self, body: Tape) -> int:
        """The same on every device if they may fault, since that decides which fault comes first."""
        stored = set[Node]()
        for output in body.outputs:
            _origin(output, body, stored)
        inner = [node for node in nodes.walk(body) if node not in stored]
        largest = max(node.size * node.type.size for node in inner)
        is_cached = self._execution is SIMD_WORKERS and not any(map(nodes.may_fault, inner))
        return max(_CACHE_BYTES // largest, _FEWEST_LANES) if is_cached else _DEVICE_BYTES // largest


class _WithoutSweeps(Copier):
    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if not isinstance(node, nodes.Sweep):
            return super().compound(node, operands)
        carry, xs = operands[: node.carries], operands[node.carries :]
        return as_loop(self.b, self.tape(node.body), carry, xs, reverse=node.reverse)


def _origin(node: Node, tape: Tape, versions: set[Node]) -> Node:
    """The array from which only stores lead to the node. `versions` gets the nodes on the way."""
    own = set(tape.nodes)
    while node in own:
        inner, maker = set[Node](), node.operands[0] if node.operands else node
        if isinstance(node, nodes.Update | nodes.Scatter):
            source = maker
        elif isinstance(node, nodes.Result) and isinstance(maker, nodes.Loop | nodes.While):
            if not _is_stored_into(maker, node.position, inner):
                break
            source = maker.operands[1 + node.position]
        elif isinstance(node, nodes.Result) and isinstance(maker, nodes.Cond):
            if not (passed := _passed_on(maker, node.position, inner)):
                break
            source = passed
        else:
            break
        versions.update([node, *inner])
        node = source
    return node


def _is_stored_into(loop: nodes.Iterated, position: int, versions: set[Node]) -> bool:
    body, is_counted = loop.body, isinstance(loop, nodes.Loop)
    output = body.outputs[position + (not is_counted)]
    return _origin(output, body, versions) is body.inputs[position + is_counted]


def _passed_on(branch: nodes.Cond, position: int, versions: set[Node]) -> Node | None:
    one, other = (_origin(arm.outputs[position], arm, versions) for arm in branch.tapes())
    return one if one is other else None


class _Lockstep(Batcher):
    """The ensemble's own arrays stay as they are, since no two turns meet in them. They are `_shared`.

    The `_masked` stores leave inactive lanes alone, so an array that only they change needs no select.
    """

    def __init__(self, builder: Builder, mask: Node) -> None:
        super().__init__(builder, mask.size, keeps_lanes=False)
        self._mask = mask
        self._shared: set[Node] = set()
        self._masked: set[Node] = set()

    def turns(self, body: Tape, counters: Node, state: Sequence[Node]) -> list[Node]:
        self.batched.add(body.inputs[0])
        self._shared.update(body.inputs[1:])
        for output in body.outputs:
            _origin(output, body, self._shared)
        return self.inline(body, [counters, *state])

    def varies(self, node: Node) -> bool:
        if isinstance(node, nodes.Result) and isinstance(
            node.operands[0], nodes.Cond | nodes.Loop | nodes.While
        ):
            return node not in self._shared and node.operands[0] in self.batched
        is_mine = super().varies(node) or node in self._masked
        return node not in self._shared and (is_mine or any(map(self._stores_into, nodes.within(node)[1:])))

    def _stores_into(self, node: Node) -> bool:
        return node in self._masked or node in self._shared

    @contextmanager
    def _under(self, mask: Node) -> Iterator[None]:
        outer, self._mask = self._mask, mask
        yield
        self._mask = outer

    def _spread(self, mask: Node, rank: int) -> Node:
        return self.b.reshape(mask, (self.lanes, *(1,) * rank))

    def _chosen(self, mask: Node, new: Node, old: Node) -> Node:
        return self.b.op("select", self._spread(mask, len(new.shape) - 1), new, old)

    def _value(self, node: Node) -> Node:
        return self.get(node) if node in self._shared else self.full(node)

    def simple(self, node: Node, operands: list[Node]) -> Node:
        b = self.b
        if isinstance(node, nodes.Check) and node in self.batched:
            return self._check(node)
        if not (isinstance(node, nodes.Update | nodes.Scatter) and self._stores_into(node)):
            return super().simple(node, operands)
        if isinstance(node, nodes.Update):
            shape = node.operands[1].shape
            value, *offsets = self.aligned(node.operands[1:], len(shape))
            indices = b.indices_of(node.window, shape, dict(zip(node.moved, offsets, strict=True)))
            op, mask = "put", self._spread(self._mask, len(shape))
        else:
            shape = broadcast_shape(node.operands[1:])
            value, own, *indices = self.aligned(node.operands[1:], len(shape))
            op, mask = node.op, b.op("and", own, self._spread(self._mask, len(shape)))
        lane = [] if node in self._shared else [b.iota(self.lanes, len(shape))]
        return b.scatter(self._value(node.operands[0]), [*lane, *indices], value, op, mask)

    def _check(self, node: nodes.Check) -> Node:
        """Of the first lane that fails, so that its error is the one that the loop would raise there."""
        b, (value, ok, *details) = self.b, map(self.full, node.operands)
        passes = b.op("or", b.reduce("and", ok, range(1, len(ok.shape))), b.op("not", self._mask))
        first = b.reduce("argmin", b.cast(passes, I64), [0])
        own, is_ok, *shown = (slice_at(b, each, first) for each in (value, ok, *details))
        b.check(own, b.op("or", is_ok, slice_at(b, passes, first)), node.complaint, *shown)
        return value

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if node in self.batched and isinstance(node, nodes.Cond):
            return self._branch(node)
        if node in self.batched and isinstance(node, nodes.Loop | nodes.While):
            return self._loop(node)
        return super().compound(node, operands)

    def _branch(self, node: nodes.Cond) -> list[Node]:
        """Each arm runs if any lane takes it, and goes on from the arrays that the other left."""
        b, condition, stored = self.b, self.full(node.operands[0]), dict[int, Node]()
        for position in range(len(node.results)):
            source = _passed_on(node, position, versions := set[Node]())
            if source and source not in stored.values():
                stored[position] = source
                self._masked |= versions
        found = [
            self._value(stored[at]) if at in stored else b.filled(0, form.type, (self.lanes, *form.shape))
            for at, form in enumerate(node.results)
        ]
        before = dict(self.copies), set(self.batched)
        self.batched.update(set(stored.values()) - self._shared)
        for arm, is_taken in ((node.otherwise, b.op("not", condition)), (node.then, condition)):
            mask = b.op("and", self._mask, is_taken)
            self.copies.update({source: found[at] for at, source in stored.items()})
            with b.nested(), self._under(mask):
                self.inline(arm, ())
                values = enumerate(map(self._value, arm.outputs))
                taken = b.finish(
                    [x if at in stored else self._chosen(mask, x, found[at]) for at, x in values]
                )
            with b.nested():
                skipped = b.finish(found)
            found = b.cond(b.reduce("or", mask, [0]), taken, skipped)
        self.copies, self.batched = before
        return found

    def _loop(self, node: nodes.Loop | nodes.While) -> list[Node]:
        b, body, (head, *initial) = self.b, node.body, node.operands
        is_counted = isinstance(node, nodes.Loop)
        given, is_even = body.inputs[is_counted:], is_counted and head not in self.batched
        stored = set[int]()
        for position, (first, inner) in enumerate(zip(initial, given, strict=True)):
            (self._shared if first in self._shared else self.batched).add(inner)
            if not is_even and _is_stored_into(node, position, versions := set[Node]()):
                stored.add(position)
                self._masked |= versions
        state = list(map(self._value, initial))

        def turn(mask: Node, counter: Sequence[Node], old: Sequence[Node]) -> list[Node]:
            with self._under(mask):
                self.inline(body, [*counter, *old])
            new = enumerate(map(self._value, body.outputs[not is_counted :]))
            return [x if is_even or at in stored else self._chosen(mask, x, old[at]) for at, x in new]

        if is_counted:
            counts = self.full(head)
            most = self.get(head) if is_even else b.reduce("max", b.op("select", self._mask, counts, 0), [0])
            with b.nested():
                counter = b.input(I64, ())
                mask = self._mask if is_even else b.op("and", self._mask, b.op("lt", counter, counts))
                step = b.finish(turn(mask, [counter], inputs_like(b, state)))
            return b.loop(most, step, state)
        active = b.op("and", self._mask, self.full(head))
        with b.nested():
            mask, *old = inputs_like(b, [active, *state])
            new = turn(mask, (), old)
            mask = b.op("and", mask, self.full(body.outputs[0]))
            step = b.finish([b.reduce("or", mask, [0]), mask, *new])
        return b.while_loop(b.reduce("or", active, [0]), step, [active, *state])[1:]
