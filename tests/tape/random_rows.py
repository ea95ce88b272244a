"""Random chains of reductions along rows, compared with the oracle.

For many, from `tests`: `python -m tape.random_rows cpu 0 1000`.
The reference takes each kind of kernel in turn.
"""

import sys
from math import prod

import pytest
from tape.random_tapes import Writer, check_seed

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS, Capabilities
from samebits.ir.types import BF16, F32, I8
from samebits.tape import planning
from samebits.tape.buffers import row_layouts
from samebits.tape.fusion import options

LEADING = [(), (4,), (5,), (2, 3), (9,), (3, 1, 2)]
ROWS = [
    (17,),
    (32,),
    (50,),
    (96,),
    (100,),
    (3, 24),
    (2, 5, 9),
    (260,),
    (515,),
    (1100,),
    (2048,),
    (2500,),
    (3, 1367),
]


class RowWriter(Writer):
    """Mostly what fuses, with now and then any step of a `Writer` between."""

    def tape(self):
        rng, b = self.rng, self.b
        self.leading, self.row = rng.choice(LEADING), rng.choice(ROWS)
        self.whole, self.column = self.leading + self.row, self.leading + (1,) * len(self.row)
        inputs = [b.input(self.type, shape) for shape in (self.whole, self.column, self.whole, self.row)]
        state, pool = inputs[:3], [*inputs, b.input(self.type, ())]
        self.arrays, self.totals = [inputs[0], inputs[2]], [inputs[1], pool[-1]]
        for _ in range(rng.randint(2, 6)):
            k, roll = rng.choice([0, 2]), rng.random()
            self.totals.append(self.total(self.element(inputs[3], rng.randint(0, 2))))
            self.arrays.append(self.element(inputs[3], rng.randint(1, 3)))
            if roll < 0.25:
                state[k] = self.arrays[-1]
            elif roll < 0.4:
                state[1] = b.op("add", state[1], self.totals[-1])
            elif roll < 0.5 and self.leading:
                part = b.index(self.arrays[-1], slice(1, None))
                state[k] = b.store(state[k], [rng.choice([slice(1, None), slice(-1)])], part)
            elif roll < 0.6:
                state = self.changed(state, [*pool, self.arrays[-1], self.totals[-1]], 1)
                self.arrays.append(state[k])
        updated = [k for k in range(3) if state[k] is not inputs[k] and rng.random() < 0.7]
        outputs = [
            rng.choice([self.arrays[-1], self.totals[-1]]),
            *rng.sample(self.arrays + self.totals, rng.randint(0, 2)),
        ]
        if self.leading and len(self.row) == 1 and rng.random() < 0.2:  # of a record's fields
            weighted = b.op("mul", b.reshape(self.arrays[-1], (*self.whole, 1)), b.index(inputs[3], slice(3)))
            outputs.append(b.reduce("add", weighted, [len(self.leading)]))
        return b.finish([*(state[k] for k in updated), *outputs]), dict(enumerate(updated))

    def element(self, weights, depth):
        rng, b, roll = self.rng, self.b, self.rng.random()
        if not depth:
            return self.pick(self.arrays)
        x = self.element(weights, depth - 1)
        if roll < 0.15 and self.type.is_float:
            return b.apply("tanh", [x], self.type)
        if roll < 0.2 and self.type is F32:
            return b.cast(b.cast(x, BF16), F32)
        if roll < 0.3:
            last = b.iota(self.row[-1])
            return b.op("select", b.op("lt", b.op("mod", last, 5), 3), x, self.totals[-1])
        if roll < 0.35:
            return b.shift(x, 1, rng.randrange(len(self.whole)), "wrap")
        channels = b.index(weights, slice(None), *[slice(1)] * (len(self.row) - 1))
        other = rng.choice(
            [self.totals[-1], self.pick(self.totals), self.pick(self.arrays), weights, channels]
        )
        return b.op(rng.choice(["add", "sub", "sub", "mul", "max"]), x, other)

    def total(self, x):
        rng, b, roll = self.rng, self.b, self.rng.random()
        if rng.random() < 0.3:
            x = b.reshape(x, (prod(self.leading), prod(self.row)))
        axes = [1] if x.shape != self.whole else range(len(self.leading), len(self.whole))
        op = rng.choice(["add", "add", "add", "mul", "max", "min", "argmax", "argmin"])
        if roll < 0.1:
            x, op = b.op("lt", x, 2), rng.choice(["and", "or"])
        elif roll < 0.15:
            x, op = b.cast(b.op("lt", x, 0), I8), "add"
        total = b.cast(b.reduce(op, x, axes), self.type)
        return b.reshape(b.op("min", b.op("max", total, -90), 90) if roll > 0.5 else total, self.column)


def check_rows(seed, device):
    """Small arrays take the ways that are meant for large ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(options, "_LEAST_IN_ROWS", 0)
        patch.setattr(options, "_ROWS_PER_WORKER", 0)
        if seed % 4 < 2:
            patch.setattr(row_layouts, "_USUAL_GROUP", 64)
            patch.setattr(row_layouts, "_LARGE_GROUP", 96)
        if device == "reference":
            capabilities = Capabilities((SIMD_WORKERS, SIMT_GROUPS)[seed % 2], 2)
            patch.setattr(planning, "Options", lambda _, *rest: options.Options(capabilities, *rest))
        check_seed(seed, device, writer=RowWriter, layout=max(seed % 7 - 4, 0))


if __name__ == "__main__":
    import traceback

    for each in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            check_rows(each, sys.argv[1])
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-4:], sep="\n")
