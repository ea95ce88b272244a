"""Random chains from a product to small results, taken in tiny strips and compared with the oracle.

For many, from `tests`: `python -m tape.random_chains reference 0 1000`.
"""

import sys
from math import prod

import numpy as np
import pytest
from tape.random_tapes import Writer, check_seed

from samebits.ir.types import BF16
from samebits.tape.fusion.options import Options
from samebits.tape.primitives.folds import Scan
from samebits.tape.primitives.narrow_products import NarrowProduct
from samebits.tape.primitives.sorting import Sort, TopK
from samebits.tape.transforms import strip_mining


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


def check_chain(seed, device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Options, "strip_size", lambda *_: (40, 100, 300)[seed % 3])
        patch.setattr(strip_mining, "_SHORTEST_SIDE", 1)
        patch.setattr(strip_mining, "_MOST_UNROLLED", 3)
        check_seed(seed, device, writer=ChainWriter)


if __name__ == "__main__":
    import traceback

    for each in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            check_chain(each, sys.argv[1])
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-4:], sep="\n")
