"""Kernel traits: what is known of a kernel before any launch, such as its cost and the axes that it walks.

Needs: a validated program.

The back ends choose vector widths, task sizes and the order of the launch's axes by them. They are computed
once for each program.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Body, Buffer, Program, Space, Value
from samebits.ir.ops import OPS
from samebits.ir.printer import print_program
from samebits.ir.types import F32, F64
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.lowered import is_float_add
from samebits.passes.grid.add_counts import most_adds
from samebits.passes.grid.exact_sums import summed_buffers
from samebits.passes.grid.privatization import tallied_buffers
from samebits.source import is_built_in

# A guess at the turns of a loop. It errs high: waking workers in vain costs less than leaving them asleep.
_TURNS = 64
# Rows shorter than this leave most lanes empty.
_SHORT_ROW = 8


class _Variants(dict[Hashable, Any]):
    """Where back ends keep their code, for as long as any program with the same digest lives."""


_variants: WeakValueDictionary[str, _Variants] = WeakValueDictionary()


class KernelTraits:
    def __init__(self, program: Program) -> None:
        # Whose a loop is decides whether it polls.
        owners = [loop.span and is_built_in(loop.span) for loop in nodes.find(program.body, nodes.Loop)]
        text = f"{print_program(program)}{owners}"
        self.digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
        self.variants = _variants.setdefault(self.digest, _Variants())
        self.cost = 0  # of one thread, in rough cycles
        self.uses_subgroups = False
        self.syncs_grid = False
        self.multiplies_tiles = False
        self.summed = summed_buffers(program.body)
        self.float_adds = sum(map(is_float_add, nodes.walk(program.body)))
        self._most_adds: Mapping[Buffer, float] | None = None
        self._accesses: Counter[Buffer | Value] = Counter()  # by one thread
        self._floats: Counter[object] = Counter()
        self._positions = {parameter: position for position, parameter in enumerate(program.parameters)}
        self._axes: dict[Value, frozenset[int]] = {}  # the launch axes along which a value changes
        self.walks: Counter[tuple[int, int, int]] = Counter()  # by parameter, its axis, and launch axis
        self._visit(program.body, 1)
        self.has_stages = self.syncs_grid or bool(self.summed)
        self.is_double = self._floats[F64] > self._floats[F32]
        arrays = [parameter for parameter in program.parameters if isinstance(parameter, Buffer)]
        self.is_narrow = not self._floats[F64] + self._floats[F32] and all(a.type.size <= 2 for a in arrays)
        read = effects_of(program.body).read
        self.only_stored = {buffer: count for buffer, count in self._accesses.items() if buffer not in read}
        self.tallied = {} if self.has_stages else tallied_buffers(program.body)

    def _visit(self, body: Body, weight: int) -> None:
        for statement in body:
            cost = 2
            match statement:
                case nodes.Query(name="global_id", result=result, axis=axis):
                    self._axes[result] = frozenset([axis])
                case nodes.Apply(op=op, args=args, result=result):
                    cost = OPS[op].cost
                    self._floats[result.type] += weight
                    self._axes[result] = frozenset().union(*(self._axes.get(arg, ()) for arg in args))
                case nodes.Access(buffer=Buffer(space=Space.GLOBAL) as buffer, index=index):
                    cost = 40 if isinstance(statement, nodes.Atomic) else 4
                    self._floats[buffer.type] += weight
                    self._accesses[buffer] += weight
                    for own_axis, position in enumerate(index):
                        for axis in self._axes.get(position, ()):
                            # Scattered stores are slower than scattered loads.
                            votes = 3 if isinstance(statement, nodes.Store) else 2
                            self.walks[self._positions[buffer], own_axis, axis] += votes * weight
                case nodes.Collective(scope=nodes.Scope.GRID) | nodes.Barrier(scope=nodes.Scope.GRID):
                    self.syncs_grid = True
                case (
                    nodes.Collective()
                    | nodes.Barrier(scope=nodes.Scope.SUBGROUP)
                    | nodes.Query(name="subgroup_id")
                ):
                    self.uses_subgroups = True
                case nodes.MultiplyTile():
                    self.multiplies_tiles = True
            self.cost += cost * weight
            for inner in statement.bodies():
                is_rare = (
                    isinstance(statement, nodes.If) and statement.expected and inner is statement.otherwise
                )
                turns = _TURNS if isinstance(statement, nodes.Loop) else 1
                self._visit(inner, 0 if is_rare else weight * turns)

    def most_adds(self, program: Program) -> Mapping[Buffer, float]:
        """See `add_counts.py`. Only large ledgers need it."""
        if self._most_adds is None:
            self._most_adds = most_adds(program, {})
        return self._most_adds

    def axis_order(self, program: Program, facts: Facts, threads: tuple[int, ...]) -> tuple[int, ...]:
        """The launch's axes with the best one for neighbouring lanes last: the one that walks memory."""
        axes = range(program.rank)
        if program.group_size or program.rank == 1 or program.keeps_axis_order:
            return tuple(axes)
        votes = [0] * program.rank
        for (position, own_axis, axis), weight in self.walks.items():
            array = facts.arguments[position]
            if (
                isinstance(array, ArrayFacts)
                and array.strides[own_axis] == program.parameters[position].type.size
            ):
                votes[axis] += weight
        best = max(axes, key=lambda axis: (min(threads[axis], _SHORT_ROW), votes[axis], axis))
        return (*(axis for axis in axes if axis != best), best)


_traits: WeakKeyDictionary[Program, KernelTraits] = WeakKeyDictionary()


def traits_of(program: Program) -> KernelTraits:
    return _traits.get(program) or _traits.setdefault(program, KernelTraits(program))
