"""Write a circuit on a tape: a node for each gate if it is short, and otherwise as loops over a table.

    for each round:
        for i in the round's run of `fma` gates:  m[i] = fma(m[a[i]], m[b[i]], m[c[i]])
        for i in the round's run of `exp` gates:  m[i] = exp(m[a[i]])

There is one loop for each kind of gate, however many gates there are. Both forms give the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from samebits.ir.ops import OPS
from samebits.ir.types import F32, F64, I64, Type
from samebits.tape.circuits.circuit import CONSTANT, Circuit, Gate
from samebits.tape.circuits.tables import (
    TableMaker,
    blank,
    for_each,
    index_at,
    index_table,
    picked,
    repeated,
    stacked,
)
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node

MOST_UNROLLED = 600  # simple gates, which take about a second to compile

_FUNCTION_WEIGHT = 10  # simple gates that take as long to compile as a function, such as `exp`
_MOST_OPERANDS = 3

# Gives the node that now stands for the source of some elements.
Renaming = Callable[[Node], Node]


class Kind(NamedTuple):
    op: str
    type: Type
    operand_types: tuple[Type, ...]


def weight_of(op: str) -> int:
    return 1 if op in OPS else _FUNCTION_WEIGHT


def write(
    circuit: Circuit, b: Builder, outputs: Sequence[int], table: TableMaker, renamed: Renaming = lambda x: x
) -> Node:
    """A vector of the outputs, which have one type."""
    needed = circuit.needed_by(outputs)
    gates = (circuit.gates[number] for number in needed)
    if sum(weight_of(gate.op) for gate in gates if gate.operands) > MOST_UNROLLED:
        memory, slots = write_loops(circuit, b, needed, table, renamed)
        return b.cast(
            picked(b, table, memory, [slots[each] for each in outputs]), circuit.gates[outputs[0]].type
        )
    made: dict[int, Node] = {}
    for number in needed:
        op, type_, operands, source, detail = circuit.gates[number]
        if source:
            made[number] = b.index(renamed(source), *map(int, np.unravel_index(detail, source.shape)))
        elif op == CONSTANT:
            made[number] = b.filled(detail, type_, ())
        else:
            made[number] = b.apply(op, [made[each] for each in operands], type_)
    return stacked(b, [made[each] for each in outputs])


def write_loops(
    circuit: Circuit, b: Builder, needed: Sequence[int], table: TableMaker, renamed: Renaming = lambda x: x
) -> tuple[Node, dict[int, int]]:
    """An f64 vector with the values of the needed gates, and the place of each."""
    gates = _with_fma(circuit, needed)
    leaves: dict[Node | None, list[int]] = {}
    for number, gate in gates.items():
        if not gate.operands:
            leaves.setdefault(gate.source, []).append(number)
    kinds, order, starts = _runs(gates)
    in_memory = [*(number for group in leaves.values() for number in group), *order]
    slots = {number: slot for slot, number in enumerate(in_memory)}

    memory = blank(b, F64, len(slots))
    for source, group in leaves.items():
        if source:
            group.sort(key=lambda number: gates[number].detail)
            slots.update(zip(group, sorted(slots[number] for number in group), strict=True))
            values = picked(b, table, renamed(source), [gates[number].detail for number in group])
        else:
            values = table(np.array([gates[n].type.from_bits(gates[n].detail) for n in group], np.float64))
        first = slots[group[0]]
        memory = b.store(memory, [slice(first, first + len(group))], b.cast(values, F64))
    if not order:
        return memory, slots

    rows = np.zeros((len(slots), _MOST_OPERANDS), np.int32)
    for number in order:
        operands = gates[number].operands
        rows[slots[number], : len(operands)] = [slots[each] for each in operands]
    reads, bounds = table(rows), index_table(table, starts + len(slots) - len(order))

    longest = np.diff(starts).reshape(-1, len(kinds)).max(0)

    def run_gate(kind: Kind, slot: Node, memory: Node) -> list[Node]:
        places = (index_at(b, reads, slot, b.constant(k, I64)) for k in range(_MOST_OPERANDS))
        pairs = zip(kind.operand_types, places, strict=False)
        value = b.apply(kind.op, [b.cast(b.gather(memory, [at]), type_) for type_, at in pairs], kind.type)
        return [b.scatter(memory, [slot], b.cast(value, F64), "put")]

    def run_round(number: Node, memory: Node) -> list[Node]:
        first = b.op("mul", number, len(kinds))
        for place, kind in enumerate(kinds):
            start, stop = (index_at(b, bounds, b.op("add", first, place + k)) for k in (0, 1))
            (memory,) = for_each(b, start, stop, int(longest[place]), partial(run_gate, kind), memory)
        return [memory]

    return repeated(b, (len(starts) - 1) // len(kinds), run_round, memory)[0], slots


def _with_fma(circuit: Circuit, needed: Sequence[int]) -> dict[int, Gate]:
    """Sums, differences and products as the `fma` that has their bits, so that they share one loop."""
    gates = {number: circuit.gates[number] for number in needed}
    constants = {type_: [circuit.constant(x, type_) for x in (1.0, -1.0, -0.0)] for type_ in (F32, F64)}
    for number in needed:
        op, type_, operands, _, _ = gates[number]
        if op in ("add", "sub", "mul") and type_ in constants:
            (x, y), (one, minus_one, minus_zero) = operands, constants[type_]
            operands = (x, y, minus_zero) if op == "mul" else (y, one if op == "add" else minus_one, x)
            gates[number] = Gate("fma", type_, operands)
    return {each: circuit.gates[each] for group in constants.values() for each in group} | gates


def _runs(
    gates: Mapping[int, Gate],
) -> tuple[list[Kind], list[int], np.ndarray[tuple[int], np.dtype[np.int64]]]:
    """The kinds, the gates in the order in which they run, and where each run starts in that order.

    A gate joins the first run of its kind that comes no earlier than those of its operands. Within a run,
    gates of one depth stand together, so that a processor finds independent work.
    """
    kinds: dict[Kind, int] = {}
    kind_of = {
        number: kinds.setdefault(
            Kind(gate.op, gate.type, tuple([gates[each].type for each in gate.operands])), len(kinds)
        )
        for number, gate in gates.items()
        if gate.operands
    }
    runs, depths = dict.fromkeys(gates, 0), dict.fromkeys(gates, 0)
    for number, kind in kind_of.items():
        operands = gates[number].operands
        earliest = max([runs[each] for each in operands])
        runs[number] = earliest + (kind - earliest) % len(kinds)
        depths[number] = 1 + max([depths[each] for each in operands])
    order = sorted(kind_of, key=lambda number: (runs[number], depths[number]))
    count = (max(runs.values()) // len(kinds) + 1) * len(kinds) if kinds else 0
    return list(kinds), order, np.searchsorted([runs[number] for number in order], np.arange(count + 1))
