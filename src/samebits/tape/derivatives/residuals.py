"""Split a body and its way back in two, by choosing the *residuals*: the values that are saved in between.

Whatever else the way back needs of the body, it computes again. The residuals are a minimum cut, so a turn
that reads a few elements of a large array saves those elements, and a long stencil saves only its state.

    a[i] = a[i - 1] * a[i + 1]    ->    saves a[i - 1] and a[i + 1], and not a
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import inf

from samebits.ir.types import I64
from samebits.tape.derivatives.estimates import LOOSE_BOUND, bytes_of, work_of
from samebits.tape.derivatives.minimum_cut import SINK, SOURCE, behind_minimum_cut
from samebits.tape.ir import nodes, symbolic, windows
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import range_of
from samebits.tape.ir.nodes import Node, Shape, Tape
from samebits.tape.ir.primitive import Derivatives, Form
from samebits.tape.ir.rewriting import Copier

_WORK_A_BYTE = 4  # that a trip through memory is worth
_MOST_EXCESS = 2  # times the fewest bytes, which a loop may save to spare work


class Residuals:
    """`joint` does the body's work and then the way back.

    Its inputs are some that are known both ways, then `state` that is known only forwards, then `cotangents`.
    Its last outputs are as many as `backward` says. `loop_variant` has the captured nodes that an outer loop
    would have to save, each with its cost in bytes.
    """

    def __init__(
        self,
        joint: Tape,
        state: Sequence[Node],
        cotangents: Sequence[Node],
        backward: int,
        loop_variant: Mapping[Node, int],
        *,
        is_repeated: bool,
    ) -> None:
        self._joint, self._cotangents, self._loop_variant = joint, cotangents, loop_variant
        self._state = state
        self._known = joint.inputs[: len(joint.inputs) - len(state) - len(cotangents)]
        count = len(joint.outputs) - backward
        self._forward_outputs, self._backward_outputs = joint.outputs[:count], joint.outputs[count:]
        self._own = {*joint.inputs, *joint.nodes}
        late = set(cotangents)
        for node in joint.nodes:
            if not late.isdisjoint(node.uses()):
                late.add(node)
        self._early = [node for node in joint.nodes if node not in late]
        self._late = [node for node in joint.nodes if node in late]
        used = (*self._backward_outputs, *(each for node in self._late for each in node.uses()))
        lengths = symbolic.nodes_in(extent for node in cotangents for extent in node.shape)
        self._needed = [node for node in dict.fromkeys((*used, *lengths)) if node not in late]
        self.saved = self._cut(weighs_work=True)
        if is_repeated and self._bytes(self.saved) > _MOST_EXCESS * self._bytes(least := self._cut()):
            self.saved = least

    @property
    def forms(self) -> list[Form]:
        """Of the residuals as they are saved. Their extents are known outside the body."""
        return [Form(node.type, self._room(node) or ()) for node in self.saved]

    def _bytes(self, listed: Sequence[Node]) -> int:
        return bytes_of(Form(node.type, self._room(node) or ()) for node in listed)

    def _room(self, node: Node) -> Shape | None:
        """None if it cannot be saved. Index arithmetic is not, since its bounds would be lost."""
        if isinstance(node, nodes.Compound):
            return None
        if node.form == (I64, ()) and isinstance(node, nodes.Apply | nodes.Bounded | nodes.Check):
            if node.operands[-1].type is I64 or isinstance(node, nodes.Check):
                return None
        room = []
        for extent in node.shape:
            if not self._own.isdisjoint(symbolic.nodes_in([extent])):
                extent = max(symbolic.bounds(extent)[1], 1)
                if extent >= LOOSE_BOUND:
                    return None
            room.append(extent)
        return tuple(room)

    def _cut(self, *, weighs_work: bool = False) -> list[Node]:
        """A node is a vertex where it is computed, and another where it is used. Between them it is saved."""

        def edges() -> Iterator[tuple[Hashable, Hashable, float]]:
            yield from ((node, SINK, inf) for node in self._needed)
            yield from ((SOURCE, node, cost) for node, cost in self._loop_variant.items())
            for node in (*self._state, *self._early):
                if node in candidates:
                    yield (node,), node, inf if self._room(node) is None else self._bytes([node]) + 1
                    yield from ((used, (node,), inf) for used in _uses(node))
                    work = work_of(node) // _WORK_A_BYTE if weighs_work else 0
                    yield SOURCE, (node,), inf if node in self._state else work

        candidates = _needed_by(self._needed, self._early)
        behind = behind_minimum_cut(edges())
        return [node for node in (*self._state, *self._early) if node in behind and (node,) not in behind]

    def recurrent_state(self, first: int) -> list[int]:
        """The positions of the state that the residuals need. Its next values are outputs from `first` on."""
        kept: list[int] = []
        while True:
            following = (self._forward_outputs[first + at] for at in kept)
            needed = _needed_by([*self.saved, *following], self._early)
            if kept == (kept := [at for at, node in enumerate(self._state) if node in needed]):
                return kept

    def loop_variant_bytes(self, first: int) -> int:
        """Of the captured arrays that an outer loop must save, if the residuals are to be computed again."""
        following = (self._forward_outputs[first + at] for at in self.recurrent_state(first))
        return bytes_of(_needed_by([*self.saved, *following], self._early).intersection(self._loop_variant))

    def forward(self, b: Builder, arguments: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """Write the body. Gives its outputs, and the residuals."""
        copier = Copier(b)
        copier.copies.update(zip(self._joint.inputs, arguments, strict=False))
        copier.run(self._early)
        return list(map(copier.get, self._forward_outputs)), self._packed(copier)

    def again(
        self, b: Builder, known: Sequence[Node], state: Mapping[int, Node], first: int
    ) -> tuple[list[Node], list[Node]]:
        """As `forward`, for the `recurrent_state` alone, in a turn that has already passed its checks."""
        copier = _Repeater(b)
        copier.copies.update(zip(self._known, known, strict=True))
        copier.copies.update((self._state[at], node) for at, node in state.items())
        outputs = [self._forward_outputs[first + at] for at in state]
        needed = _needed_by([*outputs, *self.saved], self._early)
        copier.run([node for node in self._early if node in needed])
        return list(map(copier.get, outputs)), self._packed(copier)

    def _packed(self, copier: Copier) -> list[Node]:
        pairs = zip(self.saved, self.forms, strict=True)
        return [copier.b.in_room(copier.get(node), form.shape) for node, form in pairs]

    def backward(
        self, b: Builder, known: Sequence[Node], residuals: Sequence[Node], cotangents: Derivatives
    ) -> list[Node]:
        """Write the way back."""
        copier, saved = _Repeater(b), dict(zip(self.saved, residuals, strict=True))
        copier.copies.update(zip(self._known, known, strict=True))
        needed = _needed_by(self._needed, [node for node in self._early if node not in saved])
        for node in (*self._state, *self._early):
            if node in saved and node in needed:
                copier.restore(node, saved[node])
            elif node in needed:
                copier.run([node])
        for node, given in zip(self._cotangents, cotangents, strict=True):
            copier.copies[node] = b.broadcast(given or b.constant(0, node.type), copier.shape(node.shape))
        copier.is_on_way_back = True
        copier.run(self._late)
        return list(map(copier.get, self._backward_outputs))


def _has_passed(node: Node) -> bool:
    """Whether it is a check of the user's program, and not of the room for residuals."""
    return isinstance(node, nodes.Check) and not isinstance(node.complaint, int)


def _uses(node: Node) -> Sequence[Node]:
    """Those of a node that is computed for the second time."""
    return (node.operands[0], *node.lengths) if _has_passed(node) else node.uses()


def _needed_by(roots: Sequence[Node], listed: Sequence[Node]) -> set[Node]:
    needed = set(roots)
    for node in reversed(listed):
        if node in needed:
            needed.update(_uses(node))
    return needed


class _Repeater(Copier):
    is_on_way_back = False

    def restore(self, node: Node, saved: Node) -> None:
        shape = self.shape(node.shape)
        value = self.b.view(saved, windows.whole(shape), shape)
        if node.type is I64 and (limits := range_of(node)) != (I64.lowest, I64.highest):
            value = self.b.bounded(value, *limits)
        self.copies[node] = value

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if _has_passed(node) and not self.is_on_way_back:
            return operands[0]
        if self.is_on_way_back and isinstance(node, nodes.Apply) and node.op == "add":
            if operands[0] is self.b.constant(
                0, *operands[1].form
            ):  # a sum that was not yet known to be empty
                return operands[1]
        return super().simple(node, operands)
