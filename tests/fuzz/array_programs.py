"""Random kernels on small arrays, views, slices and records, which mean the same in plain Python.

Variables are rebound, aliased and changed in place under branches, in loops and in helpers. All elements are
i64, so no rounding differs, and each thread keeps to its own part of each argument.
"""

import itertools
import random
import textwrap

import numpy as np

THREADS, _LINE = 12, 9
VECTORS, MATRICES, SLICES = ("u", "v", "w"), ("p", "q"), ("s", "t")
PARAMETERS = "x", "y", "m", "line", "cells", "log"
_STATE = ", ".join(("i", *PARAMETERS, *VECTORS, *MATRICES, *SLICES, "pair", "body", "tall"))
_PARTS = "pair.first", "pair[1]", "body.moment", "tall"
_CELL = np.dtype([("count", np.int64), ("at", np.int64, 3)])

# NumPy reads all of a value before it stores any, except where two vectors of different strides overlap.
READ_FIRST = "  # read first"

_PRELUDE = """\
from dataclasses import dataclass, replace
from typing import NamedTuple

TABLE = np.array([[3, -1, 4], [1, 5, -9]])

class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray

    def __neg__(self):
        return Pair(self.second, -self.first)

@dataclass
class Body:
    at: np.ndarray
    mass: int

    @property
    def moment(self):
        return self.at * self.mass

    def push(self, by):
        self.at[0] += by

@sb.func
def note(log, value):
    log[0] = log[0] * 31 + value
"""


def arguments(seed):
    """Sometimes two of them are one array."""
    rng = np.random.default_rng(seed)
    shapes = {"x": (4, 3), "y": (4, 3), "m": (2, 3, 3), "line": (_LINE,), "log": (1,)}
    arrays = {name: rng.integers(-50, 50, (THREADS, *shape)) for name, shape in shapes.items()}
    arrays["cells"] = rng.integers(-50, 50, (THREADS, 3 * 4)).view(_CELL)
    return arrays | ({"y": arrays["x"]} if seed % 5 == 0 else {})


class ArrayProgram:
    """`text` defines the helper `main(i, *PARAMETERS)`. A refusal must have `cause` in its reason."""

    cause = "may or may not share its elements"

    def __init__(self, seed):
        self.rng, self.numbers, self.definitions = random.Random(seed), itertools.count(), []
        self.left, self.counters = self.rng.randint(4, 16), []
        self.copies = self.rng.choice((0, 0.8, 1))  # how often a small array is copied as it is bound
        start = "u, v, w, p, q, s, t = x[0], y[1] + 1, x[2] * 2, m[0], m[1] - 1, line[1:], line"
        lines = [start, "pair, body, tall = Pair(y[2], x[3] - 1), Body(y[3] + 2, i), np.vstack((m[0], m[1]))"]
        while self.left > 0:
            lines.append(self.statement(0, ()))
        lines += (
            f"note(log, ({name} * 7 + TABLE[0]).prod())" for name in self.some((*VECTORS, *MATRICES, *_PARTS))
        )
        lines += (f"note(log, len({name}) + sum({name}))" for name in self.some(SLICES))
        self.define(f"main(i, {', '.join(PARAMETERS)})", "\n".join(lines))
        self.text = "\n\n".join([_PRELUDE, *self.definitions]) + "\n"

    def define(self, head, body):
        self.definitions.append(f"@sb.func\ndef {head}:\n{textwrap.indent(body, '    ')}")

    def some(self, names):
        return [name for name in names if self.rng.random() < 0.7]

    def fill(self, templates, depth=2):
        """One of the templates, in which each field is drawn by the method of that name."""
        program = self

        class Fields(dict):
            def __missing__(self, name):
                return getattr(program, name)(depth - 1)

        return self.rng.choice(templates).format_map(Fields())

    # Expressions

    def count(self, depth):
        return self.rng.choice(("i", "i // 2", "i * 5 // 3", *self.counters, *self.counters))

    def index(self, depth):
        return self.fill(
            ("0", "1", "2", "-1", "{count} % 3", "{count} % 3", "{number} % 3")[: 6 + (depth > 0)], 0
        )

    def bound(self, depth):
        return self.fill(
            ("", "", "1", "2", "-1", "-3", "20", "{count} % 7", "{count} % 15 - 7", "{number} % 9"), 0
        )

    def number(self, depth):
        leaves = ("{count}", "3", "{name}[{index}]", "x[{index}, {index}]", "len({part})")
        others = (
            "{vector}.sum()",
            "{vector} @ {vector}",
            "max({vector})",
            "np.trace({matrix})",
            "sum({slice})",
            "({slice} * {count} - 1).sum()",
            "cells[{index}]['count'] + body.mass",
        )
        return f"({self.fill(leaves + others * (depth > 0), depth)})"

    def condition(self, depth):
        return self.fill(
            ("{count} % 2", "{count} % 3 == 1", "{number} % 4 < 2", "({vector} > 0).all()"), depth
        )

    def name(self, depth):
        return self.rng.choice(VECTORS)

    def square(self, depth):
        return self.rng.choice(MATRICES)

    def part(self, depth):
        return self.rng.choice(SLICES)

    def row(self, depth):
        """A vector in memory."""
        rows = (
            "x[{index}]",
            "y[{index}]",
            "m[{count} % 2, :, {index}]",
            "x[1:, {index}]",
            "y[0, ::-1]",
            "line[2:5]",
            "cells[{index}]['at']",
            "cells['count']",
        )
        return self.fill(rows, depth)

    def view(self, depth):
        """A vector that others may see."""
        views = ("{name}", "{name}", "{name}", "{name}[::-1]", "{square}[{index}]", "{square}.T[{index}]")
        held = ("pair.first", "pair[{count} % 2]", "body.at", "tall[{count} % 6]")
        return self.fill((*views, *held, *["{row}"] * 4), depth)

    def fresh(self, depth):
        made = (
            *("({vector} + {vector})", "({vector} * {number})", "(-{vector})", "({matrix} @ {vector})"),
            *("np.cross({vector}, {vector})", "np.array([{number}, 1, {number}])", "{view}[[2, 0, 0]]"),
            *(
                "np.where({vector} > 0, {vector}, 5)",
                "({vector} - TABLE[{count} % 2])",
                "np.diag({matrix} + 0).copy()",
            ),
        )
        return self.fill(made if depth > 0 else ("({view} + 1)", "np.zeros(3, np.int64)"), depth)

    def vector(self, depth):
        choices = ("({vector} if {condition} else {vector})", "({view}, {fresh}, {view})[{count} % 3]")
        return self.fill(
            ("{view}", "{view}", "{fresh}", "{fresh}", *choices * (depth > 0)), depth + 1 - (depth > 0)
        )

    def matrix(self, depth):
        leaves = ("{square}", "{square}.T", "m[{count} % 2]", "x[:3]", "y[1:].T", "line.reshape(3, 3)")
        others = ("np.outer({vector}, {vector})", "({matrix} @ {matrix})", "({matrix} + {vector})")
        return self.fill(leaves + others * (depth > 0), depth)

    def slice(self, depth):
        steps = ("", "", ":2", ":-1", ":-2", ":{count} % 2 * 3 - 1")
        return self.fill(
            [f"{base}[{{bound}}:{{bound}}{step}]" for base in ("line", "{part}") for step in steps], 0
        )

    # Statements

    def bound_vector(self, depth):
        return self.fill(
            ("{row}", "{fresh}", "{fresh}") if self.rng.random() < self.copies else ("{vector}",), depth
        )

    def bound_matrix(self, depth):
        return self.fill(
            ("m[{count} % 2]", "{matrix} + 1") if self.rng.random() < self.copies else ("{matrix}",), depth
        )

    def block(self, depth, exits):
        lines = [self.statement(depth + 1, exits) for _ in range(self.rng.randint(1, 3))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth, exits):
        self.left -= 1
        if self.left > 0 and depth < 3 and self.rng.random() < 0.4:
            return self.rng.choice((self.branch, self.branch, self.loop, self.loop, self.call))(depth, exits)
        leaves = (
            *("{name} = {bound_vector}",) * 4,
            *("{name}, {name} = {bound_vector}, {bound_vector}", "u, v = v, u", "{square} = {bound_matrix}"),
            *(
                "{name} += {vector}",
                "{view}[{index}] = {number}",
                "{row}[:] = {vector}" + READ_FIRST,
                "{square} -= {matrix}",
            ),
            *("{square}[:, {index}] = {vector}" + READ_FIRST, "{part} = {slice}", "{slice}[:] = {number}"),
            *("pair = Pair({bound_vector}, {bound_vector})", "pair = pair._replace(second={bound_vector})"),
            *("pair = -pair", "{name}, {name} = pair", "body = replace(body, at={bound_vector})"),
            *("body.push({number})", "cells[{index}] = cells[{index}]", "{slice} -= {number}"),
            *("note(log, {number})", "sb.atomic_add(y, {index}, {vector})"),
            *(f"if {{condition}}:\n    {exit_}" for exit_ in exits),
        )
        return self.fill(leaves, 3)

    def branch(self, depth, exits):
        otherwise = f"\nelse:\n{self.block(depth, exits)}" if self.rng.random() < 0.4 else ""
        return f"if {self.condition(1)}:\n{self.block(depth, exits)}{otherwise}"

    def loop(self, depth, exits):
        k = f"k{next(self.numbers)}"
        heads = (
            *("for K in range({count} % 4):", "for K in range(2):", "for K in sb.unroll(range(2)):"),
            "for K, item in enumerate({slice}):\n    note(log, item)",
            "for K, {name} in zip(range({count} % 5), reversed(x)):",
            "for K, cell in enumerate(cells[{bound}:]):\n    cell['at'] += {vector}",
            "for K, _ in np.ndindex(2, {count} % 3):",
            "for K in range(1, 3):\n    note(log, {view}[K:].sum())",
        )
        head = self.fill(heads).replace("K", k)
        self.counters.append(k)
        body = self.block(depth, (*exits, "break", "continue"))
        self.counters.pop()
        return f"{head}\n{body}"

    def call(self, depth, exits):
        head, counters, self.counters = f"helper{next(self.numbers)}({_STATE})", self.counters, []
        body = textwrap.dedent(self.block(depth, (f"return {self.bound_vector(1)}",)))
        self.define(head, f"{body}\nreturn {self.bound_vector(1)}")
        self.counters = counters
        return f"{self.name(0)} = {head}"
