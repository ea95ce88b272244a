"""Random expressions of a given type that are at least as uniform as asked."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fuzz.tree import Node

THREAD, SUBGROUP, GROUP, GRID = range(4)

SIGNED, UNSIGNED = ("i8", "i16", "i32", "i64"), ("u8", "u16", "u32", "u64")
INTEGERS, FLOATS, HALVES = SIGNED + UNSIGNED, ("f32", "f64"), ("f16", "bf16")
TYPES = (*INTEGERS, *FLOATS, *HALVES, "bool")

_LANDMARKS = (0, 2**7, 2**8, 2**15, 2**16, 2**30, 2**30, 2**31, 2**31, 2**32, 2**62, 2**63, 2**64)
_FLOAT_LITERALS = "0.0 -0.0 1.0 -1.0 0.5 2.0 0.1 -3.75 1e-40 1e30 16777217.0 math.inf -math.inf math.nan"
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

_ARITHMETIC = ("({0} + {1})", "({0} - {1})", "({0} * {1})", "min({0}, {1})", "max({0}, {1})", "(-{0})")
_DIVISIONS = ("({0} // {1})", "({0} % {1})", "np.fmod({0}, {1})")
_ON_INTEGERS = (
    *_ARITHMETIC * 2,
    *_DIVISIONS,
    *(f"({{0}} {op} {{1}})" for op in ("&", "|", "^", "<<", ">>")),
    *(f"sb.{op}({{0}})" for op in ("popcount", "clz", "ctz", "reverse_bits")),
    *(f"sb.{op}({{0}}, {{1}})" for op in ("rotl", "rotr", "mulhi", "add_sat", "sub_sat", "cdiv")),
    *("(~{0})", "abs({0})", "({0} ** 3)", "({0} << ({1} & 7))", "({0} >> ({1} & 31))"),
)
_MOVING_BITS = ("(-{0})", "abs({0})", "np.copysign({0}, {1})")
_ON_FLOATS = (
    *_ARITHMETIC * 4,
    *_MOVING_BITS * 3,
    *_DIVISIONS,
    *(f"np.{op}({{0}})" for op in ("sqrt", "floor", "ceil", "trunc", "rint")),
    *("({0} / {1})", "({0} * {1} + {2})", "sb.fma({0}, {1}, {2})") * 2,
    *("np.fmin({0}, {1})", "np.fmax({0}, {1})", "({0} ** 2)", "({0} ** -3)"),
)
_ON_INDICES = (
    *("({0} + {1})", "({0} - {1})", "({0} * {1})", "min({0}, {1})", "max({0}, {1})", "abs({0})", "(-{0})"),
    *("({0} % {1})", "({0} // {1})", "({0} ^ {1})", "({0} | {1})", "({1} - 1 - {0})", "(({0} + 1) % {1})"),
    *(f"sb.i64(sb.{type_}({{0}}))" for type_ in ("i32", "u32", "i32", "u32", "u8", "i16", "u64")),
    *(f"sb.i64(sb.{type_}({{0}}) {op} sb.{type_}({{1}}))" for type_ in ("i32", "u32") for op in "+-*%"),
)


def bits_of(type_):
    return 8 if type_ == "bool" else int(type_.lstrip("iufb"))


def spelt(type_):
    return "bool" if type_ == "bool" else f"sb.{type_}"


class Name(NamedTuple):
    text: str
    type: str
    scope: int
    assignable: bool = False


class Memory(NamedTuple):
    """An array as the code at some point may use it. An axis is fixed text, or None for any index."""

    name: str
    type: str
    axes: tuple
    scope: int = THREAD  # of a load at a uniform index
    stores: bool = False
    atomics: tuple = ()  # ops that commute with each other, or any ops on a thread's own cell


@dataclass(frozen=True)
class Context:
    names: tuple
    memories: tuple
    control: int = GRID  # the scope whose threads all get here
    exits: tuple = ()  # each jump, with the control that it needs
    depth: int = 0

    def knowing(self, *names):
        return replace(self, names=self.names + names)


class Expressions:
    def __init__(self, rng, palette, stray):
        """`stray` is the share of indices that are left free to go out of bounds."""
        self.rng, self.palette, self.stray = rng, palette, stray

    def chance(self, probability):
        return self.rng.random() < probability

    def type(self):
        return self.rng.choice(self.palette if self.chance(0.9) else TYPES)

    def number(self, type_):
        rng = self.rng
        if type_ not in INTEGERS:
            return rng.choice(("True", "False") if type_ == "bool" else _FLOAT_LITERALS.split())
        number = rng.randint(-3, 9)
        if self.chance(0.3):
            number = rng.choice(_LANDMARKS) * rng.choice((1, 1, -1)) + rng.choice((-70, -2, -1, -1, 0, 0, 1))
        elif self.chance(0.3):
            number = rng.choice((16, 31, 32, 33, 63, 64, 100))
        lowest = -(2 ** (bits_of(type_) - 1)) if type_ in SIGNED else 0
        return str((number - lowest) % 2 ** bits_of(type_) + lowest)

    def literal(self, type_):
        return Node(type_, f"{spelt(type_)}({self.number(type_)})")

    def value(self, context, type_, scope=THREAD, depth=2):
        rng = self.rng
        if depth <= 0 or self.chance(0.3):
            return self._leaf(context, type_, scope, depth)

        def operands(*types):
            return tuple(self.value(context, other, scope, depth - 1) for other in types)

        draw = rng.random()
        if draw < 0.1:
            text = rng.choice(("({1} if {0} else {2})", "np.where({0}, {1}, {2})"))
            return Node(type_, text, operands("bool", type_, type_))
        if type_ == "bool":
            return self.condition(context, scope, depth)
        if draw < 0.22:
            return Node(type_, f"sb.{type_}({{0}})", operands(self.type()))
        if draw < 0.27:
            alike = [other for other in TYPES[:-1] if bits_of(other) == bits_of(type_)]
            return Node(type_, f"sb.bitcast({{0}}, sb.{type_})", operands(rng.choice(alike)))
        if draw < 0.32:
            mixed = [other if other != "u64" else "u32" for other in (self.type(), self.type())]
            return Node(type_, f"sb.{type_}({{0}} {rng.choice('+-*/')} {{1}})", operands(*mixed))
        if draw < (0.6 if type_ == "i64" else 0.37):
            index = self.index(context, scope, depth)
            return index if type_ == "i64" else Node(type_, f"sb.{type_}({{0}})", (index,))
        text = rng.choice(
            _ON_INTEGERS if type_ in INTEGERS else _ON_FLOATS if type_ in FLOATS else _MOVING_BITS
        )
        if "{1}" in text and type_ not in HALVES and "{2}" not in text and self.chance(0.25):
            text = text.replace("{1}", self.number(type_) if "&" not in text else "5")
        return Node(type_, text, operands(*[type_] * (3 if "{2}" in text else 2 if "{1}" in text else 1)))

    def _leaf(self, context, type_, scope, depth):
        rng = self.rng
        names = [name for name in context.names if name.type == type_ and name.scope >= scope]
        if names and self.chance(0.65):
            variables = [name for name in names if name.assignable]
            return Node(type_, rng.choice(variables if variables and self.chance(0.7) else names).text)
        memories = [m for m in context.memories if m.scope >= scope and (m.stores or not m.atomics)]
        if memories and depth >= 0 and self.chance(0.65):
            memory = rng.choice([m for m in memories if m.type == type_ or self.chance(0.3)] or memories)
            index, children = self.element(context, memory, scope, depth)
            load = Node(memory.type, f"{memory.name}[{index}]", children)
            return load if memory.type == type_ else Node(type_, f"{spelt(type_)}({{0}})", (load,))
        return self.literal(type_)

    def element(self, context, memory, scope=THREAD, depth=0):
        """The template of an index into `memory`, and its children."""
        rng, parts, children = self.rng, [], []
        for axis, fixed in enumerate(memory.axes):
            slot, extent = f"{{{len(children)}}}", f"{memory.name}.shape[{axis}]"
            if fixed and "{}" not in fixed:
                parts.append(fixed)
                continue
            if fixed:
                parts.append(fixed.replace("{}", slot))
            elif self.chance(self.stray):
                parts.append(slot)
            else:
                forms = (f"{slot} % {extent}", f"min(max({slot}, 0), {extent} - 1)")
                parts.append(rng.choice((*forms, f"max(min({slot}, {extent} - 1), 0)")))
            own = [name for name in context.names if name.text == "kji"[memory.axes[axis + 1 :].count(None)]]
            if own and scope == THREAD and self.chance(0.6):
                children.append(Node("i64", f"({own[0].text} + {rng.choice((0, 0, 1, -1, 2, -3))})"))
            else:
                children.append(self.index(context, scope, rng.choice((0, 0, 1, 1, 2)), loads=depth >= 0))
        return ", ".join(parts), tuple(children)

    def index(self, context, scope, depth, loads=True):
        """An i64 of the kind that range analysis and the search for runs reason about."""
        rng = self.rng
        if depth <= 0:
            if loads and self.chance(0.08):
                return Node("i64", "sb.i64({0})", (self.value(context, self.type(), scope, -1),))
            names = [name for name in context.names if name.type == "i64" and name.scope >= scope]
            least = [name for name in names if name.scope == min(other.scope for other in names)]
            return Node("i64", rng.choice(least if self.chance(0.7) else names).text)
        first, draw = self.index(context, scope, depth - 1, loads), rng.random()
        if draw < 0.25:
            return Node("i64", f"({{0}} {rng.choice('+++--*')} {self.number('i64')})", (first,))
        if draw < 0.5:
            op, numbers = rng.choice(
                (
                    *((op, (2, 3, 7, 32, 33, 48, 64, 100, -5, -64, 2**31)) for op in ("%", "//")),
                    *((op, (1, 2, 5, 6, 24, 31, 32, 57, 63)) for op in (">>", "<<")),
                    ("&", (1, 31, 63, 127, -32, 2**32 - 1)),
                    ("*", (2, 3, 4, 5, -1, -2, 2**24, 2**57)),
                )
            )
            return Node("i64", f"({{0}} {op} {rng.choice(numbers)})", (first,))
        second = self._bound(context, scope, depth - 1, loads)
        if draw < 0.6:
            test = self._index_test(context, scope, depth - 1, loads)
            return Node(
                "i64", rng.choice(("({0} if {2} else {1})", "np.where({2}, {1}, {0})")), (first, second, test)
            )
        text = rng.choice(_ON_INDICES)
        return Node("i64", text, (first, second) if "{1}" in text else (first,))

    def _bound(self, context, scope, depth, loads):
        if self.chance(0.35):
            return self.literal("i64")
        return self.index(context, GRID if self.chance(0.6) else scope, self.rng.randint(0, depth), loads)

    def _index_test(self, context, scope, depth, loads=True):
        rng = self.rng
        sides = [self.index(context, scope, depth, loads), self._bound(context, scope, depth, loads)]
        rng.shuffle(sides)
        cast = rng.choice(("", "", "", "", "", "sb.i32", "sb.u32", "sb.u64"))
        left, right = (f"{cast}({slot})" if cast else slot for slot in ("{0}", "{1}"))
        return Node("bool", f"({left} {rng.choice(_COMPARISONS)} {right})", tuple(sides))

    def condition(self, context, scope, depth=2):
        rng, draw = self.rng, self.rng.random()
        if draw < 0.2 and depth > 0:
            text = rng.choice(("({0} and {1})", "({0} or {1})", "({0} and not {1})", "({0} != {1})"))
            return Node("bool", text, tuple(self.condition(context, scope, depth - 1) for _ in range(2)))
        if draw < 0.45:
            return self._index_test(context, scope, rng.randint(0, max(depth, 0)))
        if draw < 0.6:
            text = rng.choice(("({0} % 3 == 1)", "({0} & 1 == 0)", "(0 < {0} < 37)", "({0} % 64 < 40)"))
            return Node("bool", text, (self.index(context, scope, depth - 1),))
        type_ = self.type()
        left, right = (self.value(context, type_, scope, depth - 1) for _ in range(2))
        if draw < 0.66:
            tests = ("np.isnan", "np.isinf", "np.isfinite") if type_ in FLOATS + HALVES else ("bool",)
            return Node("bool", f"{rng.choice(tests)}({{0}})", (left,))
        return Node("bool", f"({{0}} {rng.choice(_COMPARISONS)} {{1}})", (left, right))
