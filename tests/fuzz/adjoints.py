"""Differentiate random kernels: `python -m fuzz.adjoints DEVICE FIRST LAST [second]`, from `tests`.

Forward mode is judged by the complex step, for which the kernel's source runs as plain Python. Reverse mode
is judged by the dot-product identity, and so are second derivatives.
"""

import importlib.util
import random
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import samebits as sb

THREADS, WIDTH, STEP = 4, 3, 1e-40
ORDER = np.array([2, 0, 3, 1])
HEAD = f"""import numpy as np
import samebits as sb

@sb.func
def bend(a):
    return 2 * a / (1 + a * a)

@sb.func
def helper(a, b):
    for k in range(3):
        if a.real > 0.3 * k:
            a = bend(a * b)
        elif b.real > 0:
            return a * b
    return a + b

@sb.kernel
def kernel(x, c, rows, cells, sums, order):
    i = sb.global_id()
    u, v, w = x[i] * 1, c * 1, x[0] * 0
    work, small = sb.local({WIDTH}, x.dtype), np.zeros({WIDTH}, x.dtype)
"""


class Writer:
    def __init__(self, seed):
        self.rng, self.lines, self.left = random.Random(seed), [], random.Random(seed).choice((3, 6, 12))
        own = ["rows[i, {}]", "cells[order[i], {}]", "work[{}]", "small[{}]"]
        self.memories = self.rng.sample(own, self.rng.randint(0, 3))

    def index(self, counters):
        counter = self.rng.choice([*counters, *counters, "i"])
        return self.rng.choice(["0", "1", f"{counter} % {WIDTH}", f"({counter} + 1) % {WIDTH}"])

    def place(self, counters):
        return self.rng.choice([*"uvw", *self.memories, *self.memories]).format(self.index(counters))

    def value(self, counters, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.3:
            shared = ["c", "x[i]", "x[i + 1]", f"x[{self.index(counters)}]"]
            return self.place(counters) if rng.random() < 0.6 else rng.choice(shared)
        forms = [
            "({} + {})",
            "({} - {})",
            "bend({} * {})",
            "np.exp(bend({})) * bend({})",
            "helper({}, bend({}))",
        ]
        forms += [f"({{}} if {self.test(counters, 0)} else {{}})"]
        return rng.choice(forms).format(self.value(counters, depth - 1), self.value(counters, depth - 1))

    def test(self, counters, depth=1):
        if self.rng.random() < 0.4:
            return f"({self.rng.choice([*counters, 'i'])} + i) % 3 == {self.rng.randrange(3)}"
        return f"({self.value(counters, depth)}).real > {self.rng.choice((-0.21, 0.13, 0.57))}"

    def line(self, depth, text):
        self.lines.append("    " * depth + text)

    def block(self, depth, counters):
        for _ in range(self.rng.randint(1, 3)):
            self.statement(depth, counters)

    def statement(self, depth, counters):
        rng, self.left = self.rng, self.left - 1
        kinds = [
            "=",
            "+=",
            "+=",
            "atomic",
            "jump",
            *["if", "for", "for", "while"] * (self.left > 0 and depth < 4),
        ]
        kind, counter = rng.choice(kinds), f"k{len(self.lines)}"
        if kind in ("=", "+="):
            operator = rng.choice(("+=", "-=")) if kind == "+=" else "="
            self.line(depth, f"{self.place(counters)} {operator} bend({self.value(counters)})")
        elif kind == "atomic":
            self.line(depth, f"sb.atomic_add(sums, {self.index(counters)}, {self.value(counters)})")
        elif kind == "jump":
            self.line(depth, f"if {self.test(counters)}:")
            self.line(depth + 1, f"rows[i, 2] {rng.choice(('=', '+='))} u" if rng.random() < 0.3 else "pass")
            self.line(depth + 1, rng.choice(["return", *["break", "continue"] * 2 * bool(counters)]))
        elif kind == "if":
            self.line(depth, f"if {self.test(counters)}:")
            self.block(depth + 1, counters)
            if rng.random() < 0.5:
                self.line(depth, "else:")
                self.block(depth + 1, counters)
        elif kind == "for":
            turns = rng.choice(["2", "i", "rows.shape[1]", "i + 3, 0, -2", "13 * i" if depth == 1 else "3"])
            self.line(depth, f"for {counter} in range({turns}):")
            self.block(depth + 1, [*counters, counter])
        else:
            self.line(depth, f"{counter} = 1")
            self.line(depth, f"while {counter} < 9 and {self.test(counters)}:")
            self.line(depth + 1, f"{counter} += {counter} % 2 + 1")
            self.block(depth + 1, [*counters, counter])

    def source(self):
        while self.left > 0:
            self.statement(1, [])
        self.line(1, f"rows[i, 0] += {self.rng.choice(('u * v + w', 'u + v + w', 'work[1] * small[0] + u'))}")
        return HEAD + "\n".join(self.lines) + "\n"


def _loaded(source, path):
    path.write_text(source)
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location(path.stem, path))
    spec.loader.exec_module(module)
    return module


def _in_python(module, *args):
    """The arrays that the kernel writes."""
    plain, thread = module.kernel.__wrapped__, 0
    module.sb = SimpleNamespace(global_id=lambda: thread, local=np.zeros, atomic_add=np.add.at)
    for thread in range(THREADS):  # noqa: B007
        plain(*args, ORDER)
    module.sb = sb
    return args[2:]


def _inner(xs, ys):
    return sum(np.vdot(x, y) for x, y in zip(xs, ys, strict=True))


def check(seed, directory, *, is_second=False):
    module = _loaded(source := Writer(seed).source(), Path(directory) / f"kernel_{seed}.py")
    rng, kernel = np.random.default_rng(seed), module.kernel
    shapes = (THREADS + 1,), (), (THREADS, WIDTH), (THREADS, WIDTH), (WIDTH,)
    args, tangents, others = (tuple(np.array(rng.uniform(-1, 1, each)) for each in shapes) for _ in range(3))

    def f(x, c, *written):
        written = tuple(each.copy() for each in written)
        kernel.launch(x, c[()], *written, ORDER, threads=THREADS)
        return written

    def slopes(*args):
        return sb.vjp(f, *args)[1](tuple(each * each for each in args[2:]))

    function, cotangents = (slopes, others) if is_second else (f, others[2:])
    both = sb.jit(lambda args: (sb.jvp(function, args, tangents)[1], sb.vjp(function, *args)[1](cotangents)))
    forward, backward = both(args)
    size = 1 + max(abs(each).max() for each in forward)
    if not is_second:
        stepped = _in_python(module, *(x + 1j * STEP * t for x, t in zip(args, tangents, strict=True)))
        for got, expected in zip(forward, stepped, strict=True):
            assert np.allclose(got, expected.imag / STEP, rtol=0, atol=1e-7 * size), source
    assert abs(_inner(forward, cotangents) - _inner(backward, tangents)) < 1e-10 * size, source


if __name__ == "__main__":
    device, first, last, *second = sys.argv[1:]
    with sb.device(device), tempfile.TemporaryDirectory() as folder:
        for seed in range(int(first), int(last)):
            try:
                check(seed, folder, is_second=bool(second))
            except Exception as error:
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
            print(seed, end="\r", flush=True)
