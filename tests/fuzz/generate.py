"""A seed's launch: its sizes, its arguments and a kernel that is well typed and free of races."""

import math
import random

from fuzz.expressions import (
    FLOATS,
    GRID,
    GROUP,
    SUBGROUP,
    THREAD,
    TYPES,
    Context,
    Expressions,
    Memory,
    Name,
    spelt,
)
from fuzz.statements import ANY_ATOMIC, ATOMIC_TYPES, COMMUTING, FIELD_AXES, Statements, Tile
from fuzz.tree import Case, block, statement

_GROUP_SIZES = {
    1: [(size,) for size in (1, 2, 3, 7, 8, 16, 24, 31, 32, 32, 33, 48, 64, 64, 96, 100, 128, 256, 1024)],
    2: [(1, 1), (2, 2), (3, 5), (4, 8), (2, 16), (8, 32), (5, 1), (1, 40), (16, 16), (3, 32)],
    3: [(1, 1, 1), (2, 3, 4), (2, 2, 8), (1, 8, 32), (3, 1, 16), (4, 4, 4), (2, 5, 1)],
}
_WIDE = [(2**20,), (2**20 + 1029,), (1025, 1024), (513, 2051), (3, 342, 1028), (25601, 41), (203, 5167)]
_STRAIGHT = {
    "assign": 6,
    "store": 4,
    "record": 4,
    "choice": 1,
    "branch": 3,
    "jump": 1,
    "check": 0.05,
    "call": 0.5,
}
_FREE = {**_STRAIGHT, "loop": 3, "jump": 3, "atomic": 1.5, "local": 0.7, "swap": 1}
_GROUPED = {**_FREE, "barrier": 2, "collective": 4, "exchange": 4}
_SYNCED = {"grid_sync": 2, "grid_collective": 5, "grid_exchange": 5}
_STAGED_SHARE = 0.06
_WALKING_SHARE = 0.2


def generate(seed, wide=False, staged=False):
    """A `wide` launch has the million threads, and no loops or groups, that a GPU runs four to a thread.

    A `staged` one has grid syncs, float sums or both. Some seeds give one anyway.
    """
    return _Launch(random.Random(seed), wide, staged).case()


class _Launch:
    def __init__(self, rng, wide, staged):
        self.rng, self.wide = rng, wide
        staged = rng.random() < _STAGED_SHARE or staged
        self.syncs, self.sums = rng.choice(((1, 0), (1, 0), (0, 1), (1, 1))) if staged else (0, 0)
        self.rank = rng.choice((1, 1, 1, 2, 2, 3))
        self.grouped = not wide and rng.random() < 0.5
        self.shares = self.grouped and rng.random() < 0.5
        self.threads = rng.choice(_WIDE) if wide else None
        self.rank = len(self.threads) if wide else self.rank
        self.group_size = rng.choice(_GROUP_SIZES[self.rank])
        self.threads = self.threads or self._threads()
        self.bounds = rng.choice(("raise", "raise", "raise", "zero", "zero", "unchecked"))
        stray = {"raise": rng.choice((0, 0, 0.1, 0.5)), "zero": 0.6, "unchecked": 0}[self.bounds]
        palette = [
            *rng.sample(TYPES, 2),
            rng.choice(("i32", "u32", "i64")),
            rng.choice(("f32", "f64", "i64")),
        ]
        self.draw = Expressions(rng, palette, stray)
        self.ids = "ijk"[3 - self.rank :]
        self.arguments, self.prelude = {}, {}

    def _threads(self):
        rng = self.rng
        row = rng.choice((rng.randint(1, 40), rng.randint(60, 300), rng.randint(60, 300), 64, 256))
        threads = [*(rng.randint(1, 6) for _ in range(self.rank - 1)), row]
        if rng.random() < 0.03:  # enough for several workers
            threads[rng.randrange(self.rank)] *= 40_000 // math.prod(threads)
        elif rng.random() < 0.15:
            rng.shuffle(threads)
        if self.shares or rng.random() < 0.15:
            threads = [-(-count // size) * size for count, size in zip(threads, self.group_size, strict=True)]
        return tuple(threads)

    def _array(self, name, type_, shape):
        rng, layout = self.rng, ""
        if rng.random() < 0.4:
            steps = (1, 1, -1) if self.wide else (1, 1, -1, 2, -2, 3, 5)
            layout = f', "{rng.choice("CCF")}", {rng.choice(steps)}, {rng.choice((0, 0, 1, 4))}'
        self.arguments[name] = f"array({rng.randrange(10**6)}, {spelt(type_)}, ({', '.join(shape)},){layout})"

    def _ids(self):
        names = []

        def define(name, value, scope):
            self.prelude[name] = value
            names.append(Name(name, "i64", scope))

        for axis, name in enumerate(self.ids):
            define(name, f"sb.global_id({axis})", THREAD)
            define(f"n{name}", f"sb.num_threads({axis})", GRID)
        names.append(Name("k", "i64", THREAD))
        if self.grouped:
            thread, group = "sb.local_id(0)", "sb.group_id(0)"
            for axis in range(1, self.rank):
                thread = f"({thread} * sb.group_size({axis}) + sb.local_id({axis}))"
                group = f"({group} * sb.num_groups({axis}) + sb.group_id({axis}))"
            define("t", thread, THREAD)
            define("g", group, GROUP)
            define("lane", "sb.lane_id()", THREAD)
            define("column", "sb.local_id(-1)", THREAD)
            define("groups", "sb.num_groups(-1)", GRID)
        return names

    def _scalars(self):
        for name, type_ in (("a", "i64"), ("b", "i64"), ("c", self.draw.type())):
            number = self.rng.randint(1, 130) if name == "a" else self.draw.number(type_)
            self.arguments[name] = str(number) if type_ == "i64" else f"{spelt(type_)}({number})"
            yield Name(name, type_, GRID)

    def _input(self, name):
        rng, type_ = self.rng, self.draw.type()
        shape = [f"THREADS[{axis}] + {rng.choice((0, 0, 0, 2))}" for axis in range(self.rank)]
        axes = [None] * self.rank
        if rng.random() < 0.25:
            shape, axes = [str(rng.choice((1, 5, 64, 333)))], [None]
        elif rng.random() < 0.25:
            fields = rng.choice((2, 3, 4))
            shape, axes = [*shape, str(fields)], [*axes, rng.choice((f"{{}} % {fields}", "0", "1", "-1"))]
        self._array(name, type_, [extent.removesuffix(" + 0") for extent in shape])
        return Memory(name, type_, tuple(axes), GRID)

    def _output(self, name, type_):
        """An array in which no two threads have the same cell."""
        rng, pairs = self.rng, []
        for axis, id_ in enumerate(self.ids):
            count = f"THREADS[{axis}]"
            forms = [
                (count, f"n{id_} - 1 - {id_}"),
                (count, f"({id_} + a) % n{id_}"),
                (f"{count} + 1", f"{id_} + 1"),
            ]
            forms += [(f"2 * {count}", f"2 * {id_}")] * (id_ == "k")
            forms += [(count, f"{id_} - 1"), (count, f"{id_} + 3")] * bool(self.draw.stray)
            pairs.append(rng.choice(forms) if rng.random() < 0.2 else (count, id_))
        if rng.random() < 0.1:
            pairs.reverse()
        if rng.random() < 0.25:
            pairs.insert(rng.choice((0, self.rank, self.rank)), ("3", rng.choice(FIELD_AXES)))
        shape, axes = zip(*pairs, strict=True)
        self._array(name, type_, shape)
        return Memory(name, type_, axes, stores=True, atomics=ANY_ATOMIC * (type_ in ATOMIC_TYPES))

    def _totals(self):
        rng, type_ = self.rng, self.rng.choice((*ATOMIC_TYPES, "f32", "f64"))
        self._array("totals", type_, [str(rng.choice((1, 4, 50)))])
        ops = rng.choice(COMMUTING if type_ in ATOMIC_TYPES else (("min",), ("max",)))
        return Memory("totals", type_, (None,), atomics=ops)

    def _sums(self):
        rng, type_ = self.rng, self.rng.choice(FLOATS)
        shape = rng.choice(((1,), (4,), (50,), (3, 5), (5000,)))
        self._array("sums", type_, list(map(str, shape)))
        return Memory("sums", type_, (rng.choice((None, None, "0", "-1")),) * len(shape), atomics=("add",))

    def _board(self):
        type_ = self.rng.choice(FLOATS) if self.sums else self.draw.type()
        self._array("board", type_, [f"THREADS[{axis}]" for axis in range(self.rank)])
        atomics = ANY_ATOMIC * (type_ in ATOMIC_TYPES)
        own = Memory("board", type_, tuple(self.ids), stores=True, atomics=atomics)
        return Tile(own, Memory("board", type_, (None,) * self.rank, GRID), None)

    def _tile(self, name):
        rng, type_, size = self.rng, self.draw.type(), math.prod(self.group_size)
        cell = rng.choice(("t", "t", "t", f"{size - 1} - t", "t + 1", "2 * t"))
        length = {"t + 1": size + 2, "2 * t": 2 * size}.get(cell, size)
        if self.shares:
            prefix = rng.choice(((), (), ("1",)))
            self.prelude[name] = f"sb.shared({(2, length) if prefix else length}, {spelt(type_)})"
        else:
            prefix = ("g",)
            self._array(name, type_, ["math.prod(sb.cdiv(THREADS, GROUP))", str(length)])
        own = Memory(name, type_, (*prefix, cell), stores=True, atomics=ANY_ATOMIC * (type_ in ATOMIC_TYPES))
        neighbour = f"min(t - lane + {{}} % 32, {size - 1})"
        subgroup = Memory(name, type_, (*prefix, neighbour)) if cell == "t" else None
        return Tile(own, Memory(name, type_, (*prefix, None), GROUP), subgroup)

    def case(self):
        rng, draw = self.rng, self.draw
        names = (*self._ids(), *self._scalars())
        inputs = [self._input(name) for name in ("x", "y")]
        outputs = [self._output("out", draw.type())]
        if rng.random() < 0.15:
            self.arguments["alias"] = "out"
            outputs.append(outputs[0]._replace(name="alias"))
        tiles = [self._tile(f"tile{number}") for number in range(rng.randint(1, 2) * self.grouped)]
        tiles += [self._board()] if self.syncs else []
        context = Context(names, tuple(inputs))

        scopes = (THREAD, THREAD, SUBGROUP, GROUP, GRID) if self.grouped else (THREAD, THREAD, GRID)
        start, end = [], []
        for number in range(rng.choice((1, 1, 2, 2, 3))):
            name = Name(f"v{number}", draw.type(), rng.choice(scopes) if number else THREAD, assignable=True)
            start.append(statement(f"{name.text} = {{0}}", draw.value(context, name.type, name.scope, 1)))
            context = context.knowing(name)
            result = self._output(f"r{number}", name.type)
            index, children = draw.element(context, result)
            end.append(statement(f"{result.name}[{index}] = {name.text}", *children))

        memories = (*inputs, *inputs, *outputs, self._totals(), *(tile.own for tile in tiles))
        memories += (self._sums(),) if self.sums else ()
        context = Context(context.names, memories, exits=(("return", THREAD),))
        weights = _STRAIGHT if self.wide else _GROUPED if self.grouped else _FREE
        # Leaving out some kinds of statement in each kernel makes the others meet more often.
        weights = {
            kind: weight for kind, weight in weights.items() if kind == "assign" or rng.random() < 0.75
        }
        size = rng.choice((1, 2, 2, 3, 3, 4, 5, 7)) if self.wide or rng.random() < 0.96 else 20
        weights |= (_SYNCED if self.syncs else {}) | ({"float_sum": 4} if self.sums else {})
        size += 2 * (self.syncs + self.sums)
        maker = Statements(rng, draw.palette, draw.stray, weights, tiles, size)
        while maker.left > 0:
            start.append(maker.statement(context))
        target = rng.choice(("host", "host", "host", "x86-64", "x86-64-v3"))
        cpu = target, rng.choice((60, 60, 150, 300, 600)) if rng.random() < 0.3 else 0
        body = block([*start, *end])
        walks = not (self.grouped or self.syncs or self.wide) and rng.random() < _WALKING_SHARE
        walk = ("stride" if self.rank == 1 else "row") if walks else ""
        return Case(self.threads, self.group_size, self.bounds, cpu, body, self.arguments, self.prelude, walk)
