"""Random tapes, compared with the oracle. For many: `python random_tapes.py cpu 0 1000`."""

import random
import sys
from contextlib import nullcontext

import numpy as np

import samebits as sb
from samebits.ir.types import F32, F64, I64
from samebits.runtime.array import view_of
from samebits.runtime.copying import to_host
from samebits.tape import oracle
from samebits.tape.executable import Executable
from samebits.tape.ir import windows
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.rewriting import inputs_like

SHAPES = [(6,), (40,), (4, 5), (5, 5), (3, 36), (3, 4, 2), (2, 3, 2, 2), (1, 7), (3,), ()]


class Writer:
    def __init__(self, seed):
        self.rng, self.b = random.Random(seed), Builder()
        self.type = self.rng.choice([F64, F64, F32, I64])
        self.depth = 0
        self.counters = []

    def tape(self):
        """With the positions of the inputs that outputs replace."""
        rng, b = self.rng, self.b
        shapes = rng.sample(SHAPES, 2)
        inputs = [b.input(self.type, rng.choice(shapes)) for _ in range(rng.randint(1, 3))]
        pool = [*inputs, b.input(self.type, ())]
        state = self.changed(inputs, pool, rng.randint(2, 9))
        updated = [k for k in range(len(inputs)) if rng.random() < 0.6]
        outputs = [state[k] for k in updated] + [self.pick(pool) for _ in range(rng.randint(1, 2))]
        return b.finish(outputs), dict(enumerate(updated))

    def changed(self, state, pool, steps):
        """Assign to variables, as a program does. The pool keeps old values, for later steps to read."""
        state = list(state)
        for _ in range(steps):
            k, roll = self.rng.randrange(len(state)), self.rng.random()
            if roll < 0.45:
                state[k] = self.stored(state[k], [*pool, *state, *[state[k]] * 2])
            elif roll < 0.55:
                state[k] = self.expression(state[k].shape, [*pool, *state, state[k]], self.rng.randint(1, 3))
            elif roll < 0.6:
                state[k] = self.fitted(self.rng.choice(state), state[k].shape)
            elif roll < 0.75 and self.depth < 2:
                self.depth += 1
                state = self.rng.choice([self.cond, self.loop, self.while_loop, self.sweep, self.map])(
                    state, pool
                )
                self.depth -= 1
            else:
                pool.append(
                    self.expression(self.rng.choice(SHAPES + [state[k].shape] * 5), [*pool, *state], 3)
                )
            pool.append(state[k])
        return state

    def pick(self, pool):
        return self.rng.choice(pool[-4:] if self.rng.random() < 0.7 else pool)

    def window(self, x):
        key, offsets = [], {}
        for axis, n in enumerate(x.shape):
            roll, start = self.rng.random(), self.rng.randrange(n)
            if roll < 0.2:
                key.append(start)
                if self.counters and self.rng.random() < 0.6:
                    key[-1], offsets[axis] = 0, self.b.within(self.rng.choice(self.counters), n, "clamp")
            elif roll < 0.7:
                key.append(
                    self.rng.choice(
                        [np.s_[:], np.s_[::-1], np.s_[1:], np.s_[:-1], np.s_[1:-1]][: 2 + 3 * (n > 2)]
                    )
                )
            else:
                key.append(slice(start, None, self.rng.choice([1, 1, 2, -1, -2])))
        return (*windows.of_key(x.shape, key), offsets)

    def stored(self, x, pool):
        rng, b, roll = self.rng, self.b, self.rng.random()
        if roll < 0.15 and x.shape:
            shape = rng.choice([(3,), (20,), (2, 9)])
            indices = [self.indices(shape, n, pool) for n in x.shape]
            mask = self.test(shape, pool) if rng.random() < 0.3 else None
            op = rng.choice(["set", "set", "add", "max"])
            return b.scatter(x, indices, self.expression(shape, pool, 1), op, mask)
        if roll < 0.25:
            return b.reshape(self.stored(b.reshape(x, (x.size,)), pool), x.shape)
        window, shape, offsets = self.window(x)
        if roll < 0.35:
            value = self.stored(b.view(x, window, shape, offsets), pool)
        else:
            value = self.expression(shape, pool, rng.randint(0, 2))
        if roll > 0.7:
            value = b.op("add", b.view(x, window, shape, offsets), value)
        return b.update(x, window, shape, value, offsets)

    def fitted(self, x, shape):
        """Some of the elements of x, in this shape."""
        rng, b, size = self.rng, self.b, int(np.prod(shape))
        if x.shape == shape and rng.random() < 0.7:
            return x
        if len(x.shape) >= len(shape) and all(
            n >= m for n, m in zip(x.shape[::-1], shape[::-1], strict=False)
        ):
            lead = len(x.shape) - len(shape)
            key = [rng.randrange(n) for n in x.shape[:lead]]
            key += [
                slice(s := rng.randint(0, n - m), s + m) for n, m in zip(x.shape[lead:], shape, strict=True)
            ]
            return b.index(x, *key)
        flat = b.reshape(b.transpose(x, rng.sample(range(len(x.shape)), len(x.shape))), (x.size,))
        if x.size >= size:
            return b.reshape(b.index(flat, slice(x.size - size, None)), shape)
        if x.size >= shape[-1]:
            return b.broadcast(b.index(flat, slice(shape[-1])), shape)
        return b.gather(flat, [b.op("mod", b.reshape(b.iota(size), shape), x.size)])

    def indices(self, shape, extent, pool):
        scrambled = self.b.cast(self.b.op("mul", self.fitted(self.pick(pool), shape), 7), I64)
        if self.rng.random() < 0.02:
            return self.b.within(scrambled, extent, "numpy")
        return self.b.within(self.b.op("mod", scrambled, extent), extent, self.rng.choice(["clamp", "raise"]))

    def test(self, shape, pool):
        return self.b.op("lt", self.expression(shape, pool, 1), self.expression(shape, pool, 0))

    def expression(self, shape, pool, depth):
        rng, b, roll = self.rng, self.b, self.rng.random()
        if not depth or roll < 0.1:
            return self.fitted(self.pick(pool), shape)
        x = self.expression(shape, pool, depth - 1)
        if roll < 0.5:
            other = self.expression(shape, pool, depth - 1) if rng.random() < 0.8 else rng.randint(1, 3)
            x = b.op(rng.choice(["add", "sub", "mul", "max"]), x, other)
        elif roll < 0.55:
            x = b.op("select", self.test(shape, pool), x, 2)
        elif roll < 0.65 and shape:
            x = b.shift(
                x, rng.randint(-3, 3), rng.randrange(len(shape)), rng.choice(["wrap", "zero", "clamp"])
            )
        elif roll < 0.7 and shape:
            x = b.gather(x, [self.indices(shape, n, pool) for n in shape])
        elif roll < 0.8:
            x = b.op(
                "add",
                x,
                self.fitted(self.folded(self.expression(rng.choice(SHAPES), pool, depth - 1), pool), shape),
            )
        elif roll < 0.9:
            x = self.stored(x if rng.random() < 0.4 else b.constant(1, self.type, shape), pool)
        elif shape and shape[-1] > 1:
            x = b.concatenate(
                [b.index(x, *np.s_[:,] * (len(shape) - 1), np.s_[1:]), self.fitted(x, (*shape[:-1], 1))],
                len(shape) - 1,
            )
        if rng.random() < 0.3:
            pool.append(x)
        return x

    def folded(self, x, pool):
        rng, b = self.rng, self.b
        if len(x.shape) > 1 and rng.random() < 0.3:
            return b.matmul(x, self.fitted(self.pick(pool), (x.shape[-1], 2)))
        axes = [axis for axis in range(len(x.shape)) if rng.random() < 0.6]
        return b.cast(b.reduce(rng.choice(["add", "add", "min", "argmax"]), x, axes), self.type)

    def body(self, given, pool):
        state = inputs_like(self.b, given)
        if self.rng.random() < 0.4:  # element by element, so that one kernel may do
            return [
                self.b.op("sub", self.b.op("max", x, self.fitted(self.pick(pool), x.shape)), 1) for x in state
            ]
        return self.changed(state, [*pool, *state], self.rng.randint(1, 3))

    def cond(self, state, pool):
        condition, sides = self.test((), pool), []
        for _ in range(2):
            with self.b.nested():
                sides.append(self.b.finish(self.changed(state, list(pool), self.rng.randint(0, 2))))
        return self.b.cond(condition, *sides)

    def loop(self, state, pool):
        b = self.b
        count = (
            b.constant(self.rng.randint(0, 4), I64) if self.rng.random() < 0.7 else self.indices((), 4, pool)
        )
        with b.nested():
            self.counters.append(b.input(I64, ()))
            body = b.finish(self.body(state, pool))
            self.counters.pop()
        return b.loop(count, body, state)

    def while_loop(self, state, pool):
        b, left = self.b, self.indices((), 4, pool)
        with b.nested():
            fewer = b.op("sub", b.input(I64, ()), 1)
            body = b.finish([b.op("lt", 0, fewer), fewer, *self.body(state, pool)])
        return b.while_loop(b.op("lt", 0, left), body, [left, *state])[1:]

    def sweep(self, state, pool):
        b, x = self.b, state[0]
        if not x.shape:
            return state
        carry = self.fitted(self.pick(pool), x.shape[1:])
        with b.nested():
            first, second = self.body([carry, carry], pool)
            body = b.finish([b.op("add", first, second), first])
        last, ys = b.sweep(body, [carry], [x], reverse=self.rng.random() < 0.5)
        pool.append(last)
        return [ys, *state[1:]]

    def map(self, state, pool):
        b, x = self.b, state[0]
        if not x.shape:
            return state
        with b.nested():
            body = b.finish(self.body([b.filled(0, x.type, x.shape[1:])], pool))
        return [*b.map(body, [x]), *state[1:]]


def arguments_for(tape, seed):
    rng = np.random.default_rng(seed)
    *arrays, scalar = (np.array(rng.uniform(-3, 3, node.shape), node.type.dtype) for node in tape.inputs)
    return [*arrays, scalar[()]]


def on_device(device, host, layout):
    """A view with the same elements: in C order, in Fortran order, or backwards with gaps."""
    if not isinstance(host, np.ndarray):
        return host
    if layout % 3 == 1:
        return view_of(sb.asarray(host.T.copy(), device=device), "x").T
    if layout % 3 == 2 and host.ndim:
        return view_of(sb.asarray(np.repeat(host[::-1], 2, 0), device=device), "x")[::-2]
    return view_of(sb.asarray(host.copy(), device=device), "x")


def run(tape, arguments, device, updates=None, layout=0, fused=True):
    """The executable, and all of the tape's outputs."""
    device, updates = sb.device(device), updates or {}
    given = [on_device(device, each, layout + k * bool(layout)) for k, each in enumerate(arguments)]
    executable = Executable(tape, device, given, updates, fused=fused)
    results = iter(executable.run(given, (sys._getframe().f_code, 0)))
    outputs = [
        to_host(given[updates[k]] if k in updates else next(results)) for k in range(len(tape.outputs))
    ]
    for position, (before, after) in enumerate(zip(arguments, given, strict=True)):
        if position not in updates.values() and isinstance(after, np.ndarray):
            assert to_host(after).tobytes() == before.tobytes(), "an input was changed"
    return executable, outputs


def outcome(function):
    try:
        return [(output.shape, output.dtype, output.tobytes()) for output in function()]
    except sb.BoundsError as error:
        return error.why


def check_seed(seed, device, fused=True, writer=Writer, layout=None):
    layout = seed % 4 if layout is None else layout
    tape, updates = writer(seed).tape()
    arguments = arguments_for(tape, seed)
    expected = outcome(lambda: oracle.evaluate(tape, arguments))
    # The reference runs threads in lockstep, so only the checker sees a store that comes too soon.
    with sb.checking() if device == "reference" and type(expected) is list else nullcontext():
        found = outcome(lambda: run(tape, arguments, device, updates, layout, fused)[1])
    assert found == expected, f"seed {seed}"


if __name__ == "__main__":
    import traceback

    for each in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            check_seed(each, sys.argv[1], fused=each % 8 != 7)
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-4:], sep="\n")
