"""Random loop nests, compared with the oracle. For many: `python -m tape.random_nests cpu 0 1000`."""

import random
import sys
from contextlib import contextmanager
from math import prod

import numpy as np
import pytest
from tape.random_tapes import Writer, check_seed

import samebits as sb
from samebits.backends.capabilities import SIMD_WORKERS, TYPICAL
from samebits.backends.reference.device import ReferenceDevice
from samebits.ir.types import I64
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Axis
from samebits.tape.ir.rewriting import inputs_like
from samebits.tape.ir.symbolic import bounds, larger, smaller
from samebits.tape.nests import chains, costs, kernel, strips
from samebits.tape.nests.costs import CostModel
from samebits.tape.nests.team import LARGEST_GROUP
from samebits.tape.primitives.folds import Scan
from samebits.tape.transforms.capacities import room_for
from samebits.tape.transforms.loops import counted


class NestWriter(Writer):
    """Loops around stores and folds of run-time length, many of them with independent turns."""

    def tape(self):
        rng, b = self.rng, self.b
        shapes = [rng.choice([(7,), (70,), (5, 5), (4, 19), (12, 3), (3, 75), (3, 4, 11)]) for _ in range(2)]
        inputs = [b.input(self.type, rng.choice(shapes)) for _ in range(rng.randint(1, 3))]
        pool = [*inputs, b.input(self.type, ())]
        self.own_rows = []
        state = self.loop([*inputs, *pool[-1:] * (rng.random() < 0.3)], pool)
        updated = [k for k in range(len(inputs)) if rng.random() < 0.6]
        return b.finish([*(state[k] for k in updated), self.pick(pool), state[-1]]), dict(enumerate(updated))

    def loop(self, state, pool):
        rng, b = self.rng, self.b
        count = rng.choice([3, 3, 11 if not self.counters else 2, self.integer(4, pool)])
        rows = self.own_rows
        with b.nested():
            self.counters.append(b.bounded(b.input(I64, ()), 0, count - 1))
            self.own_rows = [*rows, self.counters[-1]] if len(rows) == len(self.counters) - 1 else rows
            self.own_rows = self.own_rows if rng.random() < 0.7 else rows
            given = inputs_like(b, state)
            seen = list(pool if rng.random() < 0.3 else [x for x in pool if x not in state] or pool)
            if rng.random() < 0.3 and self.depth < 2:
                self.depth += 1
                body = b.finish(self.loop(given, seen))
                self.depth -= 1
            else:
                body = b.finish(self.changed(given, seen, rng.randint(1, 4)))
            self.counters.pop()
        self.own_rows = rows
        return b.loop(b.integer(count), body, state)

    def sweep(self, state, pool):
        return self.loop(state, pool)

    map = sweep

    def changed(self, state, pool, steps):
        state = list(state)
        for _ in range(steps):
            k, roll = self.rng.randrange(len(state)), self.rng.random()
            if roll < (0.1 if self.own_rows else 0.5):
                state = super().changed(state, pool, 1)
            elif roll > 0.85 and self.depth < 2:
                self.depth += 1
                state = self.rng.choice([self.cond, self.loop, self.while_loop])(state, pool)
                self.depth -= 1
            else:
                state[k] = self.with_slice_stored(state[k], state, pool)
        return state

    def body(self, given, pool):
        return self.changed(inputs_like(self.b, given), list(pool), self.rng.randint(1, 2))

    def integer(self, most, pool):
        """From 0 to `most`."""
        if self.counters and self.rng.random() < 0.7:
            number = integer_of(self.rng.choice(self.counters)) * self.rng.choice([1, 1, 7])
            return smaller(self.rng.choice([number, number + 1, larger(most - number, 0)]), most)
        return integer_of(self.indices((), most + 1, pool))

    def with_slice_stored(self, x, state, pool):
        rng, b, key = self.rng, self.b, []
        for axis, n in enumerate(x.shape):
            if axis < len(self.own_rows) and bounds(row := integer_of(self.own_rows[axis]))[1] < n:
                key.append(row)
            elif rng.random() < 0.3:
                key.append(self.integer(n - 1, pool))
            else:
                end = self.integer(n, pool)
                key.append(rng.choice([np.s_[:], np.s_[:end], np.s_[end:], np.s_[end::-1], np.s_[:end:2]]))
        old = b.index(x, *key)
        sources = [*pool, *state] if rng.random() < (0.2 if self.own_rows else 0.9) else pool
        value = self.ragged(old.shape, sources, 2)
        return b.store(x, key, b.op("sub", value, old) if rng.random() < 0.6 else value)

    def ragged(self, shape, pool, depth):
        rng, b, roll = self.rng, self.b, self.rng.random()
        if not depth or roll < 0.15:
            whole = self.expression(room_for(shape), pool, int(rng.random() < 0.2))
            starts = [rng.choice([0, room - n]) for room, n in zip(whole.shape, shape, strict=True)]
            return b.view(whole, [Axis(start, 1, axis) for axis, start in enumerate(starts)], shape)
        most = rng.choice([5, 20, 150] if prod(room_for(shape)) < 30 else [3])
        length = self.integer(most, pool)
        if roll < 0.45:
            op, axis = rng.choice(["add", "add", "mul", "max", "argmin"]), rng.randint(0, len(shape))
            folded = [length + (op == "argmin"), *[self.integer(2, pool) + 1] * (rng.random() < 0.2)]
            terms = self.ragged((*shape[:axis], *folded, *shape[axis:]), pool, depth - 1)
            return b.cast(b.reduce(op, terms, range(axis, axis + len(folded))), self.type)
        if roll < 0.6 and len(shape) < 3:
            rows, columns = (1, 1, *shape)[-2:] if rng.random() < 0.5 else (*shape, 1, 1)[:2]
            factors = (self.ragged(each, pool, depth - 1) for each in ((rows, length), (length, columns)))
            return b.reshape(b.matmul(*factors), shape)
        x = self.ragged(shape, pool, depth - 1)
        if roll < 0.7 and shape:
            scan = Scan(rng.choice(["sum", "max"]), -rng.randint(1, len(shape)), self.type)
            return b.primitive(scan, x)[0]
        if roll < 0.8:
            table, scrambled = self.fitted(self.pick(pool), (12,)), b.cast(b.op("mul", x, 7), I64)
            return b.gather(
                table, [b.within(b.op("mod", scrambled, rng.choice([12] * 9 + [13])), 12, "numpy")]
            )
        other = tuple(1 if rng.random() < 0.3 else n for n in shape)
        return b.op(rng.choice(["add", "mul", "min"]), x, self.ragged(other, pool, depth - 1))


class RecurrenceWriter(Writer):
    """The loops that the compiler rewrites. Many have a dependence or a fault that is easy to miss."""

    def tape(self):
        rng, b = self.rng, self.b
        self.n = rng.choice([7, 10, 13])
        size = self.n + 3
        inputs = [b.input(self.type, shape) for shape in ((size, size), (size,), (size, size))]
        scalar = b.input(self.type, ())
        turn = rng.choice([self.substitute, self.columns, self.eliminate, self.scan_ragged_row])
        count = self.n if rng.random() < 0.7 else integer_of(self.indices((), self.n + 1, [scalar]))
        self.outer = inputs
        state = counted(b, count, inputs[:2], lambda i, state: turn(i + 1, *state))
        return b.finish(state), dict(enumerate(range(rng.randint(0, 2))))

    def near(self):
        return self.rng.choice([0] * 6 + [-1, 1])

    def substitute(self, i, a, x):
        rng, b, matrix = self.rng, self.b, self.rng.choice([a, self.outer[2]])
        length, row, shift = i - 1 + max(self.near(), 0), i + self.near(), 1 + self.near()

        length = length if rng.random() < 0.7 else rng.randint(1, self.n)

        def link(k, total):
            return b.op("sub", total, b.op("mul", b.index(matrix, row, k), b.index(x, k + shift)))

        if (roll := rng.random()) < 0.35:
            factors = (
                b.index(matrix, None, row, slice(length)),
                b.index(x, slice(shift, length + shift), None),
            )
            total = b.reshape(b.matmul(*factors), ())
        elif roll < 0.7:
            first = rng.choice([b.index(x, i + self.near()), b.constant(1, self.type)])
            (total,) = counted(b, length, [first], lambda k, state: [link(k, *state)])
        else:

            def in_place(k, state):
                term = b.op("mul", b.index(matrix, row, k), b.index(*state, k + shift))
                return [b.store(*state, [i], b.op("sub", b.index(*state, i), term))]

            (x,) = counted(b, length, [x], in_place)
            total = b.index(x, i)
        a = b.store(a, [i + self.near(), rng.choice([0, i, i])], total) if rng.random() < 0.3 else a
        return a, b.store(x, [i + self.near()], b.op("add", total, b.index(a, i, i)))

    def columns(self, k, a, x):
        rng, b = self.rng, self.b

        def part(array, *before):
            start = 1 + self.near() * (rng.random() < 0.5)
            key = [slice(start, start + self.n + 1), *before]
            return b.index(array, *(key[::-1] if rng.random() < 0.05 else key))

        for _ in range(rng.randint(1, 2)):
            other = rng.choice([part(x), part(self.outer[2], k), b.index(self.outer[2], k, k)] * 3 + [None])
            other = other or b.reduce("add", part(a, k), [0])
            value = b.op(rng.choice(["add", "mul"]), part(a, k - 1), other)
            a = b.store(a, [slice(1, self.n + 2), k], value)
            x = b.store(x, [slice(1, self.n + 2)], value) if rng.random() < 0.3 else x
        return a, x

    def scan_ragged_row(self, i, a, x):
        rng, b, size = self.rng, self.b, x.shape[0]
        start, count = (b.op("sub", self.indices((), n, [b.index(x, i)]), 2) for n in (size, 9))

        def checked(k, edge):
            moved = b.op("add", b.op("mul", b.integer(k), rng.choice([1, 1, -1, 2, 0])), start)
            return b.within(moved, size, edge)

        def visit(k, state):
            at, other = (integer_of(checked(k, rng.choice(["numpy"] * 9 + ["raise"]))) for _ in range(2))
            arms = []
            for step in (5, -4):
                with b.nested():
                    moved = b.op("add", b.integer(at), step)
                    ok = b.op("lt", b.op("abs", moved), size + 1)
                    arms.append(b.finish([b.check(moved, ok, Complaint(sb.BoundsError, "{value}", ""))]))
            (number,) = b.cond(b.op("lt", b.integer(at), rng.choice([5, 5, size - 3])), *arms)
            return [b.store(*state, [i, at], b.op("add", b.index(*state, i, other), b.cast(number, a.type)))]

        return *counted(b, integer_of(count), [a], visit), x

    def eliminate(self, k, a, x):
        rng, b = self.rng, self.b

        def row(i, state):
            own, top = (b.index(each, at, slice(k, None)) for each, at in ((*state, i + k), (a, k)))
            factor = b.index(a, *rng.choice([(k, k), (k, i), (i, k), (i, i)]))
            return [b.store(*state, [i + k, slice(k, None)], b.op("sub", own, b.op("mul", top, factor)))]

        return *counted(b, self.n - k, [a], row), x


@contextmanager
def nests_chosen_at_random(seed, execution=None):
    """Any way to run a loop as a nest, instead of the quickest. The reference may pose as a CPU."""
    rng, ways = random.Random(seed), CostModel._nests

    def any_way(model, loop):
        found = list(ways(model, loop))
        found += [model._private(loop)] * 3 * (not model.why_serial(loop))
        way = rng.choice([way for way in found if way.sharing.parallel] * 2 + found)
        return [way._replace(time=-1)] if rng.random() < 0.9 else []

    blocking = chains.Blocking((3, rng.randint(1, 2)), rng.randint(1, 3), 6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CostModel, "_nests", any_way)
        patch.setattr(CostModel, "_crowding", lambda model, team: 1 / team)
        patch.setattr(costs, "_GRID_TEAMS", (2 * LARGEST_GROUP,))
        patch.setattr(kernel, "_THREAD_BYTES", rng.choice([64, 4096]))
        patch.setattr(chains, "_LONG_ROW", 2)
        patch.setattr(strips, "_FEWEST_STRIPS", 5)
        for key, rates in costs.RATES.items():
            patch.setitem(costs.RATES, key, rates._replace(statement=0, grid_sync=0))
            patch.setitem(chains.BLOCKINGS, key, blocking)
        if execution:
            patch.setattr(ReferenceDevice, "capabilities", TYPICAL[execution]._replace(interprets=True))
        yield


def check_nest(seed, device):
    execution = SIMD_WORKERS if device == "reference" and seed % 2 else None
    with nests_chosen_at_random(seed, execution):
        check_seed(seed, device, writer=[Writer, NestWriter, NestWriter, *[RecurrenceWriter] * 2][seed % 5])


if __name__ == "__main__":
    import traceback

    for each in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            check_nest(each, sys.argv[1])
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-4:], sep="\n")
