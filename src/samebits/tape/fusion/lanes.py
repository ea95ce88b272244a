"""Lower a whole loop, branch, sweep or map into one kernel, with its state in each thread's registers.

    loop n: z = z * z + c, on arrays    ->    in each thread i: z = z[i]; loop n: z = z * z + c[i]

That works if a thread needs only its own element of each large array of the state, or if all of it is small.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import product

from samebits.ir.types import BOOL, F64, I64
from samebits.tape.fusion.lowering import MOST_UNROLLED, Lowering, Rule, folded_length
from samebits.tape.fusion.terms import Index, Term, TermKind, Terms
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import LEAVES, Compound, Node, Shape, Tape

_MOST_SLOTS = 128  # elements of an array that one of a map's threads may keep
_MOST_FOR_ONE_THREAD = 32  # outside a map, where arrays larger than this deserve threads of their own
_MOST_ELEMENTS = 6000  # evaluated in one kernel, which bounds the time to compile it

_LOOKING = (*LEAVES, nodes.View, nodes.Reshape)

Slots = dict[Index, Term]
CheckNumbering = Callable[[nodes.Check], int]  # numbers a check


class NotLanewiseError(Exception):
    pass


def lanes_of(node: Compound) -> Shape | None:
    """The threads that could run the node as one kernel, if any."""
    if isinstance(node, nodes.Map):
        candidates = [node.operands[0].shape[:1]]
    else:
        shapes = [output.shape for tape in node.tapes() for output in tape.outputs if output.size > 1]
        candidates = [*shapes[:1], ()]
    outer = {used for used in node.uses() if not isinstance(used, LEAVES)}
    for lanes in candidates:
        try:
            LaneLowering(Lowering(Terms(), outer, _is_short), node, lanes, lambda _: 0).effects({})
        except NotLanewiseError:
            continue
        return lanes
    return None


def _is_short(node: Node) -> bool:
    return folded_length(node) <= 2 * MOST_UNROLLED


class LaneLowering(Lowering):
    def __init__(self, outer: Lowering, node: Compound, lanes: Shape, report: CheckNumbering) -> None:
        super().__init__(outer.terms, outer.stored, _is_short)
        self.limits = outer.limits
        self._node = node
        self._report = report
        self._is_map = isinstance(node, nodes.Map)
        self._own = self.terms.positions(lanes)
        self._shared_shape = (
            None if self._is_map or not lanes else lanes
        )  # of arrays with an element per thread
        self._most = _MOST_SLOTS if self._is_map else 1 if lanes else _MOST_FOR_ONE_THREAD
        self._held: dict[Node, Slots] = {}
        self._sliced: dict[Node, tuple[Node, Term]] = {}
        self._results: dict[Node, list[Slots]] = {}
        inner = [each for tape in node.tapes() for each in nodes.walk(tape)]
        # Nothing inside is stored, so a stencil of a stencil would be computed over and over.
        self._most_elements = 4 * len(inner) + 4 * len(node.uses()) if self._shared_shape else _MOST_ELEMENTS
        self._inner = set(inner)
        self._evaluated = 0
        if not all(map(self._fits, inner)):
            raise NotLanewiseError

    def _fits(self, node: Node) -> bool:
        if isinstance(node, nodes.Unfused | nodes.Scatter | nodes.Sweep | nodes.Map):
            return False
        if any(isinstance(each, nodes.Blank) and each.size > _MOST_FOR_ONE_THREAD for each in node.operands):
            return False  # a stack in registers would take a select of every element at each access
        if isinstance(node, nodes.Check):  # threads would change the order of the faults
            return not self._shared_shape and node.size <= self._most
        if isinstance(node, nodes.Update):
            return node.size <= max(self._most, _MOST_FOR_ONE_THREAD)
        if isinstance(node, nodes.Reduce | nodes.MatMul) and not self._is_map:
            return folded_length(node) <= _MOST_FOR_ONE_THREAD
        return bool(self._own) or isinstance(node, _LOOKING) or node.size <= _MOST_FOR_ONE_THREAD**2

    def effects(self, wanted: Mapping[int, Node]) -> list[Term]:
        """What a thread does, which includes storing the `wanted` results."""
        node, terms = self._node, self.terms
        if isinstance(node, nodes.Map):
            for given, operand in zip(node.body.inputs, node.operands, strict=True):
                self._sliced[given] = operand, self._own[0]
            done, results = self._tape(node.body)
            results = [{(*self._own, *at): value for at, value in slots.items()} for slots in results]
        else:
            done = [self._construct(node, wanted)]
            results = self._results[node]
        for position, slots in enumerate(results):
            if position in wanted:
                done += [terms.store(wanted[position], at, value) for at, value in slots.items()]
        return done

    def rule(self, node: Node, index: Index) -> Rule:
        self._evaluated += node in self._inner
        if self._evaluated > self._most_elements:
            raise NotLanewiseError
        if node in self._sliced:
            whole, position = self._sliced[node]
            return (yield whole, (position, *index))
        if isinstance(node, nodes.Result):
            return self._look_up(self._results[node.operands[0]][node.position], node, index)
        if node in self._held:
            return self._look_up(self._held[node], node, index)
        return (yield from super().rule(node, index))

    def _look_up(self, slots: Slots, node: Node, index: Index) -> Term:
        if index in slots:
            return slots[index]
        if len(slots) < node.size:
            raise NotLanewiseError
        terms, position = self.terms, self.terms.flatten(index, node.shape)
        value, *others = slots.values()
        for number, other in enumerate(others, 1):
            value = terms.apply(
                "select", (terms.test("eq", position, terms.integer(number)), other, value), node.type
            )
        self._evaluated += len(others)
        return value

    def _indices(self, node: Node) -> list[Index]:
        if node.shape == self._shared_shape:
            return [self._own]
        if node.size > self._most:
            raise NotLanewiseError
        return list(product(*(map(self.terms.integer, range(extent)) for extent in node.shape)))

    def _slots(self, node: Node) -> Slots:
        return {index: self.value(node, index) for index in self._indices(node)}

    def _tape(self, tape: Tape) -> tuple[list[Term], list[Slots]]:
        """Its effects in order, and its outputs."""
        terms, effects = self.terms, []
        for node in tape.nodes:
            if isinstance(node, Compound):
                construct = self._construct(node, {})
                effects += [construct] if nodes.may_fault(node) else []
            elif isinstance(node, nodes.Check):
                faults = (fault_of(self, node, index, self._report(node)) for index in self._indices(node))
                effects += [fault for fault in faults if fault.args[0] is not terms.true]
        return effects, [self._slots(output) for output in tape.outputs]

    def _construct(self, node: Compound, wanted: Mapping[int, Node]) -> Term:
        if isinstance(node, nodes.Cond):
            (first, then), (second, otherwise) = map(self._tape, node.tapes())
            results, side = then, [*first, *_flat(then)]
            args = (self.value(node.operands[0], ()), *side, *second, *_flat(otherwise))
            construct = self.terms.make(TermKind.BRANCH, BOOL, args, (len(_flat(then)), len(side)))
        else:
            assert isinstance(node, nodes.Iterated)
            construct, results = self._loop(node, wanted)
        picks = (
            self.terms.make(TermKind.PICK, each.type, (construct,), k)
            for k, each in enumerate(_flat(results))
        )
        self._results[node] = [{index: next(picks) for index in slots} for slots in results]
        return construct

    def _loop(self, node: nodes.Iterated, wanted: Mapping[int, Node]) -> tuple[Term, list[Slots]]:
        terms, inputs, counter = self.terms, node.body.inputs, self.terms.variable(I64)
        if isinstance(node, nodes.Sweep):
            length = node.operands[-1].shape[0]
            head, given = terms.integer(length), node.operands[: node.carries]
            counter.within(0, length - 1)
            position = terms.linear(length - 1, [(counter, -1)]) if node.reverse else counter
            for each, whole in zip(inputs[node.carries :], node.operands[node.carries :], strict=True):
                self._sliced[each] = whole, position
        else:
            head, given = self.value(node.operands[0], ()), node.operands[1:]
            if isinstance(node, nodes.Loop):
                self._held[inputs[0]] = {(): counter.within(0, max(head.high - 1, 0))}
                inputs = inputs[1:]
        initial = [self._slots(each) for each in given]
        state = [{index: terms.variable(value.type) for index, value in slots.items()} for slots in initial]
        self._held.update(zip(inputs, state, strict=False))
        effects, outputs = self._tape(node.body)
        again = outputs.pop(0)[()] if isinstance(node, nodes.While) else terms.true
        for place in range(len(state), len(outputs)):
            if place in wanted:
                effects += [
                    terms.store(wanted[place], (position, *at), y) for at, y in outputs[place].items()
                ]
        args = (head, counter, *_flat(state), *_flat(initial), *effects, again, *_flat(outputs[: len(state)]))
        return terms.make(TermKind.LOOP, BOOL, args, len(_flat(state))), state


def fault_of(lowering: Lowering, check: nodes.Check, index: Index, number: int) -> Term:
    terms, (value, ok, *details) = lowering.terms, lowering.run(lowering.each(check.operands, index))

    def shown(term: Term) -> Term:
        if term.type.is_float:  # a report holds integers, so this goes as the bits of an f64
            return terms.apply("bitcast", (terms.apply("cast", (term,), F64),), I64)
        return term if term.type is I64 else terms.apply("cast", (term,), I64)

    report = terms.integer(number), terms.flatten(index, check.shape), *map(shown, (value, *details))
    return terms.make(TermKind.FAULT, BOOL, (ok, *report))


def _flat(arrays: Sequence[Slots]) -> list[Term]:
    return [value for slots in arrays for value in slots.values()]
