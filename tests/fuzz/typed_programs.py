"""Random helpers whose variables change type, and which mean the same in a kernel as in plain Python.

The generator knows the set of types that each variable may have in Python. Where there are several, the
kernel has their join, so the variable is read only in ways that do not depend on which it is. Arithmetic
keeps to the pairs of types for which the manual's table agrees with NumPy.
"""

import itertools
import random
from dataclasses import dataclass, field

import numpy as np

import samebits as sb

SIGNED, UNSIGNED = {"i8", "i16", "i32", "i64"}, {"u8", "u16", "u32", "u64"}
INTEGERS, FLOATS = SIGNED | UNSIGNED, {"f32", "f64"}
WIDE = {"i32", "u32", "i64", "u64"}
TYPES = sorted(INTEGERS | FLOATS)

# Python's own numbers, by what can be assumed of them.
LITERALS = {
    "small": ["0", "0", "1", "7", "100"],  # fits every type
    "count": ["255", "256", "999"],  # in 0..999
    "negative": ["-1", "-200"],
    "dyadic": ["0.0", "0.5", "-2.25"],  # exact in f32
    "inexact": ["0.1", "1e-60", "16777217.0"],
}
WEAK_INTEGERS = {"small", "count", "negative"}

PRELUDE = """\
@sb.func
def note(log, v):
    log[0] += 1
    log[1 + int(log[0]) % (len(log) - 1)] = v
    return v

class Vec(NamedTuple):
    x: object
    y: object

    @sb.func
    def __add__(self, other):
        return Vec(self.x + other.y, self.y + other.x)

    @sb.func
    def __rmul__(self, count):
        return Vec(self.y * count, self.x)

    @sb.func
    def __getitem__(self, at):
        return self.x if at else self.y

    @sb.func
    def __bool__(self):
        return bool(self.x < self.y)
"""

# The manual makes this literal an i64, where NumPy would let it wrap.
WIDENED = "0  # meets a small integer round the loop"


def may_be_refused(types):
    """Whether joining these could lose an integer, in some order."""
    typed = types & (INTEGERS | {"bool"})
    may_widen = bool(typed) and len(types & (typed | WEAK_INTEGERS)) > 1
    if "f32" in types and (types & WIDE or may_widen):
        return True
    if "u64" in types and (types & SIGNED or (types & WEAK_INTEGERS and typed - WIDE)):
        return True
    return "negative" in types and bool(types & {"u32", "u64"})


def is_rounded(types):
    return {"inexact", "f32"} <= types and "f64" not in types


def _merged(states):
    """Each state maps the names that are set to their types; None stands for a path that ends elsewhere."""
    states = [state for state in states if state is not None]
    if not states:
        return None
    names = (name for name in states[0] if all(name in state for state in states))
    return {name: frozenset().union(*(state[name] for state in states)) for name in names}


@dataclass
class _Loop:
    head: dict
    breaks: list = field(default_factory=list)
    ends: list = field(default_factory=list)


class Program:
    """`text` defines the helper `main(log, x)`, where `x` has three numbers of each of TYPES."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.palette = self.rng.sample(TYPES, self.rng.randint(2, 4))
        self.takes_risks = self.rng.random() < 0.2
        self.may_be_refused = False
        self.numbers = itertools.count()
        self.definitions = []
        self.statements_left = self.rng.randint(6, 24)
        _Function(self, "main", {})
        self.text = "\n\n".join([PRELUDE, *self.definitions]) + "\n"

    def allows(self, types):
        if may_be_refused(types):
            self.may_be_refused |= self.takes_risks
            return self.takes_risks
        return True


class _Function:
    NAMES = ("a", "b", "c", "d")
    PAIR = ("p[0]", "p[1]")

    def __init__(self, program, name, parameters):
        self.program, self.rng = program, program.rng
        self.state = dict(parameters)
        self.lines, self.level, self.loops, self.results = [], 1, [], frozenset()
        for variable in self.NAMES[len(parameters) : 3]:
            self.assign(variable)
        self.block(8 if name == "main" else 3)
        if self.state is not None:
            for variable in list(self.state):
                self.observe(variable)
            self.leave()
        header = f"@sb.func\ndef {name}({', '.join(['log', 'x', *parameters])}):"
        program.definitions.append("\n".join([header, *self.lines]))

    def line(self, text):
        self.lines.append("    " * self.level + text)

    def chance(self, probability):
        return self.rng.random() < probability

    # Expressions: each is its text and the set of its types.

    def fresh(self, type_):
        if type_ in LITERALS:
            return self.rng.choice(LITERALS[type_]), frozenset([type_])
        if type_ == "bool":
            return f"({self.fresh('i8')[0]} > 0)", frozenset([type_])
        return f"x[{TYPES.index(type_)}][{self.rng.randrange(3)}]", frozenset([type_])

    def some_type(self):
        return self.rng.choice([*LITERALS, "small", "bool"] if self.chance(0.35) else self.program.palette)

    def is_readable(self, name):
        together = self.PAIR if name in self.PAIR else [name]
        return not is_rounded(self.state[name]) and all(self.program.allows(self.state[n]) for n in together)

    def atom(self):
        name = self.rng.choice(list(self.state)) if self.state and self.chance(0.75) else None
        return (name, self.state[name]) if name and self.is_readable(name) else self.fresh(self.some_type())

    def single(self, depth):
        """An expression and its one type."""
        text, types = self.value(depth)
        return self.settled(text, types) if not is_rounded(types) else self.settled(*self.fresh("f32"))

    def settled(self, text, types):
        if len(types) == 1 and "bool" not in types:
            return text, *types
        wide = "f64" if types & (FLOATS | {"dyadic", "inexact"}) else "u64" if "u64" in types else "i64"
        wide = "f64" if wide == "u64" and types & (SIGNED | {"negative"}) else wide
        return f"sb.{wide}({text})", wide

    def value(self, depth):
        forms = [self.arithmetic] * 4 + [self.choice, self.choice, self.cast, self.call, self.vector]
        return (depth and self.chance(0.7) and self.rng.choice(forms)(depth - 1)) or self.atom()

    def cast(self, depth):
        text, type_ = self.single(depth)
        is_integer = type_ in INTEGERS | WEAK_INTEGERS
        target = self.rng.choice(
            [each for each in self.program.palette if is_integer or each in FLOATS] or ["f64"]
        )
        text = f"sb.i64({text})" if type_ in WEAK_INTEGERS else text
        return f"sb.{target}({text})", frozenset([target])

    def arithmetic(self, depth):
        (left, first), (right, second) = self.single(depth), self.single(depth)
        both, symbol = {first, second}, self.rng.choice("+-*")
        weak = both - INTEGERS - FLOATS
        if both <= WEAK_INTEGERS:
            return f"(({left} {symbol} {right}) % 1000)", frozenset(["count"])
        if both == weak:
            return f"({left} {symbol} {right})", frozenset(["inexact"])
        if weak - WEAK_INTEGERS and both & INTEGERS:
            return f"sb.f64({left} {symbol} {right})", frozenset(["f64"])
        too_large = {"count": {"i8", "u8"}, "negative": {"i8"} | UNSIGNED}
        if any(both & too_large.get(each, set()) for each in weak) or (both & SIGNED and "u64" in both):
            return None
        if "f32" in both and both & WIDE:
            return f"(sb.f32({left}) {symbol} sb.f32({right}))", frozenset(["f32"])
        dtype = np.result_type(*(getattr(sb, each) for each in both - weak))
        if dtype.kind != "f" and self.chance(0.3):
            symbol = self.rng.choice(["//", "%", "^", "&"])
        return f"({left} {symbol} {right})", frozenset([f"{dtype.kind}{dtype.itemsize * 8}"])

    def choice(self, depth):
        (left, first), (right, second) = self.value(depth), self.value(depth)
        types = first | second
        if any(map(is_rounded, (first, second, types))) or not self.program.allows(types):
            return None
        forms = [f"({left} if {self.test(0)} else {right})", f"({left} or {right})", f"({left} and {right})"]
        forms.append(f"({left}, {right})[int({self.fresh('u8')[0]} & 1)]")
        if types <= INTEGERS | WEAK_INTEGERS:
            forms += [f"min({left}, {right})", f"max({left}, {right})"]
        return self.rng.choice(forms), types

    def call(self, depth):
        if self.program.statements_left <= 0 or self.chance(0.5):
            text, type_ = self.single(depth)
            return f"note(log, {text})", frozenset([type_])
        self.program.statements_left -= 2
        arguments = [self.single(depth) for _ in range(self.rng.randrange(3))]
        name = f"helper{next(self.program.numbers)}"
        parameters = {
            each: frozenset([type_]) for each, (_, type_) in zip(self.NAMES, arguments, strict=False)
        }
        results = _Function(self.program, name, parameters).results
        return f"{name}({', '.join(['log', 'x', *(text for text, _ in arguments)])})", results

    def vector(self, depth):
        text, type_ = self.single(depth)
        if type_ not in TYPES:
            return None
        first, second = (f"Vec({each}, {self.fresh(type_)[0]})" for each in (text, self.fresh(type_)[0]))
        whole = self.rng.choice([f"({first} + {second})", f"(2 * {first})", f"({first} or {second})"])
        return whole + self.rng.choice(["[0]", "[1]", ".x"]), frozenset([type_])

    def test(self, depth=1):
        if depth and self.chance(0.25):
            return self.rng.choice(["{} and {}", "{} or {}", "not ({} and {})"]).format(
                self.test(0), self.test(0)
            )
        if self.chance(0.6):
            return f"{self.fresh('u8')[0]} & {1 << self.rng.randrange(8)}"
        (left, first), (right, second) = self.single(0), self.single(0)
        if not {first, second} <= INTEGERS | WEAK_INTEGERS:
            left, right = f"sb.f64({left})", f"sb.f64({right})"
        return f"{left} {self.rng.choice(['<', '>=', '!='])} {right}"

    # Statements

    def block(self, most):
        for _ in range(self.rng.randint(1, most)):
            if self.state is None:
                return
            self.program.statements_left -= 1
            forms = [self.assign] * 4 + [self.observe, self.observe, self.update, self.pair, self.swap]
            if self.program.statements_left > 0 and self.level < 5:
                forms += [self.branch] * 4 + [self.loop] * 3 + [self.total]
            self.rng.choice(forms)()

    def nested(self, header, state, end):
        self.line(header)
        self.level, self.state = self.level + 1, dict(state)
        self.block(3)
        if self.state is not None:
            end()
        self.level -= 1
        return self.state

    def assign(self, name=None):
        name = name or self.rng.choice(self.NAMES)
        text, self.state[name] = self.value(self.rng.randrange(3))
        self.line(f"{name} = {text}")

    def update(self):
        """A total: whichever type it has so far, the operand's absorbs it."""
        name = self.rng.choice(self.NAMES)
        types = self.state.get(name, frozenset(["unset"]))
        for type_ in self.rng.sample(self.program.palette, 2):
            absorbed = {type_, "small", "count"} | ({"dyadic"} if type_ in FLOATS else set())
            if type_ in WIDE | FLOATS and types <= absorbed:
                text, self.state[name] = self.fresh(type_)
                return self.line(f"{name} {self.rng.choice('+-*')}= {text}")
        return self.assign(name)

    def pair(self):
        (left, first), (right, second) = self.value(1), self.value(1)
        self.state.update(zip(self.PAIR, (first, second), strict=True))
        self.line(f"p = {left}, {right}")

    def swap(self):
        (left, first), (right, second), names = self.atom(), self.atom(), self.rng.sample(self.NAMES, 2)
        self.state.update(zip(names, (first, second), strict=True))
        self.line(f"{names[0]}, {names[1]} = {left}, {right}")

    def observe(self, name=None):
        text, type_ = (
            self.settled(name, self.state[name]) if name and self.is_readable(name) else self.single(1)
        )
        self.line(f"note(log, {text})")
        if type_ in ("i64", "u64"):  # the log is of f64
            self.line(f"note(log, {text} % 1021)")

    def leave(self):
        text, types = self.value(1)
        while {"inexact", "f32"} <= self.results | types or not self.program.allows(self.results | types):
            text, types = self.fresh(min(self.results or ["f64"]))
        self.results |= types
        self.line(f"return {text}")
        self.state = None

    def branch(self):
        def end():
            if self.chance(0.25):
                self.rng.choice([self.leave, *([self.break_, self.continue_] * 2 if self.loops else [])])()

        before, after = self.state, []
        for keyword in ["if", *["elif"] * self.rng.choice([0, 0, 1, 2])]:
            self.state = before
            after.append(self.nested(f"{keyword} {self.test()}:", before, end))
        self.state = _merged([*after, self.nested("else:", before, end) if self.chance(0.5) else before])

    def break_(self):
        self.loops[-1].breaks.append(self.state)
        self.line("break")
        self.state = None

    def continue_(self):
        self.come_round()
        self.line("continue")
        self.state = None

    def come_round(self):
        """Give each variable that the head counts on one of the types that it has there."""
        loop = self.loops[-1]
        for name, types in loop.head.items():
            if not (name in self.state and self.state[name] <= types):
                names = self.PAIR if name in self.PAIR else [name]
                values = [self.fresh(self.rng.choice(sorted(loop.head[each]))) for each in names]
                self.state.update(zip(names, (types for _, types in values), strict=True))
                self.line(f"{name[0]} = {', '.join(text for text, _ in values)}")
        loop.ends.append(self.state)

    def loop(self):
        head = {}
        for names in (*zip(self.NAMES), self.PAIR):
            if names[0] in self.state and self.chance(0.75):  # the others are dead at the head
                more = {
                    name: self.state[name] | {self.some_type() for _ in range(self.rng.randrange(2))}
                    for name in names
                }
                if not any({"inexact", "f32"} <= types for types in more.values()):
                    head |= more
        self.state, loop = dict(head), _Loop(head)
        header, targets, surely_runs = self.header()
        self.loops.append(loop)
        self.nested(header, head | targets, self.come_round)
        self.loops.pop()
        after = _merged([*loop.breaks, *(loop.ends if surely_runs else [head])])
        if after is None:  # every turn returns, which the compiler need not see
            self.state = {}
        else:
            self.state = {name: types | head.get(name, frozenset()) for name, types in after.items()}

    def header(self):
        """A loop's first lines, the names that they set, and whether it surely runs."""
        target, turns = self.rng.choice([*self.NAMES, "_"]), f"{self.fresh('u8')[0]} % 3"
        form = self.rng.choice(["while", "constant", "constant", "unrolled", "generator", "range"])
        if form == "while":
            counter = f"turn{next(self.program.numbers)}"
            self.line(f"{counter} = 0")
            return f"while {counter} < {turns}:\n{'    ' * (self.level + 1)}{counter} += 1", {}, False
        clause, types = f"{target} in range({turns})", {"small", "i64"}
        if form == "constant":
            steps = self.rng.choice(["range(2)", "range(250, 999, 300)", "reversed(range(3))"])
            clause, types = f"{target} in {steps}", {"count"}
        elif form == "unrolled":
            clause, types = f"{target} in sb.unroll(range(2))", {"small"}
        elif form == "generator":  # each item is computed when its turn comes
            text, type_ = self.single(0)
            clause, types = f"_, {target} in enumerate({text} for _ in range(2))", {type_}
        return f"for {clause}:", {} if target == "_" else {target: frozenset(types)}, form != "range"

    def total(self):
        name, type_ = self.rng.choice(self.NAMES), self.rng.choice(["u8", "i8", "u16", "i16"])
        self.line(f"{name} = {WIDENED}")
        self.line(f"for k in {self.rng.choice(['range(3)', '(0, 1, 2)', 'range(len(x[0]))'])}:")
        step = f"{name} += x[{TYPES.index(type_)}][k]"
        self.line("    " + self.rng.choice([step, f"if x[{TYPES.index('u8')}][k] > 30: {step}"]))
        self.state[name] = frozenset(["i64"])
