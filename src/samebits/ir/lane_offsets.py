"""Integers of the form `32 * k + lane_id`, with one k for a whole subgroup, as a thread's id often is.

Without its lane, such a value is uniform across the subgroup: `i // 32`, `i - i % 32`, `i < 64`.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from samebits.ir import nodes
from samebits.ir.nodes import SUBGROUP_SIZE, Const, Value

_LANE_MASK = SUBGROUP_SIZE - 1
_LANE_BITS = _LANE_MASK.bit_length()


class LaneOffsets:
    """Give it a body's definitions in order. Each method says whether the result has lost the lane."""

    def __init__(self, group_size: tuple[int, ...], is_uniform: Callable[[Value], bool]) -> None:
        self._group_size, self._is_uniform = group_size, is_uniform
        self._offsets: set[Value] = set()
        self._multiples: set[Value] = set()  # of 32, and uniform

    def query(self, query: nodes.Query) -> bool:
        if query.name == "lane_id":
            self._offsets.add(query.result)
        if query.name not in ("local_id", "global_id"):
            return False
        size, inner = self._group_size[query.axis], prod(self._group_size[query.axis + 1 :])
        is_only_row = query.name == "local_id" and size == prod(self._group_size)
        if inner == 1 and (size % SUBGROUP_SIZE == 0 or is_only_row):
            self._offsets.add(query.result)
        return size == 1 or inner % SUBGROUP_SIZE == 0

    def apply(self, step: nodes.Apply) -> bool:
        if not all(each.type.is_integer for each in step.args):
            return False
        if self._keeps_the_lane(step):
            self._offsets.add(step.result)
        elif self._gives_a_multiple(step):
            self._multiples.add(step.result)
        return self._drops_the_lane(step)

    def _keeps_the_lane(self, step: nodes.Apply) -> bool:
        match step.op, step.args:
            case "cast" | "within", (value, *_):
                return value in self._offsets and step.result.type.is_integer
            case "add", (one, other) if other in self._offsets:
                return self._is_multiple(one)
            case "add" | "sub", (one, other):
                return one in self._offsets and self._is_multiple(other)
            case "mod", (value, divisor):
                return value in self._offsets and _is_whole_subgroups(divisor)
            case "and", args:
                return self._is_masked(args, _LANE_MASK)
        return False

    def _gives_a_multiple(self, step: nodes.Apply) -> bool:
        match step.op, step.args:
            case "mul", args:
                return all(map(self._is_uniform, args)) and any(map(self._is_multiple, args))
            case "add" | "sub" | "cast", args:
                return all(map(self._is_multiple, args)) and step.result.type.is_integer
        return False

    def _drops_the_lane(self, step: nodes.Apply) -> bool:
        match step.op, step.args:
            case "floordiv", (value, divisor):
                return value in self._offsets and _is_whole_subgroups(divisor)
            case "shr", (value, Const() as count):
                return value in self._offsets and count.integer >= _LANE_BITS
            case "sub", args:
                return self._offsets.issuperset(args)
            case "and", args:
                return self._is_masked(args, 0)
            case "lt" | "le", (one, other):
                value, bound = (one, other) if one in self._offsets else (other, one)
                excludes_bound = (step.op == "lt") == (value is one)  # as `i < 32` and `32 <= i` do
                is_edge = self._is_multiple(bound) if excludes_bound else _has_low_bits(bound, _LANE_MASK)
                return value in self._offsets and is_edge
        return False

    def _is_multiple(self, value: Value) -> bool:
        return value in self._multiples or _has_low_bits(value, 0)

    def _is_masked(self, args: tuple[Value, ...], low_bits: int) -> bool:
        return not self._offsets.isdisjoint(args) and any(_has_low_bits(each, low_bits) for each in args)


def _has_low_bits(value: Value, bits: int) -> bool:
    return isinstance(value, Const) and value.bits & _LANE_MASK == bits


def _is_whole_subgroups(value: Value) -> bool:
    return isinstance(value, Const) and value.integer > 0 and value.integer % SUBGROUP_SIZE == 0
