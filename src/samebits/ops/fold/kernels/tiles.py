"""How threads walk a line of terms. The tree gives the same bits for every tiling, so this is all tuning.

A team of `lanes` threads walks one line. A *vector* is `run` neighbouring terms for each lane, and a *block*
is `count` vectors. The totals of finished vectors wait on a stack that works as a binary counter: after
`done` vectors, level k holds the total of 2**k of them wherever `done` has bit k.
"""

import functools

import samebits as sb
from samebits.ops.fold.kernels.folds import locate, unflatten
from samebits.ops.lanes import share

CPU_LANES = 16


class Tiling:
    """A compile-time constant, compared by identity: get one from `tiling_of`."""

    def __init__(self, lanes, run, count, levels, paced):
        self.lanes = lanes  # either a subgroup, or 1 if each thread has a line of its own
        self.is_simd = lanes == CPU_LANES
        self.run = run
        self.count = count
        self.levels = levels
        self.paced = paced  # whether a group's threads go from block to block together
        self.vector = lanes * run
        self.block = self.vector * count
        self.count_bits = count.bit_length() - 1
        self.lane_bits = tuple(1 << bit for bit in range(lanes.bit_length() - 1))

    @sb.func
    def lane(self):
        if self.lanes == 1:
            return 0
        return sb.local_id() if sb.group_size() == self.lanes else sb.lane_id()

    @sb.func
    def share(self, tasks):
        """The range of this group's tasks."""
        if self.is_simd:
            return share(tasks)
        group = sb.group_id()
        return (group, tasks, sb.num_groups()) if self.lanes > 1 else (group, group + 1)

    @sb.func
    def place(self, group, lines, chunks):
        """A thread's chunk and line. The line's last index may be past the end."""
        if self.is_simd and chunks == 1:  # a division would take as long as a short line
            return (0, *unflatten(group, lines))
        if self.lanes > 1 or len(lines) == 0:
            return unflatten(group, (chunks, *lines))
        *rest, strip = unflatten(group, (chunks, *lines[:-1], sb.cdiv(lines[-1], sb.group_size())))
        return (*rest, strip * sb.group_size() + sb.local_id())

    @sb.func
    def is_unbroken(self, operands, line, at, size, left):
        """Whether `size` terms from `at` exist, and differ in the last index alone."""
        if len(at) == len(line) + 1:
            return size <= left
        return size <= left and at[-1] + size <= operands[0].shape[-1]

    @sb.func
    def offsets(self, count: sb.Const):
        """Where this thread's terms are in `count` vectors."""
        own = self.lane() * self.run
        return tuple(own + (k // self.run * self.vector + k % self.run) for k in range(count * self.run))

    @sb.func
    def load(self, fold, operands, at, position, count: sb.Const):
        return fold.terms(operands, at, position, self.offsets(count))

    @sb.func
    def ragged_count(self, line, at):
        """How many vectors `load_ragged` takes: a block, if masks are cheap and the line is one row."""
        return self.count if len(at) == len(line) + 1 and not (self.is_simd or self.paced) else 1

    @sb.func
    def load_ragged(self, fold, operands, line, at, position, left):
        """Terms that may cross the end of a row or of the line. Those past the end are neutral."""
        count = self.ragged_count(line, at)
        if count < self.count and self.is_unbroken(operands, line, at, self.vector, left):
            return self.load(fold, operands, at, position, 1)
        few = sb.i32(min(left, self.block))
        if fold.check is not None and not self.is_simd:
            return fold.some_terms(operands, at, position, self.offsets(count), few)
        return tuple(
            fold.term(operands, locate(operands, line, position + k), position + k)
            if sb.i32(k) < few
            else fold.neutral
            for k in self.offsets(count)
        )

    @sb.func
    def push(self, fold, stack, done, lowest, total):
        """Count 2**lowest more vectors."""
        level = sb.i64(lowest)
        while done >> level & 1:
            total = fold.combine(stack[level], total)
            level += 1
        stack[level] = total
        self.settle()

    @sb.func
    def settle(self):
        if self.lanes > 1:
            sb.subgroup_barrier()


@functools.cache
def tiling_of(lanes: int, run: int, count: int, levels: int = 48, paced: bool = False) -> Tiling:
    return Tiling(lanes, run, count, levels, paced)


@sb.func
def after_stack(fold, stack, done, values):
    """Put the totals of `done` vectors before each value, the smallest first."""
    waiting = done
    while waiting:
        values = fold.after(stack[sb.ctz(waiting)], values)
        waiting &= waiting - 1
    return values
