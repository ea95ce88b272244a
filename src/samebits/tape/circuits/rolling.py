"""Loop rolling: a tape's long stretches of scalar work become circuits, which run from tables.

    r = k[0] * y[3]; s = k[1] * y[0]; dy[0] = r - s; ...    ->    m = loops over a table; dy = m[places]

The time to compile then no longer grows with the stretch, and no bit changes. Array work that stands between
scalars divides them into stages, each of which is rolled if it is long.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import prod

import numpy as np

from samebits.tape.circuits.circuit import Circuit, fits_a_gate
from samebits.tape.circuits.tables import TabledTape, TableInputs, picked
from samebits.tape.circuits.writing import MOST_UNROLLED, weight_of, write_loops
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.rewriting import Copier

_LARGEST_VECTOR = 1 << 13  # whose elements are followed through stores
_SEES_BITS = "bitcast", "copysign"  # a NaN's bits do not survive the conversion to a circuit's memory


def roll(tape: Tape, patience: int = 1) -> TabledTape:
    """The tape captures nothing. A stretch may be `patience` times as long as usual before it is rolled."""
    most = patience * MOST_UNROLLED
    scalar_work = set(filter(_is_scalar_work, tape.nodes))
    stages, lengths = _stages(tape, scalar_work), Counter[int]()
    for node in scalar_work:
        lengths[stages[node]] += weight_of(node.op) if isinstance(node, nodes.Apply) else 0
    if max(lengths.values(), default=0) <= most:
        return TabledTape(tape)
    steps: dict[tuple[int, bool], list[Node]] = defaultdict(list)
    for node in tape.nodes:
        steps[stages[node], node in scalar_work].append(node)
    used_later = {
        used
        for node in tape.nodes
        for used in node.uses()
        if node not in scalar_work or stages[node] > stages[used]
    }.union(tape.outputs)

    copier = Copier(b := Builder())
    copier.copies.update(zip(tape.inputs, copier.inputs(tape.inputs), strict=True))
    tables = TableInputs(b)
    for (stage, is_scalar), listed in sorted(steps.items()):
        if is_scalar and lengths[stage] > most:
            _Stretch(listed).write([node for node in listed if node in used_later], copier, tables)
        else:
            copier.run(listed)
    return tables.finish([copier.get(output) for output in tape.outputs])


def _is_scalar_work(node: Node) -> bool:
    if node.lengths or not all(fits_a_gate(each.type) for each in (node, *node.operands)):
        return False
    match node:
        case nodes.Apply():
            return node.size == 1 and node.op not in _SEES_BITS
        case nodes.View(moved=()):
            return node.size == 1
        case nodes.Update(moved=()):
            return node.operands[1].size == 1 and node.size <= _LARGEST_VECTOR
    return False


def _stages(tape: Tape, scalar_work: set[Node]) -> dict[Node, int]:
    """In each stage the other work comes first, and then the scalars. Faults keep their order."""
    stages, last_fault = dict.fromkeys(tape.inputs, 0), 0
    for node in tape.nodes:
        is_other = node not in scalar_work
        stage = max((stages[used] + (is_other and used in scalar_work) for used in node.uses()), default=0)
        if is_other and nodes.may_fault(node):
            stage = last_fault = max(stage, last_fault)
        stages[node] = stage
    return stages


class _Stretch:
    """An array that it stores into is an earlier node, and the gates at the positions that have changed."""

    def __init__(self, listed: Sequence[Node]) -> None:
        self._circuit = circuit = Circuit()
        self._stored: dict[Node, tuple[Node, dict[int, int]]] = {}
        for node in listed:
            if isinstance(node, nodes.Apply):
                operands = (self._gate(operand, 0) for operand in node.operands)
                self._stored[node] = node, {0: circuit.gate(node.op, *operands, type_=node.type)}
            elif isinstance(node, nodes.View):
                self._stored[node] = node, {0: self._gate(node.operands[0], _position(node))}
            else:
                assert isinstance(node, nodes.Update)
                base, changed = self._stored.get(node.operands[0], (node.operands[0], {}))
                self._stored[node] = base, {**changed, _position(node): self._gate(node.operands[1], 0)}

    def _gate(self, node: Node, position: int) -> int:
        base, changed = self._stored.get(node, (node, {}))
        if position in changed:
            return changed[position]
        if isinstance(base, nodes.Constant):
            return self._circuit.filled(base.bits, base.type)
        return self._circuit.element(base, position)

    def write(self, wanted: Sequence[Node], copier: Copier, tables: TableInputs) -> None:
        b, circuit = copier.b, self._circuit
        gates = {node: [self._gate(node, position) for position in range(node.size)] for node in wanted}
        needed = circuit.needed_by(gate for each in gates.values() for gate in each)
        memory, slots = write_loops(circuit, b, needed, tables, copier.get)
        for node, own in gates.items():
            values = picked(b, tables, memory, np.array([slots[gate] for gate in own]))
            copier.copies[node] = b.cast(b.reshape(values, node.shape), node.type)


def _position(node: nodes.View | nodes.Update) -> int:
    """Of the one element in its window."""
    shape = node.operands[0].shape
    return sum(axis.start * prod(shape[number + 1 :]) for number, axis in enumerate(node.window))
