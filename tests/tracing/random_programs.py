"""Random NumPy programs of views, overlapping stores and broadcasting, using only exact operations.

`python tests/tracing/random_programs.py FIRST LAST [DEVICE]` checks a range of seeds.
"""

import random
import sys

import numpy as np

DTYPES = ("f8", "f8", "f4", "i8", "i4", "u1", "?")


class Writer:
    """Each statement is run on real arrays as it is written, and kept only if NumPy accepts it."""

    def __init__(self, seed):
        self.random, rng = random.Random(seed), np.random.default_rng(seed)
        shapes = [tuple(rng.choice([1, 3, 4, 4, 6], rng.integers(1, 4))) for _ in range(3)]
        self.args = [
            (rng.random(shape) * 9).astype(self.pick(*DTYPES), self.pick(*"CCF")) for shape in shapes
        ]
        self.names = {f"x{at}": array.copy("K") for at, array in enumerate(self.args)}
        self.lines = []

    def pick(self, *choices):
        return self.random.choice(choices)

    def value(self, text):
        return eval(text, {"np": np, "s": 0.3}, self.names)

    def key(self, shape):
        def part(n):
            start, stop = sorted(self.random.randint(0, n) for _ in range(2))
            index = str(self.random.randint(-n, max(n - 1, 0)))
            return self.pick(
                ":", ":", "1:", ":-1", "::-1", "::2", "-2::-2", f"{start}:{stop}", index, "None, :"
            )

        return ", ".join([*map(part, shape[: self.random.randint(0, len(shape))]), "..."])

    def view(self):
        text = self.pick(*self.names)
        for _ in range(self.pick(0, 1, 1, 2)):
            key = f"[{self.key(self.value(text).shape)}]"
            text += self.pick(key, key, key, ".T", ".reshape(-1)", ".reshape(2, -1)", ".ravel()")
        return text

    def operand(self, shape):
        """Most often a view that broadcasts to the shape."""
        for _ in range(self.pick(0, 12, 12, 12)):
            try:
                text = self.view()
                if np.broadcast_shapes(self.value(text).shape, shape) == shape:
                    return text
            except (ValueError, IndexError):
                continue
        return self.pick("2", "s", "1.5", "np.float32(3)")

    def expression(self, shape, depth=2):
        if not depth or self.random.random() < 0.25:
            return self.operand(shape)
        a, b, c = (self.expression(shape, depth - 1) for _ in range(3))
        return self.pick(
            *(f"({a} {symbol} {b})" for symbol in ("+", "+", "-", "*", "/", "//", "%", "<")),
            f"np.where({a} > 3, {b}, {c})",
            f"np.roll({a}, {self.pick(-1, 1, 2)}, -1)",
            f"np.sqrt(abs({a}))",
            f"np.square({a})",
        )

    def statement(self):
        target = self.view()
        shape = self.value(target).shape
        value, scalar, name = self.expression(shape), self.expression(()), f"x{len(self.names)}"
        rows = [self.random.randint(-shape[0], shape[0] - 1) for _ in range(3)] if shape and shape[0] else []
        self.target = target
        return self.pick(
            f"{target}[...] = {value}",
            f"{target}[...] = {value}",
            f"{target}[...] {self.pick(*'+-*')}= {value}",
            f"{target}[...] += {value}",
            f"np.add({value}, {self.operand(shape)}, out={target})",
            f"{target}[{target} > 4] {self.pick('', '-')}= np.array({scalar})",
            f"{target}[{rows}] = np.array({self.expression((3, *shape[1:]))})",
            f"{name} = {target}",
            f"{name} = np.array({value})",
            f"{name} = np.zeros({shape}, {self.pick(*DTYPES)!r})",
            f"{name} = np.concatenate([{target}, {target}[{rows}]])",
        )

    def write(self, count):
        while len(self.lines) < count:
            try:
                line = self.statement()
                if " = " in line and not line.startswith(f"x{len(self.names)} "):
                    left, right = line.split(" = ")
                    if (
                        np.asarray(self.value(right)).dtype.kind == "f"
                        and self.value(self.target).dtype.kind in "iu"
                    ):
                        continue  # NumPy leaves an invalid cast to the processor
                    # Between overlapping vectors of unequal strides, NumPy reads what it has just written.
                    line = f"{left} = np.copy({right})" if self.value(self.target).ndim == 1 else line
                exec(line, {"np": np, "s": 0.3}, self.names)
            except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError):
                continue
            self.lines.append(line)
        return "\n    ".join(["def function(x0, x1, x2, s):", *self.lines, f"return {', '.join(self.names)}"])


def generate(seed, count=8):
    """The function, its arguments and its source."""
    writer = Writer(seed)
    with np.errstate(all="ignore"):
        source = writer.write(count)
    exec(source, names := {"np": np})
    return names["function"], (*writer.args, 0.3), source


if __name__ == "__main__":
    from agreement import agrees

    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        function, args, source = generate(seed)
        try:
            agrees(function, *args, device=sys.argv[3] if sys.argv[3:] else "reference")
        except Exception as error:
            print(f"seed {seed}: {error!r:.300}\n{source}")
