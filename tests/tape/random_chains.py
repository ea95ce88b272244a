"""Random chains from a product to small results, taken in tiny strips and compared with the oracle.

For many, from `tests`: `python -m tape.random_chains reference 0 1000`. Add `masks` for masked ones.
"""

import sys
from math import inf, nan, prod

import numpy as np
import pytest
from tape.random_tapes import Writer, check_seed

from samebits.ir.types import BF16, F32
from samebits.tape.fusion.options import Options
from samebits.tape.primitives.folds import Scan
from samebits.tape.primitives.narrow_products import NarrowProduct
from samebits.tape.primitives.sorting import Sort, TopK
from samebits.tape.transforms.strips import cuts


class ChainWriter(Writer):
    """Mostly what can be cut, with now and then a step that mixes or keeps what a cut would part."""

    def tape(self):
        rng, b = self.rng, self.b
        batch = rng.choice([(), (), (3,), (2, 3), (1, 4)])
        rows, columns = rng.choice([(18, 24), (17, 17), (24, 19)])
        shapes = (*batch, rows, 2), (*batch[rng.randint(0, 1) :], 2, columns), (rows, columns)
        *self.inputs, _ = inputs = [b.input(self.type, shape) for shape in (*shapes, ())]
        outputs, left = [], inputs[0]
        for _ in range(rng.randint(1, 2)):
            x = self.product(left, inputs[1])
            if rng.random() < 0.2:
                x = b.op("sub", b.index(left, *[slice(None)] * (len(batch) + 1), slice(1)), self.row(columns))
            for _ in range(rng.randint(0, 4)):
                x = self.step(x, outputs)
            outputs.append(self.product(x, self.fitted(inputs[2], (x.shape[-1], 2))))
            left = outputs[-1] if outputs[-1].shape == left.shape else b.op("add", left, 1)
        if left.shape == inputs[0].shape and rng.random() < 0.5:
            return b.finish([left, *outputs]), {0: 0}
        return b.finish(outputs), {}

    def product(self, x, y):
        b = self.b
        if self.rng.random() < 0.8:
            return b.matmul(x, y)
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        factors = (b.broadcast(b.cast(each, BF16), batch + each.shape[-2:]) for each in (x, y))
        return b.cast(b.primitive(NarrowProduct("blocks"), *factors)[0], self.type)

    def row(self, length):
        return self.fitted(self.inputs[2], (length,))

    def step(self, x, outputs):
        rng, b, roll, rank = self.rng, self.b, self.rng.random(), len(x.shape)
        if rng.random() < 0.15:
            axis = rng.choice([-1, -1, -2])
            primitive = rng.choice([Sort(axis), TopK(1, axis, True), Scan("sum", axis, self.type)])
            *_, found = b.primitive(primitive, x)
            return b.op("add", x, b.cast(found, self.type))
        if rng.random() < 0.15:  # an element of each row, or perhaps of another
            own = [b.iota(n, rank - 2 - axis) for axis, n in enumerate(x.shape[:-1])]
            own[-1] = b.within(b.op("sub", own[-1], rng.choice([0, 0, 1])), x.shape[-2], "numpy")
            outputs.append(b.gather(x, [*own, self.indices(x.shape[-2:-1], x.shape[-1], self.inputs)]))
        if roll < 0.3:
            axis = rank - 1 if rng.random() < 0.7 else rng.randrange(rank)
            total = b.cast(b.reduce(rng.choice(["add", "max", "argmin"]), x, [axis]), self.type)
            if rng.random() < 0.4:  # which needs every strip, before the chain has ended
                outputs.append(b.reduce("add", total, range(rank - 1)))
            return b.op("sub", x, b.reshape(total, (*x.shape[:axis], 1, *x.shape[axis + 1 :])))
        if roll < 0.45:
            return b.op("select", b.op("le", b.iota(x.shape[-1]), b.iota(x.shape[-2], 1)), x, 1)
        if roll < 0.55:
            return b.op("add", x, b.op("mul", self.fitted(self.inputs[2], x.shape[-2:]), 3))
        if roll < 0.62:
            distance = b.op("mod", b.op("sub", b.iota(x.shape[-1]), b.iota(x.shape[-2], 1)), 5)
            return b.op("add", x, b.gather(self.row(5), [distance]))
        if roll < 0.7:
            return b.transpose(x, rng.sample(range(rank), rank))
        if roll < 0.77:
            return b.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))
        if roll < 0.84 and x.shape[-2] % 2 == 0:
            return b.reshape(x, (*x.shape[:-2], x.shape[-2] // 2, 2, x.shape[-1]))
        if roll < 0.92 and min(x.shape) > 1:
            return b.index(
                x, *(rng.choice([slice(None), slice(None, None, -1), slice(1, None)]) for _ in x.shape)
            )
        if roll < 0.96 and x.shape[-1] == x.shape[-2]:
            return b.op("add", x, b.transpose(x, [*range(rank - 2), rank - 1, rank - 2]))
        return self.expression(x.shape, [x], 1)


class MaskWriter(ChainWriter):
    """Masks of positions, and factors with infinities, NaN, signed zeros and products that underflow."""

    def tape(self):
        rng, b = self.rng, self.b
        self.type, batch = self.type if self.type.is_float else F32, rng.choice([(), (), (3,), (2, 2)])
        rows, columns = rng.choice([(18, 24), (17, 17), (32, 32), (24, 19), (50, 52)])
        shapes = (*batch, rows, 2), (*batch[rng.randint(0, 1) :], columns, 2), (*batch, columns, 2), ()
        *self.inputs, _ = q, k, v, _ = [b.input(self.type, shape) for shape in shapes]
        x, outputs = self.product(self.hard(q), self.turned(k)), []
        if is_turned := rng.random() < 0.3:
            x = self.turned(x)
        axis = len(x.shape) - 1 - is_turned
        ops = rng.choice(["max exp add", "max exp add", "max exp", "", "add"]).split()
        fills = [-inf] if "exp" in ops else [0.0, -0.0]
        fill = rng.choice(fills if rng.random() < 0.85 else [-inf, inf, 0.0, -9.0, nan])
        x = b.op("select", mask := self.mask(*x.shape[-2:]), x, fill)
        for op in ops:
            if op == "exp":
                x = b.apply("exp", [x], self.type)
            else:
                outputs.append(total := b.reduce(op, x, [axis]))
                x = b.op("div" if op == "add" else "sub", x, b.spread(total, [axis], x.shape))
        x = rng.choice(
            [x, x, b.op("neg", x), b.op("mul", x, 1e-30), b.op("select", b.op("lt", x, 0.1), x, 0)]
        )
        x = b.op("select", mask, x, rng.choice([0.0, -0.0])) if rng.random() < 0.6 else x
        x = self.turned(x) if is_turned else x
        pairs = (x, v), (self.turned(x), q)
        for left, right in rng.choice([pairs[:1], pairs[1:], pairs, pairs]):
            pair = left, self.hard(right)
            outputs.append(self.product(*(pair if rng.random() < 0.7 else map(self.turned, pair[::-1]))))
        return b.finish(outputs), {}

    def turned(self, x):
        *batch, rows, columns = range(len(x.shape))
        return self.b.transpose(x, [*batch, columns, rows])

    def mask(self, rows, columns):
        rng, b = self.rng, self.b
        i, j = b.iota(rows, 1), b.iota(columns)
        ahead = b.op("sub", j, b.op("mul", i, rng.choice([1, 1, 1, 2])))
        below, above = (
            b.op("le", ahead, rng.choice([0, 0, -1, 5])),
            b.op("lt", rng.choice([-1, -4, -9]), ahead),
        )
        blocks = b.op("eq", b.op("floordiv", i, 8), b.op("floordiv", j, 8))
        return rng.choice([below, below, above, b.op("not", below), b.op("and", below, above), blocks])

    def hard(self, x):
        rng, b = self.rng, self.b
        if (roll := rng.random()) < 0.4:
            return b.op("select", b.op("lt", 2.8, x), rng.choice([inf, -inf, nan]), x)
        if roll < 0.7:  # tiny and negative, so that totals are -0, but for a few
            tiny = b.op("mul", b.op("abs", x), -1e-30 if self.type.size == 4 else -1e-300)
            return b.op("select", b.op("lt", 2.7, x), rng.choice([0.0, -0.0]), tiny)
        return x


def check_chain(seed, device, writer=ChainWriter):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Options, "strip_size", lambda *_, most: (40, 100, 140)[seed % 3])
        patch.setattr(cuts, "_SHORTEST_SIDE", 1)
        patch.setattr(cuts, "_AMPLE_SIDE", (1, 256)[seed % 2])
        patch.setattr(cuts, "_ends_in_memory", lambda *_: seed % 5)
        patch.setattr(cuts, "_LEAST_BANDED", 0)
        patch.setattr(cuts, "_MOST_UNROLLED", 3)
        check_seed(seed, device, writer=writer)


if __name__ == "__main__":
    import traceback

    for each in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            check_chain(each, sys.argv[1], MaskWriter if "masks" in sys.argv else ChainWriter)
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-4:], sep="\n")
