"""A team is the threads that work on one matrix: a group, or in a large batch one thread alone."""

from typing import NamedTuple

import samebits as sb
from samebits.ir.nodes import SUBGROUP_SIZE

LOADED_TOGETHER = 8  # rows, whose loads then wait for memory only once


class Team(NamedTuple):
    matrix: int
    member: int  # this thread's place in it
    size: int  # known while compiling

    @sb.func
    def meet(self):
        if self.size > SUBGROUP_SIZE:
            sb.barrier()
        elif self.size > 1:
            sb.subgroup_barrier()

    @sb.func
    def combined(self, value, op: sb.Const):
        if self.size > SUBGROUP_SIZE:
            return sb.group_reduce(value, op)
        return sb.subgroup_reduce(value, op) if self.size > 1 else value

    @sb.func
    def has_item(self, first, end):
        """Whether `first + member` is below `end`, given that `first` is. The second test spares masks."""
        return self.size == 1 or first + self.size <= end or first + self.member < end

    @sb.func
    def load(self, target, source, transposes: sb.Const = False):
        """Copy a square matrix into the team's memory, whose side is a multiple of `LOADED_TOGETHER`."""
        n = len(source)
        for first in range(0, n, self.size):
            if self.has_item(first, n):
                j = first + self.member
                for top in range(0, n, LOADED_TOGETHER):
                    values = tuple(source[min(top + r, n - 1), j] for r in range(LOADED_TOGETHER))
                    for r, value in enumerate(values):
                        target[(j, top + r) if transposes else (top + r, j)] = value
        self.meet()


@sb.func
def own_team(is_alone):
    return Team(sb.global_id(), 0, 1) if is_alone else Team(sb.group_id(), sb.local_id(), sb.group_size())


@sb.func
def own_item(in_lanes):
    """Groups of one thread become scalar code, which is quicker than a vector with one lane at work."""
    return sb.global_id() if in_lanes else sb.group_id()
