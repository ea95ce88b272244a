"""Random programs of loops, branches, run-time slices, shared arrays and Python state.

On small whole numbers, plain Python is the oracle. On any floats, kept loops must give the bits of unrolled
ones. `python tests/tracing/flow/flow_programs.py FIRST LAST [DEVICE]` checks a range of seeds.
"""

import contextlib
import functools
import io
import random
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tracing.agreement import described

import samebits as sb
from samebits.tracing import variants
from samebits.tracing.core.hints import Hints

LENGTH = 12
SETUP = """
import math, numpy as np

class Model:
    def __init__(self): self.u, self.t, self.n, self.log = np.arange(12.0), 1.0, 0, []
    def bump(self, v):
        if v > 3:
            self.n += 1
            return v - 3
        self.u[self.n % 12] += 1
        return v

def first_above(a, limit):
    for at, value in enumerate(a):
        if value > limit:
            return at
    return 0

total, model = 0.0, Model()

def program(x, y, table, size):
    global total
    a, b, c, p, q, m, n, seen = x, y + 1, np.ones(12), 1.0, x[0], 2, int(y[1]), []
{body}
    return a + 0, b + 0, c + 0, float(p), float(q), m, n, seen
"""


class Writer:
    def __init__(self, seed, is_exact):
        self.random, self.is_exact, self.count = random.Random(seed), is_exact, 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def whole(self, counters):
        """Python's own int."""
        return self.pick(
            *counters * 3,
            "m",
            "n",
            "size",
            "model.n",
            lambda: str(self.random.randint(0, 5)),
            lambda: f"({self.whole(counters)} {self.pick('+', '-', '*')} {self.whole(counters)}) % 13",
            lambda: f"int(abs({self.number(counters)})) % 9",
            lambda: f"first_above({self.array()}, {self.whole(counters)})",
        )

    def index(self, counters):
        return self.pick(
            *counters * 2,
            lambda: f"({self.whole(counters)}) % 12",
            lambda: f"({self.whole(counters)}) % 24 - 12",
        )

    def part(self, counters):
        start, stop = (
            self.pick("", *counters, lambda: f"({self.whole(counters)}) - {self.pick(0, 0, 3)}") for _ in "12"
        )
        return f"{start}:{stop}{self.pick('', '', '', ':2', ':-1')}"

    def array(self):
        return self.pick("a", "a", "b", "c", "x", "y", "model.u")

    def number(self, counters):
        inexact = [
            lambda: f"abs({self.number(counters)}) ** ({self.whole(counters)} % 4)",
            lambda: f"math.sin({self.number(counters)})",
            lambda: f"({self.whole(counters)} % 5 + 0.3) ** {self.pick(3, -1, 0.5, 0.7)}",
            lambda: f"float(np.float32(0.1) * {self.number(counters)})",
            lambda: f"({self.whole(counters)}) / 7",
        ]
        return self.pick(
            "p",
            "q",
            "total",
            "model.t",
            *[lambda: f"{self.array()}[{self.index(counters)}]"] * 4,
            lambda: f"table[{self.index(counters)}, {self.index(counters)}]",
            lambda: f"{self.array()}[{self.part(counters)}].sum()",
            lambda: (
                f"({self.array()}[{(part := self.part(counters))}] @ table[{self.index(counters)}, {part}])"
            ),
            lambda: f"({self.number(counters)} {self.pick('+', '-', '*')} {self.number(counters)})",
            lambda: f"({self.number(counters)} if {self.test(counters)} else 2.0)",
            lambda: f"model.bump({self.number(counters)})",
            lambda: f"float({self.whole(counters)})",
            *([] if self.is_exact else inexact),
        )

    def test(self, counters):
        return self.pick(
            *[lambda: f"{self.number(counters)} {self.pick('<', '>', '>=')} {self.random.randint(1, 5)}"] * 3,
            lambda: f"({self.whole(counters)}) % {self.pick(2, 3)} == 0",
            lambda: f"({self.test(counters)} {self.pick('and', 'or', 'and not')} {self.test(counters)})",
        )

    def vector(self, counters):
        return self.pick(
            lambda: f"({self.array()} + {self.number(counters)}) % 7",
            lambda: f"({self.array()}[::-1] * {self.array()}) % 5",
            lambda: f"np.roll({self.array()}, 1)",
        )

    def simple(self, counters):
        def variable():
            return self.pick("a", "b", "c", "model.u")

        def part_store():
            part = self.part(counters)
            source = self.array() + self.pick("", "[::-1]")
            return f"{self.array()}[{part}] {self.pick('=', '+=')} {source}[{part}] % 3"

        return self.pick(
            *[lambda: f"{self.pick('p', 'q', 'total', 'model.t')} = ({self.number(counters)}) % 7"] * 2,
            lambda: f"{self.pick('m', 'n')} = {self.whole(counters)}",
            lambda: f"{self.pick('m', 'n', 'model.n')} += 1",
            *[lambda: f"{self.array()}[{self.index(counters)}] = ({self.number(counters)}) % 7"] * 3,
            lambda: f"table[{self.index(counters)}, {self.index(counters)}] = ({self.number(counters)}) % 7",
            lambda: f"table[{self.index(counters)}] = {self.vector(counters)}",
            part_store,
            lambda: f"{self.array()}[:] = {self.vector(counters)}",
            *[lambda: f"{variable()} = {self.vector(counters)}"] * 2,
            lambda: self.pick("a, b = b, a", "b, c = c, b", "a, b, c = b, c, a", "c = a", "b = y"),
            lambda: f"{self.pick('seen', 'model.log')}.append(float({self.number(counters)}))",
            lambda: f"print('at', {self.whole(counters)}, f'{{{self.number(counters)} + 0.0:.1f}}')",
        )

    def block(self, counters, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            kind = self.pick("simple", "simple", *["if", "for", "for", "while", "leave"] * (depth > 0))
            lines += (
                [self.simple(counters)]
                if kind == "simple"
                else getattr(self, f"_{kind}")(counters, depth - 1, in_loop)
            )
        return ["    " + line for line in lines]

    def _otherwise(self, counters, depth, in_loop):
        return ["else:", *self.block(counters, depth, in_loop)] if self.random.random() < 0.3 else []

    def _if(self, counters, *where):
        return [
            f"if {self.test(counters)}:",
            *self.block(counters, *where),
            *self._otherwise(counters, *where),
        ]

    def _leave(self, counters, depth, in_loop):
        way = self.pick(
            *["break", "continue"] * 2 * in_loop, "return a + 0, b + 0, c + 0, 0.5, 0.5, n, m, seen"
        )
        return [
            f"if {self.test(counters)}:",
            *self.block(counters, 0, in_loop) * self.pick(0, 1),
            f"    {way}",
        ]

    def _for(self, counters, depth, in_loop):
        self.count += 1
        name, outer = f"i{self.count}", self.index(counters)
        bounds = self.pick("12", "3", "1, 11", "11, -1, -1", "0, 12, 5", f"{outer}", f"{outer}, 12", "size")
        body = self.block([*counters, name], depth, True)
        return [f"for {name} in range({bounds}):", *body, *self._otherwise(counters, 0, in_loop)]

    def _while(self, counters, depth, in_loop):
        self.count += 1
        name = f"k{self.count}"
        test = self.pick(f"{name} < 5", lambda: f"{name} < 9 and {self.test(counters)}")
        body = self.block([*counters, name], depth, True)
        return [
            f"{name} = 0",
            f"while {test}:",
            f"    {name} += 1",
            *body,
            *self._otherwise(counters, 0, in_loop),
        ]


def source_of(seed, is_exact):
    writer = Writer(seed, is_exact)
    return SETUP.replace("{body}", "\n".join(writer.block([], 3, False)))


def history(source, seed, is_exact, wrap):
    """All that three calls give, print and leave behind."""
    names, rng, outcomes = {"__name__": __name__}, np.random.default_rng(seed), []
    exec(source, names)
    function = wrap(names["program"])
    for size in (4, 11, 0):
        shapes = LENGTH, LENGTH, (LENGTH, LENGTH)
        arrays = [rng.integers(0, 7, shape) + (not is_exact) * rng.random(shape) for shape in shapes]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = function(*arrays, size)
        model = names["model"]
        state = arrays, float(names["total"]), model.u + 0, float(model.t), model.n, model.log
        outcomes.append((described((result, state)), printed.getvalue()))
    return outcomes


def compare(seed, device="cpu"):
    """Gives whether it could be compared. Some programs share arrays in ways that are refused."""
    is_exact, jit = seed % 3 > 0, functools.partial(sb.jit, device=device)
    source = source_of(seed, is_exact)
    try:
        with warnings.catch_warnings(action="ignore"):
            got = history(source, seed, is_exact, jit)
            with mock.patch.object(variants, "Hints", functools.partial(Hints, is_cautious=True)):
                wanted = history(source, seed, is_exact, (lambda function: function) if is_exact else jit)
    except sb.CompileError as error:
        if "another name" not in error.why:
            raise
        return False
    assert got == wanted, f"seed {seed}\n{source[source.index('def program') :]}"
    return True


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:3]))
    print(sum(compare(seed, *sys.argv[3:]) for seed in seeds), "of", len(seeds), "were compared")
