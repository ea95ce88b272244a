"""Random programs that read and write Python state, which also changes between their calls.

`python tests/tracing/stateful_programs.py 0 1000` compares that many with plain Python.
"""

import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tracing.agreement import described

import samebits as sb

SETUP = """
import collections, dataclasses, numpy as np

class Base:
    shared = 1.0
    def scale(self, v): return v * self.k + self.shared
    @property
    def twice(self): return 2 * self.k
    @twice.setter
    def twice(self, v): self.k = v - 1

class Model(Base):
    def __init__(self, k): self.k, self.u = k, np.arange(3.0) + k

@dataclasses.dataclass(slots=True)
class Record:
    k: float
    u: np.ndarray

def helper(v, gain=2.0): return v * gain + helper.bias
def other_helper(v, gain=2.0): return v - gain
helper.bias = 0.5

G, A = 1.0, np.ones(3)
one, two, record = Model(1.0), Model(2.0), Record(3.0, np.zeros(3))
table = {"k": 1.0, "u": np.ones(3), "inner": {"k": 2.0}}
numbers, arrays, log = [1.0, 2.0], [np.ones(3), np.zeros(3)], []
recent, names = collections.deque([1.0], 2), set()
given = {"k": 4.0, "u": np.ones(3)}

def make():
    closed, held = 1.0, np.ones(3)
    def function(x, model, passed):
        global G, A
        nonlocal closed, held
        k, u = 1.0, x
{body}
    return function, lambda: (closed, held)

function, closure = make()
def state():
    return G, A, one, two, record, table, numbers, arrays, log, recent, names, given, Base.shared, closure()
"""
NUMBERS = """k G closed one.k two.k model.k record.k table['k'] table['inner']['k'] passed['k'] numbers[0]
    numbers[-1] Base.shared helper.bias model.twice recent[-1]""".split()
ARRAYS = "u A held one.u two.u model.u record.u table['u'] passed['u'] arrays[0] arrays[1]".split()
READS = """len(log) len(table) len(names) table.get('extra',3.0) getattr(one,'extra',4.0) (model==one)
    ('a'in(names))""".split()
OUTSIDE = [
    "{number} = {constant}",
    "{number} = {constant}",
    "{array} = np.full(3, {constant})",
    "{array}[1] = {constant}",
    "{array} = {other}",
    "{array} = {other}[::-1]",
    "two = one",
    "two = Model({constant})",
    "given = table",
    "given = dict(given)",
    "table['inner'] = table",
    "Base.scale = lambda self, v: v + {constant}",
    "Model.scale = lambda self, v: v * {constant}",
    "one.scale = abs",
    "one.shared = {constant}",
    "helper.__code__ = other_helper.__code__",
    "helper.__defaults__ = ({constant},)",
    "table['extra'] = one.extra = {constant}",
    "names.add('a')",
    "log.clear()",
    "numbers.append({constant})",
]
INSIDE = [
    *["{number} = {scalar}", "{number} += {scalar}", "{array} = {vector}", "{array} += {vector}"] * 2,
    "{array}[0] = {scalar}",
    "{array} = {other}",
    "{array} = {other}[::-1]",
    "{array}, {other} = {other}, {array}",
    "log.append({scalar})",
    "log.append([{array}, model])",
    "recent.append({scalar})",
    "numbers.reverse()",
    "arrays.reverse()",
    "numbers.insert(0, {scalar})",
    "names.add(len(names))",
    "table.pop('extra', None)",
    "table.setdefault('extra', {scalar})",
    "table.update(passed)",
    "table['inner'] = dict(k={scalar})",
    "one.extra = {scalar}",
    "if len(log) % 2: {number} = {scalar}",
    "if 'extra' in table: del table['extra']",
    "if model is two: {array} = {vector}",
    "for each in arrays: each += {scalar}",
]


def filled(template, rng, is_inside=True):
    def number(depth):
        if not depth:
            return rng.choice([*NUMBERS, *NUMBERS, *READS, "0.5", "2", "x[0]", "float(u[1])"])
        one, other = number(depth - 1), number(rng.randrange(depth))
        return rng.choice(
            [f"({one} + {other})", f"({one} - 0.5 * {other})", f"helper({one})", f"one.scale({one})"]
        )

    arrays = [name for name in ARRAYS if is_inside or name not in ("u", "held")]
    numbers = [name for name in NUMBERS if is_inside or name not in ("k", "closed")]
    text = template.format(
        number=rng.choice(numbers),
        array=rng.choice(arrays),
        other=rng.choice(arrays),
        constant=rng.choice([0.0, 1.0, 2.0, -1.5]),
        scalar=number(rng.randrange(2)),
        vector=f"({rng.choice([*ARRAYS, 'x'])} + {number(rng.randrange(2))})",
    )
    return text if is_inside else text.replace("model.", "two.").replace("passed[", "given[")


def program_of(seed):
    rng = random.Random(seed)
    lines = [filled(rng.choice(INSIDE), rng) for _ in range(rng.randrange(5))]
    lines.append(filled("return {vector}, {scalar}, {array}", rng))
    between = [[filled(rng.choice(OUTSIDE), rng, False) for _ in range(rng.randrange(3))] for _ in range(7)]
    calls = [
        f"result = function(np.arange(3.0) + {turn}, {rng.choice(['one', 'two', 'two'])}, given)"
        for turn in range(7)
    ]
    steps = ["\n".join([*changes, call]) for changes, call in zip(between, calls, strict=True)]
    return SETUP.replace("{body}", "\n".join(" " * 8 + line for line in lines)), steps


def compare(seed, device="reference"):
    source, steps = program_of(seed)
    plain, ours = {"__name__": __name__}, {"__name__": __name__}
    for names in (plain, ours):
        exec(source, names)
    ours["function"] = sb.jit(ours["function"], device=device)
    for count, step in enumerate(steps, 1):
        for names in (plain, ours):
            exec(step, names)
        got, wanted = (described((names["result"], names["state"]())) for names in (ours, plain))
        assert got == wanted, "\n".join([f"seed {seed}", source[source.index("def make") :], *steps[:count]])


if __name__ == "__main__":
    for each in range(*map(int, sys.argv[1:3])):
        compare(each)
