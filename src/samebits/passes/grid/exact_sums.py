"""Superaccumulator lowering: a float `atomic_add` adds into integer limbs, and the sum is rounded once.

Needs: a stage of `phases.py`, whose driver runs the stage that rounds.

    atomic_add(a, k, v)     =>      limb, part = split(v)
                                    atomic_add(ledger, (limb, k), part)

Integer adds commute, so their order cannot show. An f32 lands in one limb and an f64 in two. A limb that
wraps carries into the one two above it, so no number of updates is too many.

The limbs lie in a ledger (`ledger_layout.py`), which is all zeros between launches. Workers use different
copies so as not to contend. An update that finds its limb zero marks it and lists the page; so settling
visits only those pages, and in them only the marked limbs. The home limbs, where most values land, are
always visited. They need a mark only to tell a sum of zero from no sum at all.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import inf, nan
from typing import NamedTuple, TypeGuard

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand, SsaVariable, as_value
from samebits.ir.nodes import Body, Buffer, Const, Program, Scope, Statement, Value
from samebits.ir.types import BOOL, F32, F64, I32, I64, U64
from samebits.passes.core import ledger_layout
from samebits.passes.core.facts import Facts
from samebits.passes.core.ledger_layout import BIAS, PAGE, PLANE_PADDING, Window
from samebits.passes.core.lowered import Prefetch, extents, flatten, product, unflatten, within
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.stages import WORK, Scratch, Stage
from samebits.passes.grid import outliers

# Each ledger's scratch words: its address, that of its page list, its copies, and which counts it uses.
WORDS_PER_LEDGER = 4
# What a phase counts for each ledger: the listed pages, and the nodes.
COUNTS_PER_LEDGER = 2

_PLUS_INFINITY, _MINUS_INFINITY = 1 << 60, 1 << 61  # marks; a NaN sets both
LIMB_MARKS = _PLUS_INFINITY - 1

_Places = Callable[[Operand], list[Value]]


def summed_buffers(body: Body) -> list[Buffer]:
    return list(dict.fromkeys(statement.buffer for statement in nodes.walk(body) if is_float_add(statement)))


def is_float_add(statement: Statement) -> TypeGuard[nodes.Atomic]:
    return isinstance(statement, nodes.Atomic) and statement.op == "add" and statement.buffer.type.is_float


def cell_number(b: Builder, buffer: Buffer, index: tuple[Value, ...]) -> Value:
    return flatten(b, index, extents(b, buffer))


class Taken(NamedTuple):
    """The copies' words: their sum, as a low and a high half, and their "or"."""

    low: Value
    high: Value
    bits: Value


class Ledger:
    """The code that reads and writes one array's ledger."""

    def __init__(
        self,
        buffer: Buffer,
        first_word: int,
        *,
        small: bool,
        exclusive: bool,
        lanes: int = 1,
        window: Window | None = None,
    ) -> None:
        self._window = window or Window.whole(buffer.type)
        self._lanes = lanes  # of the settling
        self._buffer = buffer
        self._type = buffer.type
        self._first_word = first_word
        self._index_type = I32 if small else I64
        self._flags = Scratch("flags", I64, (None,), word=first_word, small=small)
        self._planes: Buffer = Scratch(
            "planes", I64, (None,), word=first_word, small=small, exclusive=exclusive
        )
        self._pages = Scratch("pages", I64, (None,), word=first_word + 1)
        self._coarseness = int(self._type is F64)  # an f64 has more limbs than a mark has bits
        self._one = ledger_layout.exponent_of_one(self._type)
        self._home = ledger_layout.home_limbs(self._type)

    def count_number(self, b: Builder) -> Value:
        """Arguments that are one and the same array share a ledger, and so its counts."""
        return b.query("scratch_word", self._first_word + 3)

    def _plane_words(self, b: Builder) -> tuple[Value, Value]:
        """Where the first plane starts, and the size of each. This mirrors `Window.dense_words`."""
        pages = b.op("floordiv", b.op("add", product(b, extents(b, self._buffer)), PAGE - 1), PAGE)
        return b.op("add", b.op("or", pages, 7), 1), b.op("add", b.op("mul", pages, PAGE), PLANE_PADDING)

    def _places(self, b: Builder, copy: Value, cell: Value) -> _Places:
        """A function from the number of one of the window's planes to the index of the cell's word there."""
        (start, plane), planes = self._plane_words(b), self._window.planes
        planes_before = b.op("sub", b.op("mul", copy, len(planes)), planes.start)
        start = b.op("add", start, b.op("mul", planes_before, plane))
        narrow, width = self._index_type, ledger_layout.limbs_per_add(self._type)
        first = b.op("add", b.cast(start, narrow), b.op("mul", b.cast(cell, narrow), width))

        def place(limb: Operand) -> list[Value]:
            limb = b.cast(as_value(limb, narrow), narrow)
            across = b.op("mul", b.cast(plane, narrow), b.op("and", limb, -width))
            return [b.cast(b.op("add", b.op("add", first, across), b.op("and", limb, width - 1)), I64)]

        return place

    def _copies(self, b: Builder) -> Value:
        return b.query("scratch_word", self._first_word + 2)

    def _node_at(self, b: Builder, number: Value) -> Value:
        start, plane = self._plane_words(b)
        planes = b.op("mul", b.op("mul", self._copies(b), len(self._window.planes)), plane)
        return b.op("add", b.op("add", start, planes), b.op("mul", number, self._window.node_words))

    def _is_in_window(self, b: Builder, limb: Value, count: int = 1) -> Value:
        """Whether `count` limbs from this one on are."""
        limbs = self._window.limbs
        if not self._window.has_outliers:
            return Const.of(BOOL, True)
        return b.op("le", b.cast(b.op("sub", limb, limbs.start), limb.type.unsigned), len(limbs) - count)

    def _split(self, b: Builder, value: Value) -> tuple[Value, list[Value], Value]:
        """A float's first limb, what it adds to that and the next, and the marks of a special value."""
        type_, fraction_bits = self._type, self._type.fraction_bits
        bits = b.bitcast(value, type_.signed)
        magnitude = b.op("and", bits, type_.sign_bit - 1)
        is_negative, is_finite = b.op("lt", bits, 0), b.op("lt", magnitude, type_.infinity_bits)
        exponent = b.op("max", b.cast(b.op("shr", magnitude, fraction_bits), I32), 1)
        excess = b.op("shl", b.cast(b.op("sub", exponent, 1), bits.type), fraction_bits)
        significand = b.op("select", is_finite, b.op("sub", magnitude, excess), 0)
        position = b.op("add", b.op("select", b.op("eq", significand, 0), self._one, exponent), BIAS)
        signed = b.cast(b.op("select", is_negative, b.op("neg", significand), significand), I64)
        shift = b.cast(b.op("and", position, 31), I64)
        parts = [b.op("shl", signed, shift)]
        if type_ is F64:
            parts = [b.op("and", parts[0], 0xFFFFFFFF), b.op("shr", signed, b.op("sub", 32, shift))]
        infinity = b.op("select", is_negative, Const.of(I64, _MINUS_INFINITY), _PLUS_INFINITY)
        special = b.op("select", b.op("isnan", value), _PLUS_INFINITY | _MINUS_INFINITY, infinity)
        return b.op("shr", position, 5), parts, b.op("select", is_finite, 0, special)

    def _mark(self, b: Builder, limb: Value) -> Value:
        return b.op("shl", Const.of(I64, 1), b.cast(b.op("shr", limb, self._coarseness), I64))

    def _lowest_marked(self, b: Builder, marks: Value) -> Value:
        """No limb below this one has taken anything. An f64's add marks only the upper of its two."""
        return b.op("sub", b.op("shl", b.op("ctz", marks), self._coarseness), self._coarseness)

    def _own_places(self, b: Builder, cell: Value) -> _Places:
        copy = b.op("mod", b.query("worker"), self._copies(b))
        return self._places(b, copy, cell)

    def prefetch(self, b: Builder, index: tuple[Value, ...], value: Value) -> None:
        place = self._own_places(b, cell_number(b, self._buffer, index))
        b.add(Prefetch(self._planes, tuple(place(self._split(b, value)[0]))))

    def add(self, b: Builder, index: tuple[Value, ...], value: Value, counts: tuple[Buffer, Value]) -> None:
        """`counts` is where the first of this ledger's counts is."""
        cell, (tally, first_count) = cell_number(b, self._buffer, index), counts
        place = self._own_places(b, cell)

        def list_page() -> None:
            page = b.op("floordiv", cell, PAGE)
            # A stale zero only costs the exchange.
            with b.when(b.op("eq", b.load(self._flags, [page]), 0)):
                with b.when(b.op("eq", b.fetch("exchange", self._flags, [page], 1), 0)):
                    b.store(self._pages, [b.fetch("add", tally, [first_count], 1)], page)

        def new_node() -> Value:
            return self._node_at(b, b.fetch("add", tally, [b.op("add", first_count, 1)], 1))

        self._add_to_limbs(b, place, value, list_page, new_node)

    def _words_from(
        self, b: Builder, place: _Places, first: Value, count: int, new_node: Callable[[], Value] | None
    ) -> list[list[Value]]:
        """The indices at which to add to `count` limbs from `first` on."""
        indices = [place(b.op("add", first, number)) for number in range(count)]
        if not self._window.has_outliers:
            return indices
        assert new_node
        words = [b.variable(b.cast(index, self._index_type)) for (index,) in indices]
        with b.unless(self._is_in_window(b, first, count), expected=True):
            node = outliers.find_node(b, self._planes, place(self._window.links)[0], first, new_node)
            for offset, word in enumerate(words, 1):
                b.write(word, b.cast(b.op("add", node, offset), self._index_type))
        return [[b.cast(b.read(word), I64)] for word in words]

    def _add_to_limbs(
        self,
        b: Builder,
        place: _Places,
        value: Value,
        announce: Callable[[], None],
        new_node: Callable[[], Value] | None = None,
    ) -> None:
        """The code that `announce` writes runs at least once for each cell that takes a value."""
        first, parts, special = self._split(b, value)
        limbs = [b.op("add", first, number) for number in range(len(parts))]
        words = self._words_from(b, place, first, len(parts), new_node)
        olds = [b.fetch("add", self._planes, word, part) for word, part in zip(words, parts, strict=True)]
        wraps = [_wraps(b, old, part) for old, part in zip(olds, parts, strict=True)]
        starts = b.op("eq", olds[-1], 0)
        is_odd = b.op(
            "or", b.op("eq", b.op("add", olds[-1], parts[-1]), 0), b.op("not", b.op("isfinite", value))
        )
        for wrapped in wraps:
            is_odd = b.op("or", is_odd, wrapped)
        if self._type is F64:
            starts = b.op("or", starts, b.op("and", b.op("eq", olds[0], 0), b.op("ne", parts[0], 0)))

        def carry(limb: Value, amount: Value, marks: SsaVariable) -> None:
            target = b.variable(limb)
            with b.loop(target, marks) as absorbed:
                b.write(target, b.op("add", b.read(target), 2))
                b.write(marks, b.op("or", b.read(marks), self._mark(b, b.read(target))))
                (word,) = self._words_from(b, place, b.read(target), 1, new_node)
                with b.unless(_wraps(b, b.fetch("add", self._planes, word, amount), amount)):
                    b.jump(absorbed)

        with b.when(b.op("or", starts, is_odd)):
            with b.when(b.op("or", is_odd, b.op("ne", first, self._home[0]))):
                marks = b.variable(b.op("or", special, self._mark(b, limbs[-1])))
                for limb, part, wrapped in zip(limbs, parts, wraps, strict=True):
                    with b.unless(b.op("not", wrapped), expected=True):
                        carry(limb, b.op("or", b.op("shr", part, 63), 1), marks)
                b.atomic("or", self._planes, place(self._window.marks), b.read(marks))
            announce()

    def settling(self) -> Stage:
        """A stage, with a lane for each cell of each listed page, that rounds the sums and clears them."""
        b, lanes = Builder(), self._lanes
        listed, chunk = (b.op(op, b.query("global_id"), PAGE // lanes) for op in ("floordiv", "mod"))
        page, offset = b.load(self._pages, [listed]), b.op("mul", chunk, lanes)
        with b.when(b.op("eq", offset, 0)):
            b.store(self._flags, [page], 0)
        if lanes > 1:
            offset = b.op("add", offset, within(b, b.query("lane"), 0, lanes - 1))
        self._settle(b, b.op("add", b.op("mul", page, PAGE), offset))
        return Stage(b.finish(), is_helper=True, lanes=lanes)

    def _settle(self, b: Builder, cell: Value) -> None:
        marks = self._take(b, cell, self._window.marks).bits
        home = [self._take(b, cell, limb) for limb in self._home]
        with b.when(b.op("eq", reduce(partial(b.op, "or"), [taken.bits for taken in home], marks), 0)):
            b.leave()
        index = unflatten(b, cell, list(extents(b, self._buffer)))
        own_limb, own_parts, own_special = self._split(b, b.load(self._buffer, index))
        marks = b.op("or", marks, own_special)
        away = marks if self._type is F64 else b.op("and", marks, ~(1 << self._home[0]))
        with b.when(b.op("and", b.op("eq", away, 0), b.op("eq", own_limb, self._home[0]))):
            self._settle_at_home(b, index, home, own_parts)
        marks = b.op("or", marks, 1 << (self._home[-1] >> self._coarseness))
        known: list[tuple[Value, Value, Value]] = [
            (Const.of(I64, limb), taken.low, taken.high) for limb, taken in zip(self._home, home, strict=True)
        ]
        own_limb = b.cast(own_limb, I64)
        known += [(b.op("add", own_limb, at), part, Const.of(I64, 0)) for at, part in enumerate(own_parts)]
        total = self._total(b, cell, b.op("and", marks, LIMB_MARKS), known)
        if self._window.has_outliers:
            self._clear_nodes(b, cell)
        special = b.op("and", marks, _PLUS_INFINITY | _MINUS_INFINITY)
        for mark, result in (
            (_PLUS_INFINITY, inf),
            (_MINUS_INFINITY, -inf),
            (_PLUS_INFINITY | _MINUS_INFINITY, nan),
        ):
            total = b.op("select", b.op("eq", special, mark), result, total)
        b.store(self._buffer, index, total)

    def _settle_at_home(self, b: Builder, index: list[Value], home: list[Taken], own: list[Value]) -> None:
        """End the thread here unless the sum, all of which is in the home limbs, is about to outgrow them."""
        lows = [b.op("add", taken.low, part) for taken, part in zip(home, own, strict=True)]
        weight = 2.0 ** (32 * self._home[0] - BIAS - self._one - self._type.fraction_bits)
        with b.when(b.op("lt", b.op("abs", home[-1].high), 1 << 29)):
            top = b.op("add", b.op("shl", home[-1].high, 32), lows[-1])
            if self._type is F32:
                total = b.cast(top, F32)
            else:  # the sum of two exact doubles, whose addition is the only rounding
                top = b.op("add", top, b.op("add", home[0].high, b.op("shr", lows[0], 32)))
                bottom = b.op(
                    "or", b.op("shl", b.op("and", top, 0xFFFF), 32), b.op("and", lows[0], 0xFFFFFFFF)
                )
                total = b.op(
                    "add", b.op("mul", b.cast(b.op("shr", top, 16), F64), 2.0**48), b.cast(bottom, F64)
                )
            b.store(self._buffer, index, b.op("mul", total, weight))
            b.leave()

    def _take(self, b: Builder, cell: Value, limb: Operand) -> Taken:
        """Empty a cell's word in every copy. Unless `limb` is a constant, its nodes' words count too."""
        low, high, bits = sums = [b.variable(Const.of(I64, 0)) for _ in range(3)]

        def include(word: Value) -> None:
            b.write(low, b.op("add", b.read(low), b.op("and", word, 0xFFFFFFFF)))
            b.write(high, b.op("add", b.read(high), b.op("shr", word, 32)))
            b.write(bits, b.op("or", b.read(bits), word))

        with b.count(0, self._copies(b), 1, *sums) as copy:
            place = self._places(b, copy, cell)
            with b.when(self._is_in_window(b, limb) if isinstance(limb, Value) else Const.of(BOOL, True)):
                word = b.load(self._planes, place(limb))
                is_used = b.op("ne", word, 0)
                if self._lanes > 1 and isinstance(limb, int):  # a masked store is slow
                    is_used = b.op("ne", b.collective(Scope.SUBGROUP, "ballot", is_used), 0)
                with b.when(is_used):  # or untouched memory would become resident
                    b.store(self._planes, place(limb), 0)
                include(word)
            if self._window.has_outliers and isinstance(limb, Value):
                (head,) = place(self._window.links)
                with outliers.each_node(b, self._planes, head, *sums) as (node, first):
                    offset = b.op("sub", limb, first)
                    with b.when(b.op("lt", b.cast(offset, U64), ledger_layout.limbs_per_add(self._type))):
                        include(b.load(self._planes, [b.op("add", b.op("add", node, 1), offset)]))
        return Taken(*map(b.read, sums))

    def _clear_nodes(self, b: Builder, cell: Value) -> None:
        with b.count(0, self._copies(b), 1) as copy:
            (head,) = self._places(b, copy, cell)(self._window.links)
            with outliers.each_node(b, self._planes, head) as (node, _):
                b.store(self._planes, [head], 0)
                for offset in range(self._window.node_words):
                    b.store(self._planes, [b.op("add", node, offset)], 0)

    def _total(self, b: Builder, cell: Value, marks: Value, known: list[tuple[Value, Value, Value]]) -> Value:
        """Carry upwards through the limbs, making digits in -2^31..2^31-1, and round the leading ones.

        `known` has the limb and the halves of each word that is not in the ledger.
        """
        coarseness, zero = self._coarseness, Const.of(I64, 0)
        lowest = b.op("max", self._lowest_marked(b, marks), 0)
        past = b.op("shl", b.op("sub", 64, b.op("clz", marks)), coarseness)
        # A digit and the two below it, the first nonzero digit below those, and the digit's limb.
        window = [b.variable(zero) for _ in range(4)]
        leading = [b.variable(zero) for _ in range(5)]
        carry = b.variable(zero)
        limbs = [limb for limb, _, _ in known]
        start, last = reduce(partial(b.op, "min"), limbs, lowest), reduce(partial(b.op, "max"), limbs)
        stop = b.op("add", b.op("max", past, b.op("add", last, 1)), 2)
        occupied = reduce(partial(b.op, "or"), [self._mark(b, limb) for limb in limbs], marks)
        position = b.variable(start)
        with b.loop(position, carry, *window, *leading) as done:
            limb = b.read(position)
            with b.unless(b.op("lt", limb, stop)):
                b.forget(position)
                b.jump(done)
            low, high = b.variable(zero), b.variable(zero)
            with b.when(b.op("and", b.op("le", lowest, limb), b.op("lt", limb, past))):
                taken = self._take(b, cell, limb)
                b.write(low, taken.low)
                b.write(high, taken.high)
            for at, *halves in known:
                for variable, half in zip((low, high), halves, strict=True):
                    b.write(
                        variable, b.op("add", b.read(variable), b.op("select", b.op("eq", at, limb), half, 0))
                    )
            pending = b.op("add", b.read(carry), b.read(low))
            digit = b.cast(b.cast(pending, I32), I64)
            b.write(carry, b.op("add", b.op("shr", b.op("sub", pending, digit), 32), b.read(high)))
            first, second, third, rest = map(b.read, window)
            shifted = [digit, first, second, b.op("select", b.op("eq", third, 0), rest, third)]
            for variable, value in zip(window, shifted, strict=True):
                b.write(variable, value)
            for variable, value in zip(leading, [*shifted, limb], strict=True):
                b.write(variable, b.op("select", b.op("eq", digit, 0), b.read(variable), value))
            b.write(position, following := b.op("add", limb, 1))
            # After three zero digits with no carry, more empty limbs would change nothing.
            with b.unless(b.op("ne", reduce(partial(b.op, "or"), shifted[:3], b.read(carry)), 0)):
                ahead = b.op("and", occupied, b.op("neg", self._mark(b, following)))
                b.write(position, b.op("max", following, self._lowest_marked(b, ahead)))
        return self._rounded(b, *map(b.read, leading))

    def _rounded(
        self, b: Builder, first: Value, second: Value, third: Value, rest: Value, limb: Value
    ) -> Value:
        sticky = b.op("max", b.op("min", rest, 1), -1)
        digits = zip((first, second, third, sticky), (2.0**64, 2.0**32, 1.0, 0.25), strict=True)
        top, middle, bottom, nudge = (
            b.op("mul", b.cast(b.cast(d, I32), F64), weight) for d, weight in digits
        )
        head, error = _fast_two_sum(b, top, middle)
        tail = b.op("add", error, b.op("add", bottom, nudge))  # which is exact
        total, lost = _fast_two_sum(b, head, tail)
        if self._type is F32:  # round to odd, so that the cast below is the only rounding
            bits = b.bitcast(total, I64)
            overshot = b.cast(b.op("lt", b.op("mul", lost, total), 0.0), I64)
            total = b.bitcast(
                b.op("or", b.op("sub", bits, overshot), b.cast(b.op("ne", lost, 0.0), I64)), F64
            )
        power = b.op("sub", b.op("mul", limb, 32), 64 + BIAS + self._one + self._type.fraction_bits)
        half = b.op("shr", power, 1)
        for step in (half, b.op("sub", power, half)):  # exact: a subnormal sum has no bits to lose
            total = b.op("mul", total, b.bitcast(b.op("shl", b.op("add", step, 1023), 52), F64))
        return b.cast(total, self._type)


def ledgers_of(program: Program, facts: Facts) -> dict[Buffer, Ledger]:
    return {
        buffer: Ledger(
            buffer,
            WORK + 1 + WORDS_PER_LEDGER * number,
            small=facts.small_sums,
            exclusive=facts.own_sums,
            lanes=facts.settling_lanes,
            window=facts.windows[number],
        )
        for number, buffer in enumerate(summed_buffers(program.body))
    }


def lower_exact_sums(stage: Stage, ledgers: dict[Buffer, Ledger]) -> None:
    class Lowering(Rewriter):
        def statement(self, statement: Statement) -> None:
            if is_float_add(statement):
                assert stage.ledger_counts
                b, ledger = self.b, ledgers[statement.buffer]
                counts = stage.ledger_counts(b, ledger.count_number(b))
                ledger.add(b, self.values(statement.index), self.value(statement.args[0]), counts)
            else:
                self.copy(statement)

    stage.thread, stage.after = Lowering().rewrite(stage.thread), Lowering().rewrite(stage.after)


def _wraps(b: Builder, old: Value, addend: Value) -> Value:
    new = b.op("add", old, addend)
    return b.op("lt", b.op("and", b.op("xor", old, new), b.op("xor", addend, new)), 0)


def _fast_two_sum(b: Builder, larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = b.op("add", larger, smaller)
    return total, b.op("sub", smaller, b.op("sub", total, larger))
