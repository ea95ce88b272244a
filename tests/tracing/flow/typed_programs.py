"""Random programs in which Python's numbers meet NumPy's or None, and exceptions pass through handlers.

Plain Python is the oracle, for types as well as bits. A call may instead raise one of samebits' errors, but
few should. `python tests/tracing/flow/typed_programs.py FIRST LAST [DEVICE]` checks a range of seeds.
"""

import contextlib
import io
import sys
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tracing.agreement import described
from tracing.flow import flow_programs

import samebits as sb

SETUP = """
import math, numpy as np

class Model:
    def __init__(self): self.t, self.n, self.log, self.o = 0.1, 0, [], None
    def __enter__(self): self.n += 10
    def __exit__(self, kind, error, traceback): self.n += 100 if kind is None else 1000
    def checked(self, v):
        self.n += 1
        if v > 5:
            raise ValueError(f"{v} is large")
        if v < -2:
            raise KeyError("small")
        return v

model = Model()

def program(x, y, half, wide, size):
    p, q, r, seen, o, pair = 0, 0.1, x[0], [], None, None
{body}
    return p, q, r, seen, o, pair
"""


class Writer(flow_programs.Writer):
    def __init__(self, seed):
        super().__init__(seed, True)
        self.raises, self.has_none = seed % 2, seed >= 12 and seed % 3 != 2

    def index(self, counters):
        return self.pick(*counters * 3, "size", lambda: str(self.random.randint(0, 11)))

    def number(self, counters):
        def other():
            return self.number(counters)

        return self.pick(
            *["p", "q", "r", "model.t"] * 2,
            *("0", "0.1", "3"),
            *[lambda: f"{self.pick('x', 'y')}[{self.index(counters)}]"] * 5,
            *[lambda: f"({other()} {self.pick('+', '-', '*')} {other()})"] * 2,
            lambda: f"({other()} {self.pick('* 0.1', '/ 3', '// 2', '% 3')})",
            lambda: f"({other()} if {self.test(counters)} else {self.pick(0, 0.1, 1.0)})",
            lambda: f"{self.pick('min', 'max')}({other()}, {self.pick(0, 0.7, other)})",
            lambda: f"{self.pick('abs', '-', 'np.abs')}({other()})",
            *[lambda: f"model.checked({other()})"] * 2 * self.raises,
            *("(0.1 if o is None else o)", "(model.o or 3)", "(pair[1][0] if pair else 0)") * self.has_none,
        )

    def test(self, counters):
        if self.has_none and self.random.random() < 0.3:
            name, other = self.pick("o", "model.o"), self.number(counters)
            return self.pick(f"{name} is None or {name} < {other}", f"{name} is not None", "pair == None")
        return f"{self.number(counters)} {self.pick('<', '>', '>=')} {self.pick(0, 0.1, 1, 2)}"

    def simple(self, counters):
        def number():
            return self.number(counters)

        return self.pick(
            *[lambda: f"{self.pick('p', 'q', 'r', 'model.t')} {self.pick('=', '=', '+=')} {number()}"] * 6,
            lambda: f"{self.pick('x', 'wide')}[{self.index(counters)}] = {number()} % 5",
            lambda: f"{self.pick('wide', 'half')} {self.pick('+=', '*=')} {number()}",
            lambda: f"wide[:] = {self.pick('y', 'wide')} * {number()}",
            lambda: (
                f"wide[:2] = np.{self.pick('where(y[:2] > 0, y[:2], {})', 'full(2, {})').format(number())}"
            ),
            lambda: f"wide[0] = {self.pick('1 /', 'float', 'int', 'round', 'math.floor')}({number()})",
            lambda: f"{self.pick('seen', 'model.log')}.append({number()})",
            lambda: f"print({number()}, repr({number()}))",
            *[lambda: self._with_none(number)] * 10 * self.has_none,
        )

    def _with_none(self, number):
        return self.pick(
            *[lambda: f"{self.pick('o', 'model.o')} = {self.pick('None', 'o', 'model.o', number, number)}"]
            * 3,
            lambda: f"pair = {self.pick('None', f'({number()}, wide[:2] * 2)')}",
            lambda: f"pair = pair or ({number()}, wide[:2] * 3); pair[1][0] += 1",
            lambda: self.pick("print(o, pair)", "seen.append(o)"),
        )

    def block(self, counters, depth, in_loop):
        lines = super().block(counters, depth, in_loop)
        if not self.raises or self.random.random() < 0.6:
            return lines
        last = self.pick("finally:", "finally:", "except ValueError:", None)
        first = "    try:" if last else "    with model:"
        handler = [f"    {last}", f"        model.n += {self.pick(3, 7)}"] if last else []
        return [first, *("    " + line for line in lines), *handler]

    def _leave(self, counters, depth, in_loop):
        ways = ["break", "continue"] * in_loop + ["raise IndexError(p)"] * self.raises
        return [f"if {self.test(counters)}:", f"    {self.pick(*ways, 'return p, q, r, seen, o, pair')}"]


def source_of(seed):
    return SETUP.replace("{body}", "\n".join(Writer(seed).block([], 2, False)))


def history(source, seed, wrap):
    """What each call gives or raises, prints and leaves behind, up to the first of samebits' errors."""
    names, rng = {"__name__": __name__}, np.random.default_rng(seed)
    exec(source, names)
    function, dtype = (
        wrap(names["program"]),
        (np.float32, np.float64, np.float32, np.int64, np.int32)[seed % 5],
    )
    for size in (4, 11, 0):
        arrays = [rng.uniform(-3, 7, 12).astype(each) for each in (dtype, dtype, np.float16, np.float64)]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                result = function(*arrays, size)
            except sb.Error:
                return
            except Exception as error:
                result = type(error), str(error)
        yield repr(described((result, arrays, vars(names["model"])))), printed.getvalue()


def compare(seed, device="cpu"):
    """Gives how many of the three calls could be compared."""
    source = source_of(seed)
    with warnings.catch_warnings(action="ignore"):
        got = list(history(source, seed, lambda function: sb.jit(function, device=device)))
        wanted = list(history(source, seed, lambda function: function))
    assert got == wanted[: len(got)], f"seed {seed}\n{source[source.index('def program') :]}"
    return len(got)


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:3]))
    print(sum(compare(seed, *sys.argv[3:]) for seed in seeds), "of", 3 * len(seeds), "calls were compared")
