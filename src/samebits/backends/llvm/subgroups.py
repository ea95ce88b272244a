"""Subgroup reductions and scans, as one climb up the tree of adjacent pairs."""

from __future__ import annotations

from samebits.backends.llvm.code import Reg, constant
from samebits.backends.llvm.machine import Machine
from samebits.ir import nodes
from samebits.ir.nodes import Const
from samebits.ir.ops import identity


def combine(machine: Machine, collective: nodes.Collective, value: Reg, mask: Reg | None) -> Reg:
    """Each thread's result. A prefix takes in the blocks to its left, the smallest first."""
    code, combiner, type_ = machine.code, collective.combiner, value.type
    neutral = constant(Const.of(type_, identity(combiner, type_)), value.width)
    total, sibling_of = machine.siblings(value, neutral, mask)
    prefix = total if collective.kind == "scan" else neutral
    lane = machine.lane_id()
    size = 1
    while size < (machine.lanes if machine.runs_whole_groups else nodes.SUBGROUP_SIZE):
        sibling = sibling_of(total, size)
        is_right = code.compare("ne", code.binary("and", lane, size), 0)
        prefix = code.select(is_right, machine.arithmetic.apply(combiner, [sibling, prefix], type_), prefix)
        total = machine.arithmetic.apply(combiner, [total, sibling], type_)
        size *= 2
    if collective.kind == "exclusive_scan" and combiner == "add":
        return code.select(code.compare("eq", lane, 0), value.like(0), prefix)
    return total if collective.kind == "reduce" else prefix
