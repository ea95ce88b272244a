"""Random ensembles, compared with the oracle. For many: `python -m tape.random_ensembles cpu 0 1000`."""

import random
import sys

import pytest
from tape.random_tapes import SHAPES, Writer, check_seed

from samebits.ir.types import I64
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.rewriting import inputs_like
from samebits.tape.nests import costs, kernel, lockstep
from samebits.tape.nests.dependence import why_serial
from samebits.tape.transforms.batching import slice_at
from samebits.tape.transforms.loops import counted

TURNS = 11


class EnsembleWriter(Writer):
    """Each turn runs loops and branches on its own rows, and notes what it finds in a log of all turns."""

    def tape(self):
        rng, b = self.rng, self.b
        arrays = [b.input(self.type, (TURNS, *rng.choice(SHAPES))) for _ in range(2)]
        log, shared = b.input(self.type, (4, TURNS, 3)), b.input(self.type, (6,))

        def turn(number, state):
            own = b.integer(number)
            rows = [slice_at(b, each, own) for each in state[:2]]
            pool, self.depth = [shared, *rows], 1
            left = self.indices((), 4, pool)
            with b.nested():
                fewer, (log, *given) = b.op("sub", b.input(I64, ()), 1), inputs_like(b, [state[2], *rows])
                seen = [*pool, *given]
                given = rng.choice([self.cond, self.loop, self.while_loop])(given, seen)
                given = self.changed(given, seen, rng.randint(0, 3))
                log = self.noted(log, own, [*seen, *given])
                body = b.finish([b.op("lt", 0, fewer), fewer, log, *given])
            _, log, *rows = b.while_loop(b.op("lt", 0, left), body, [left, state[2], *rows])
            pairs = zip(state, rows, strict=False)
            return *(b.update(x, *windows.of_key(x.shape, [0]), row, {0: own}) for x, row in pairs), log

        return b.finish(counted(b, TURNS, [*arrays, log], turn)), {0: 0, 2: 2}

    def noted(self, log, own, pool):
        b, condition, arms = self.b, self.test((), pool), []
        for _ in range(2):
            with b.nested():
                offsets = {0: self.indices((), 4, pool), 1: own}
                value = self.expression((3,), list(pool), 1)
                stored = b.update(log, *windows.of_key(log.shape, [0, 0]), value, offsets)
                arms.append(b.finish([stored if self.rng.random() < 0.7 else log]))
        return b.cond(condition, *arms)[0]


def check_ensemble(seed, device):
    """In lockstep for odd seeds, and otherwise with private arrays. Says whether it could run so."""
    rng, ran = random.Random(seed), []

    def is_outer(node):
        return (
            isinstance(node, nodes.Loop) and node.results[-1].shape == (4, TURNS, 3) and not why_serial(node)
        )

    def lanes(preparer, body):
        ran.append(True)
        return rng.choice([4, TURNS])

    def private(model, loop, choose=costs.CostModel._private):
        ran.append(True)
        return choose(model, loop)._replace(time=-1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lockstep, "_FEWEST_LANES", 1)
        patch.setattr(lockstep._Preparer, "_lanes", lanes)
        patch.setattr(costs.CostModel, "_private", private)
        patch.setattr(kernel, "_THREAD_BYTES", rng.choice([64, 4096]))
        if seed % 2:
            patch.setattr(lockstep, "_is_obstructed", is_outer)
            patch.setattr(lockstep, "obstacle_in", lambda *_, **options: "a primitive")
        check_seed(seed, device, writer=EnsembleWriter)
    return bool(ran)


if __name__ == "__main__":
    import traceback

    for each in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            print(each, "agrees" if check_ensemble(each, sys.argv[1]) else "was no ensemble", flush=True)
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-4:], sep="\n", flush=True)
