"""Random tapes full of products, compared with the oracle.

For many, run `python -m tape.random_products cpu 0 99` in `tests`.
"""

import sys
import traceback
from math import inf, prod
from unittest.mock import patch

from tape.random_tapes import Writer, check_seed

from samebits.backends.capabilities import Execution
from samebits.ir.types import BF16, F16, F32, F64
from samebits.ops.calls import kernels_for
from samebits.tape.caching import entries
from samebits.tape.fusion.options import Options
from samebits.tape.ir import nodes
from samebits.tape.primitives import products as primitives
from samebits.tape.transforms import products as transforms


class ProductWriter(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.type, self.products = self.rng.choice([F32, F64]), 5

    def expression(self, shape, pool, depth):
        if not (shape and depth and self.products and self.rng.random() < 0.5):
            return super().expression(shape, pool, depth)
        rng, b = self.rng, self.b
        self.products -= 1
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else range(len(shape))
        extents = tuple(shape[axis] for axis in order)
        start, cut = sorted(rng.randint(0, len(shape)) for _ in range(2))
        batch, height, width = extents[:start], prod(extents[start:cut]), prod(extents[cut:])
        length = rng.choice([2, 5, 17, width])
        left = self.factor((*batch, height, length), pool, depth)
        if height == width and rng.random() < 0.5:
            right = b.transpose(left, (*range(start), start + 1, start))
        else:
            right = self.factor((*batch[rng.randint(0, start) :], length, width), pool, depth)
        x = b.reshape(b.matmul(left, right), extents)
        x = b.transpose(x, [list(order).index(axis) for axis in range(len(shape))])
        if rng.random() < 0.1:
            x = b.index(x, slice(None, None, -1))
        if rng.random() < 0.15:
            pool.append(x)
        return b.op("add", x, self.expression(shape, pool, depth - 1)) if rng.random() < 0.7 else x

    def factor(self, shape, pool, depth):
        x = self.expression(shape, pool, depth - 1)
        if self.rng.random() < 0.2:
            return self.b.cast(self.b.cast(x, self.rng.choice([BF16, F16, F32])), self.type)
        return x


def check_products(seed, device):
    """However small they are, they take the ways that are meant for large ones."""
    folds = Options.folds_in_thread
    with (
        patch.multiple(primitives, _LEAST_GAIN=0, _AMPLE_GAIN=0),
        patch.multiple(transforms, _LEAST_MIRRORED_CHAIN=0, _LEAST_MIRRORED_SIDE=0),
        patch.object(Options, "folds_in_thread", lambda o, x: type(x) is not nodes.MatMul and folds(o, x)),
        kernels_for(list(Execution)[seed % 2]),
    ):
        check_seed(seed, device, writer=ProductWriter)


if __name__ == "__main__":
    entries.LEAST_SECONDS = inf
    for each in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            check_products(each, sys.argv[1])
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-6:], sep="\n")
