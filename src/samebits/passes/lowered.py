"""What passes add to the IR on the way to a machine.

The op "within" promises a range, and "canonical" turns any NaN into the positive quiet one.
After `bounds.py`, every access is in range and unchecked, and shared and local buffers have one axis.
After `cpu_threads.py` or `gpu_threads.py`, a program describes one hardware thread that runs a fixed number
of SIMD lanes in lockstep, and the query "lane" is the only id that tells those lanes apart.
The collective "first" gives lane 0 of a consecutive value, whether or not that lane is active.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand
from samebits.ir.nodes import Body, Const, Scope, Value
from samebits.ir.types import I64, U64

QUERIES = nodes.QUERIES | {
    "local_index": Scope.THREAD,  # the thread's position in its group, in C order
    "subgroup_id": Scope.SUBGROUP,
    "lane": Scope.THREAD,
    # CPU: the threads or groups of this task, numbered in C order.
    "task_begin": Scope.GRID,
    "task_end": Scope.GRID,
    # GPU: the hardware's own ids. Axis 0 is x.
    "thread_index": Scope.SUBGROUP,
    "block_index": Scope.GROUP,
    "block_size": Scope.GRID,
}


@dataclass(eq=False, slots=True)
class Fault(nodes.Statement):
    """Report a fault at a site of the validated program. `thread` is the global id, flattened in C order."""

    site: int
    thread: Value
    index: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return (self.thread, *self.index)


def within(b: Builder, value: Value, low: int, high: int) -> Value:
    """`value` itself, with the promise that it lies in low..high. The promise must hold on every path."""
    return b.apply("within", (value, Const.of(value.type, low), Const.of(value.type, high)), value.type)


def returns_early(body: Body) -> bool:
    return any(
        isinstance(statement, nodes.Return) and statement is not body[-1] for statement in nodes.walk(body)
    )


def definitions(body: Body) -> dict[Value, nodes.Apply]:
    return {
        statement.result: statement for statement in nodes.walk(body) if isinstance(statement, nodes.Apply)
    }


def implied_by(
    condition: Value, truth: bool, defined: Mapping[Value, nodes.Apply]
) -> list[tuple[Value, bool]]:
    """The condition and its parts, each with the truth that it must have. A long chain is cut short."""
    facts = [(condition, truth)]
    for fact, holds in facts:
        source = defined.get(fact)
        if source and len(facts) < 64 and source.op in ("not", "and" if holds else "or"):
            facts += [(arg, holds != (source.op == "not")) for arg in source.args]
    return facts


def unflatten(b: Builder, number: Value, shape: Sequence[Operand]) -> list[Value]:
    """The index of the element of `shape` that has `number` in C order."""
    index: list[Value] = []
    for extent in reversed(shape[1:]):
        divisor = b.cast(extent, U64) if isinstance(extent, Value) else extent
        quotient = b.cast(b.op("floordiv", b.cast(number, U64), divisor), I64)
        index.insert(0, b.op("sub", number, b.op("mul", quotient, extent)))
        number = quotient
    return [number, *index] if shape else []
