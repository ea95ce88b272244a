"""Random operations on lists and deques, under run-time conditions and in loops. Plain Python is the oracle.

`python tests/tracing/flow/list_programs.py FIRST LAST [DEVICE]` checks a range of seeds.
"""

import random
import sys
import warnings
from collections import deque
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tracing.agreement import described

import samebits as sb

SETUP = """
def program(x, given):
    a, b, q, pairs, n = [3, 1, 2], [], deque([4, 5], {maxlen}), [(0, 0.5)], 1
{body}
    return a[:], b[:], q, pairs, n
"""


class Writer:
    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def listed(self):
        return self.pick("a", "a", "b", "b", "given")

    def sequence(self):
        return self.pick(self.listed, self.listed, "q")

    def index(self, name, counters):
        """Now and then it is out of range."""
        inside = f"({self.number(counters)}) % len({name})"
        return self.pick(0, -1, *[inside] * 8, f"-1 - {inside}", f"({self.number(counters)}) % 3")

    def number(self, counters):
        return self.pick(
            *counters * 2,
            "n",
            lambda: str(self.random.randint(0, 6)),
            *[lambda: f"int(x[({self.number(counters)}) % 12])"] * 3,
            lambda: f"len({self.sequence()})",
            lambda: f"({(name := self.sequence())}[{self.index(name, counters)}] if {name} else 2)",
            lambda: f"{self.pick('sum', 'len')}({self.part(counters)}) % 7",
            lambda: f"max({self.sequence()}, default=0)",
        )

    def part(self, counters):
        start, stop = (self.pick("", 1, -2, lambda: f"{self.number(counters)} - 2") for _ in "12")
        return f"{self.listed()}[{start}:{stop}{self.pick('', '', ':2', ':-1')}]"

    def test(self, counters):
        return self.pick(
            *[lambda: f"x[({self.number(counters)}) % 12] > {self.random.randint(1, 5)}"] * 4,
            lambda: f"len({self.sequence()}) > {self.random.randint(0, 4)}",
            lambda: f"{self.number(counters)} in {self.sequence()}",
        )

    def simple(self, counters):
        name, other, number = self.sequence(), self.listed(), self.number(counters)
        index = self.index(name, counters)
        return self.pick(
            *[f"{name}.append({number})"] * 4,
            *[f"if {name}: {name}[{index}] = {number}"] * 3,
            f"if {name}: n = {name}.pop()",
            f"if {other}: n = {other}.pop({self.index(other, counters)})",
            f"if {name}: del {name}[{index}]",
            f"{other}.insert({number} - 2, n)",
            f"{name}.extend({self.part(counters)}[:3])",
            f"{name}.{self.pick('reverse', 'reverse', 'clear')}()",
            f"q.appendleft({number})",
            "if q: n = q.popleft()",
            self.pick("a = ", "b = ") + self.pick(self.part(counters), f"list({name})", f"{other}[:2] + [n]"),
            self.pick("a, b = b, a", "b = a", "a = given"),
            f"pairs.append(({number}, n / 2))",
            f"if len(pairs) > 1: n = pairs.{self.pick('pop()', 'pop(0)')}[0]",
            f"n = {number}",
        )

    def block(self, counters, depth):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            self.count += 1
            name = f"i{self.count}"
            match self.pick("simple", *["if", "else", "for", "walk", "while"] * (depth > 0)):
                case "simple":
                    lines += [self.simple(counters) for _ in range(self.pick(1, 2))]
                case "if" | "else" as kind:
                    lines += [f"if {self.test(counters)}:", *self.block(counters, depth - 1)]
                    lines += ["else:", *self.block(counters, depth - 1)] if kind == "else" else []
                case "while":
                    lines += [
                        f"{name} = 0",
                        f"while {name} < 6 and {self.test(counters)}:",
                        f"    {name} += 1",
                    ]
                    lines += self.block([*counters, name], depth - 1)
                case kind:
                    turns = self.pick("range(2)", "range(35)", f"range({self.number(counters)})")
                    walk = self.pick("{}[:5]", "reversed({}[-4:])").format(self.listed())
                    lines += [f"for {name} in {turns if kind == 'for' else walk}:"]
                    lines += self.block([*counters, name], depth - 1)
        return ["    " + line for line in lines]


def outcome(function, x, is_mixed):
    given = [2, 7]
    try:
        result = function(x, given), given
        return result if is_mixed else described(result)
    except IndexError:
        return IndexError


def compare(seed, device="cpu"):
    """Gives whether it could be compared. A list that has one of two names on each path is refused."""
    writer, names = Writer(seed), {"__name__": __name__, "deque": deque}
    source = SETUP.format(maxlen=writer.pick(None, None, 3), body="\n".join(writer.block([], 2)))
    if is_mixed := seed % 3 == 0:  # with NumPy's ints, whose type Python's may take
        source = source.replace("int(x[", "(x[")
    exec(source, names)
    jitted = sb.jit(names["program"], device=device)
    for x in np.random.default_rng(seed).integers(0, 7, (3, 12)):
        try:
            with warnings.catch_warnings(action="ignore"):
                got = outcome(jitted, x, is_mixed)
        except sb.CompileError as error:
            if not any(
                each in error.why for each in ("depends on which way a run goes", "on one path", "two types")
            ):
                raise
            return False
        assert got == outcome(names["program"], x, is_mixed), f"seed {seed}\n{source}"
    return True


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:3]))
    print(sum(compare(seed, *sys.argv[3:]) for seed in seeds), "of", len(seeds), "were compared")
