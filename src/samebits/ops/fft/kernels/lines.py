"""Lines of complex numbers as passes see them: in memory, or computed from another line as they are read.

Each has `get(first, ahead)` or `put(first, ahead, z)`, for position `first + ahead`. The second term is a
constant, which is kept apart so that it can become part of an instruction.
"""

from typing import Any, NamedTuple

import samebits as sb
from samebits.ops.fft.kernels.butterflies import product, sum_and_difference
from samebits.ops.fft.recipes import FROM_HALF, TO_HALF

# The last axes of an argument. Whichever lies along memory comes last, where its stride is compiled in.
ALONG = "line, position, part"
ACROSS = "position, line, part"
FLAT = "line, position and part"


class Fusion(NamedTuple):
    """How a kernel calls a `FusedArray`'s function."""

    function: Any
    parts: int  # of the function's elements: 1 for real numbers, even if the line takes them in pairs
    origin: tuple[int, ...]  # of the function's index
    steps: tuple[tuple[int, ...], ...]  # of each axis of that, for (outer axes..., line, position, part)


class Layout(NamedTuple):
    axes: str
    parts: int  # 1 for real numbers
    fusion: Fusion | None = None  # with one, the argument is an array that gives the shape, and the operands


class Line(NamedTuple):
    """One line of an argument."""

    array: Any
    layout: Layout
    outer: tuple[int, ...]
    number: int

    @sb.func
    def place(self, i):
        return (*self.outer, i, self.number) if self.layout.axes == ACROSS else (*self.outer, self.number, i)

    @sb.func
    def call(self, i, part, parts):
        """Call the reader or the writer."""
        fusion, index = self.layout.fusion, ()
        for origin, steps in zip(fusion.origin, fusion.steps, strict=True):
            at = origin
            for own, step in zip((*self.outer, self.number, i, part), steps, strict=True):
                if step:
                    at += own * step
            index += (at,)
        return fusion.function(self.array[1], index, parts)

    @sb.func
    def get(self, first, ahead):
        if self.layout.fusion is None:
            z = self.array[self.place(first + ahead)]
            return z[0], z[1] if self.layout.parts == 2 else z.dtype(0)
        if self.layout.fusion.parts == 2:
            return self.call(first + ahead, 0, ())
        real = self.call(first + ahead, 0, ())
        return real, self.call(first + ahead, 1, ()) if self.layout.parts == 2 else self.array[0].dtype(0)

    @sb.func
    def put(self, i, z):
        if self.layout.fusion is None:
            place = self.array[self.place(i)]
            for part in sb.unroll(range(self.layout.parts)):
                place[part] = z[part]
        elif self.layout.fusion.parts == 2:
            self.call(i, 0, z)
        else:
            for part in sb.unroll(range(self.layout.parts)):
                self.call(i, part, (z[part],))


class Result(NamedTuple):
    line: Line
    scale: Any
    swaps: bool

    @sb.func
    def finished(self, z):
        real, imag = z[0] * self.scale, z[1] * self.scale
        return imag if self.swaps else real, real if self.swaps else imag

    @sb.func
    def put(self, first, ahead, z):
        self.line.put(first + ahead, self.finished(z))


class Buffer(NamedTuple):
    """A line in fast memory, with a gap after each period. `ahead` must pass whole periods, or no gap."""

    memory: Any
    origin: int
    step: int
    apart: int  # from a real part to the imaginary one
    period: int
    gap: int

    @sb.func
    def place(self, first, ahead):
        if self.gap:
            first, ahead = first + first // self.period * self.gap, ahead + ahead // self.period * self.gap
        return self.origin + first * self.step + ahead * self.step

    @sb.func
    def get(self, first, ahead):
        at = self.place(first, ahead)
        return self.memory[at], self.memory[at + self.apart]

    @sb.func
    def put(self, first, ahead, z):
        at = self.place(first, ahead)
        self.memory[at], self.memory[at + self.apart] = z


class Table(NamedTuple):
    rows: Any
    origin: int
    step: int

    @sb.func
    def get(self, first, ahead):
        row = self.rows[self.origin + first * self.step + ahead * self.step]
        return row[0], row[1]


class Swapped(NamedTuple):
    """With the parts exchanged before and after it, a transform is the inverse one."""

    source: Any
    swaps: bool

    @sb.func
    def get(self, first, ahead):
        real, imag = self.source.get(first, ahead)
        return imag if self.swaps else real, real if self.swaps else imag


class Weighted(NamedTuple):
    source: Any
    weights: Table

    @sb.func
    def get(self, first, ahead):
        return product(self.weights.get(first, ahead), self.source.get(first, ahead))


class Padded(NamedTuple):
    """With zeros from `length` on."""

    source: Any
    length: int
    zero: Any

    @sb.func
    def get(self, first, ahead):
        if ahead >= self.length:
            return self.zero, self.zero
        real, imag = self.source.get(min(first + ahead, self.length - 1), 0)
        is_inside = first + ahead < self.length
        return real if is_inside else self.zero, imag if is_inside else self.zero


@sb.func
def _tangled(one, other, root):
    even, odd = sum_and_difference(one, (other[0], -other[1]))
    odd = product(root, odd)
    return even[0] + odd[0], even[1] + odd[1]


class HalfOfPairs(NamedTuple):
    """Twice the half spectrum of a real line, from the transform of its pairs."""

    source: Any
    roots: Table
    pairs: int

    @sb.func
    def get(self, first, ahead):
        k = first + ahead
        one = self.source.get(0 if k == self.pairs else k, 0)
        return _tangled(one, self.source.get(0 if k == 0 else self.pairs - k, 0), self.roots.get(k, 0))


class PairsOfHalf(NamedTuple):
    """The reverse of `HalfOfPairs`."""

    source: Any
    roots: Table
    pairs: int

    @sb.func
    def get(self, first, ahead):
        k = first + ahead
        one, other, root = self.source.get(k, 0), self.source.get(self.pairs - k, 0), self.roots.get(k, 0)
        if ahead == 0:
            one, other = (one[0], 0 if k == 0 else one[1]), (other[0], 0 if k == 0 else other[1])
        return _tangled(one, other, (root[0], -root[1]))


class Hermitian(NamedTuple):
    """The whole spectrum of a real line of odd length, from its first half."""

    source: Any
    length: int

    @sb.func
    def get(self, first, ahead):
        k = first + ahead
        real, imag = self.source.get(min(k, self.length - k), 0)
        return real, 0 if k == 0 else -imag if 2 * k > self.length else imag


@sb.func
def opened(source, rows, recipe, swaps):
    """What the stages take, for an argument's line."""
    if recipe.kind == FROM_HALF and recipe.core < recipe.length:
        source = PairsOfHalf(source, Table(rows, recipe.tangles, 1), recipe.core)
    elif recipe.kind == FROM_HALF:
        source = Hermitian(source, recipe.length)
    source = Swapped(source, swaps)
    if recipe.core < recipe.size:
        source = Padded(Weighted(source, Table(rows, recipe.chirp, 1)), recipe.core, rows.dtype(0))
    return source


@sb.func
def filtered(source, rows, recipe):
    """What the second transform of a convolution takes, for the result of the first."""
    return Swapped(Weighted(source, Table(rows, recipe.spectrum, 1)), True)


@sb.func
def closed(source, rows, recipe):
    """What a `Result` takes, for the result of the stages."""
    if recipe.core < recipe.size:
        source = Weighted(Swapped(source, True), Table(rows, recipe.chirp, 1))
    if recipe.kind == TO_HALF and recipe.core < recipe.length:
        source = HalfOfPairs(source, Table(rows, recipe.tangles, 1), recipe.core)
    elif recipe.kind == TO_HALF:
        source = Hermitian(source, recipe.length)
    return source
