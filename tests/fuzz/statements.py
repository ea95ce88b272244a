"""Random statements that keep barriers uniform, loops short and memory free of races."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

from fuzz.expressions import (
    FLOATS,
    GRID,
    GROUP,
    HALVES,
    INTEGERS,
    SUBGROUP,
    THREAD,
    Expressions,
    Memory,
    Name,
    spelt,
)
from fuzz.tree import Node, block, statement

COMMUTING = (("add", "sub"), ("add",), ("xor",), ("and",), ("or",), ("min",), ("max",))
ANY_ATOMIC = ("add", "sub", "and", "or", "xor", "min", "max", "exchange", "cas", "load")
ATOMIC_TYPES = ("i32", "u32", "i64", "u64")
FIELD_AXES = ("{} % 3", "1", "-1")
_NESTING = ("branch", "loop", "local", "exchange", "grid_exchange", "call")
_SYNCS = {SUBGROUP: "sb.subgroup_barrier()", GROUP: "sb.barrier()", GRID: "sb.grid_sync()"}
_PREFIXES = {SUBGROUP: "subgroup", GROUP: "group", GRID: "grid"}


class Tile(NamedTuple):
    """Memory of a group or of the grid. A thread keeps to its own cell, except during an exchange."""

    own: Memory
    whole: Memory
    subgroup: Memory | None


class Statements(Expressions):
    def __init__(self, rng, palette, stray, weights, tiles, size):
        """`weights` says how likely each method below is; `size` is about how many statements to make."""
        super().__init__(rng, palette, stray)
        self._weights, self._tiles, self.left = weights, tiles, size
        self._numbers = count()

    def block(self, context, most=3):
        inner, made = replace(context, depth=context.depth + 1), []
        for _ in range(self.rng.randint(1, most)):
            made.append(self.statement(inner))
            if self.left <= 0:
                break
        return block(made)

    def statement(self, context):
        self.left -= 1
        nests = self.left > 0 and context.depth < 4
        while True:
            (kind,) = self.rng.choices(list(self._weights), list(self._weights.values()))
            if (nests or kind not in _NESTING) and (made := getattr(self, kind)(context)):
                return made

    def _variable(self, context, scope=GRID, types=None):
        """One that may be given a value of this scope here."""
        names = [
            name
            for name in context.names
            if name.assignable
            and name.scope <= min(scope, context.control)
            and name.type in (types or [name.type])
        ]
        return self.rng.choice(names) if names else None

    def _scope(self, context):
        return min(context.control, self.rng.choice((THREAD, THREAD, SUBGROUP, GROUP, GROUP, GRID)))

    def _result(self, variable, type_, text, *children):
        value = text if type_ == variable.type else f"{spelt(variable.type)}({text})"
        return statement(f"{variable.text} = {value}", *children)

    # Leaves

    def assign(self, context):
        if not (name := self._variable(context)):
            return None
        value = self.value(context, name.type, name.scope, self.rng.choice((1, 1, 2, 2, 3)))
        ops = ("+", "-", "^", "*") if name.type in INTEGERS else ("+", "*") if name.type in FLOATS else ()
        return statement(f"{name.text} {self.rng.choice(('', '', *ops))}= {{0}}", value)

    def swap(self, context):
        first = self._variable(context)
        second = first and self._variable(context, first.scope, [first.type])
        if not second or second.scope != first.scope or second == first:
            return None
        return statement(f"{first.text}, {second.text} = {second.text}, {first.text}")

    def store(self, context):
        if not (memories := [memory for memory in context.memories if memory.stores]):
            return None
        memory = self.rng.choice(memories)
        index, children = self.element(context, memory)
        type_ = memory.type if memory.type in (*INTEGERS, "bool") or self.chance(0.7) else self.type()
        op = "+=" if type_ != "bool" and self.chance(0.25) else "="
        value = self.value(context, type_, self.rng.choice((THREAD, THREAD, THREAD, GRID)))
        return statement(f"{memory.name}[{index}] {op} {{{len(children)}}}", *children, value)

    def record(self, context):
        """All fields of the thread's own record."""
        if not (memories := [m for m in context.memories if m.stores and m.axes[-1] in FIELD_AXES]):
            return None
        memory = self.rng.choice(memories)
        index, _ = self.element(context, memory._replace(axes=memory.axes[:-1]))
        if "{" in index:
            return None
        fields = self.rng.sample((0, 1, 2), 3) + self.rng.sample((-1, 1), self.rng.choice((0, 0, 1)))
        values = (self.value(context, memory.type, depth=1) for _ in fields)
        return block(
            statement(f"{memory.name}[{index}, {f}] = {{0}}", v) for f, v in zip(fields, values, strict=True)
        )

    def choice(self, context):
        """A store to one element in every arm."""
        if not (memories := [memory for memory in context.memories if memory.stores]):
            return None
        memory = self.rng.choice(memories)
        index, children = self.element(context, memory)
        children, text = list(children), ""
        for keyword in self.rng.choice((["if", "else"], ["if", "elif", "else"])):
            children += [self.condition(context, THREAD), self.value(context, memory.type, depth=1)]
            test = "" if keyword == "else" else f" {{{len(children) - 2}}}"
            text += f"{keyword}{test}:\n    {memory.name}[{index}] = {{{len(children) - 1}}}\n"
        return statement(text.rstrip(), *children)

    def atomic(self, context):
        if not (memories := [memory for memory in context.memories if memory.atomics]):
            return None
        memory = self.rng.choice(memories)
        op = self.rng.choice(memory.atomics)
        index, children = self.element(context, memory, self.rng.choice((THREAD, THREAD, GRID)))
        values = [self.value(context, memory.type, depth=1) for _ in range({"cas": 2, "load": 0}.get(op, 1))]
        slots = "".join(f", {{{len(children) + number}}}" for number in range(len(values)))
        call = f"sb.atomic_{op}({memory.name}, ({index},){slots})"
        if memory.stores and (name := self._variable(context, THREAD)):
            return self._result(name, memory.type, call, *children, *values)
        return statement(call, *children, *values)

    def float_sum(self, context):
        memories = [m for m in context.memories if m.type in FLOATS and m.atomics == ("add",)]
        readable = [memory for memory in context.memories if not memory.atomics]
        return self.atomic(replace(context, memories=(*memories, *readable)))

    def barrier(self, context):
        if context.control == THREAD:
            return None
        whole = context.control >= GROUP and self.chance(0.8)
        return statement(_SYNCS[GROUP if whole else SUBGROUP])

    def grid_sync(self, context):
        return statement(_SYNCS[GRID]) if context.control == GRID else None

    def grid_collective(self, context):
        return self._collective(context, GRID) if context.control == GRID else None

    def collective(self, context):
        if context.control == THREAD:
            return None
        return self._collective(context, GROUP if context.control >= GROUP and self.chance(0.4) else SUBGROUP)

    def _collective(self, context, scope):
        rng = self.rng
        kind = rng.choice(("reduce", "scan") if scope >= GROUP else ("reduce", "scan", "ballot", "shuffle"))
        if not (name := self._variable(context, THREAD if kind == "scan" else scope)):
            return None
        function = f"sb.{_PREFIXES[scope]}_{kind}"
        if kind == "ballot":
            return self._result(name, "u32", f"{function}({{0}})", self.condition(context, THREAD))
        value = self.value(context, name.type, rng.choice((THREAD, THREAD, THREAD, GROUP)), 1)
        if kind == "shuffle":
            lane = rng.choice(("{1} % 32", "{1} & 31", "{1}"))
            return statement(
                f"{name.text} = {function}({{0}}, {lane})", value, self.index(context, name.scope, 1)
            )
        ops = (
            "sum",
            "sum",
            "prod",
            "min",
            "max",
            *(() if name.type in FLOATS + HALVES else ("and", "or", "xor")),
        )
        op = rng.choice(ops)
        exclusive = ", exclusive=True" if kind == "scan" and self.chance(0.5) else ""
        is_count = name.type == "bool" or (scope == GRID and name.type in INTEGERS)
        widens = name.type in HALVES or (is_count and op in ("sum", "prod"))
        return self._result(
            name, None if widens else name.type, f'{function}({{0}}, "{op}"{exclusive})', value
        )

    def jump(self, context):
        if not (exits := [(text, needs) for text, needs in context.exits if needs <= context.control]):
            return None
        text, needs = self.rng.choice(exits)
        scope = max(needs, self._scope(context))
        children = [self.condition(context, scope, 1), block([])]
        if self.chance(0.4):
            children[1] = self.block(replace(context, control=min(context.control, scope), exits=()), 1)
        if text.startswith("return "):
            children.append(self.value(context, text.removeprefix("return "), needs, 1))
            text = "return {2}"
        return statement(f"if {{0}}:\n    {{1}}\n    {text}", *children)

    def check(self, context):
        return statement("assert {0}", self.condition(context, THREAD)) if self.stray else None

    # Statements with bodies

    def branch(self, context):
        text, children = "", []
        for keyword in self.rng.choice(
            (["if"], ["if"], ["if", "else"], ["if", "else"], ["if", "elif", "else"])
        ):
            if keyword != "else":
                scope = self._scope(context)
                children.append(self.condition(context, scope))
                context = replace(context, control=scope)
            test = "" if keyword == "else" else f" {{{len(children) - 1}}}"
            text += f"{keyword}{test}:\n    {{{len(children)}}}\n"
            children.append(self.block(context))
        return statement(text.rstrip(), *children)

    def loop(self, context):
        rng, scope, name = self.rng, self._scope(context), f"m{next(self._numbers)}"
        turns = Node("i64", "sb.i64({0})", (self.value(context, rng.choice(("i64", self.type())), scope, 1),))
        start, step = self.index(context, scope, rng.randint(0, 2)), rng.choice((1, 1, 2, 3, 32, -1, -3))
        test = self.condition(context, scope, 1)
        text, *children = rng.choice(
            (
                (f"for {name} in range({rng.randint(1, 5)}):",),
                (f"for {name} in range({{1}} % 5):", turns),
                (f"for {name} in range(min({{1}}, 4)):", turns),
                (f"for {name} in range({{1}}, {{1}} + {{2}} % 4 * {step}, {step}):", start, turns),
                (f"for {name} in range(max({{1}}, 0) % 70, 70, 24):", start),
                (f"for {name} in range({{1}} & 3, -1, -1):", turns),
                (f"for {name} in sb.unroll(range(2)):",),
                (f"{name} = 0\nwhile {name} < 4 and {{1}}:\n    {name} += 1", test),
                (f"{name} = {{1}} & 15\nwhile {name} > 0:\n    {name} //= 2", turns),
                (
                    f"{name} = 0\nwhile True:\n    {name} += 1\n    if {name} > {{1}} % 4:\n        break",
                    turns,
                ),
            )
        )
        outer = [exit_ for exit_ in context.exits if exit_[0].startswith("return")]
        inner = replace(context, control=scope, exits=(*outer, *[("break", scope), ("continue", scope)] * 2))
        body = self.block(inner.knowing(Name(f"sb.i64({name})", "i64", scope)))
        return statement(f"{text}\n    {{0}}", body, *children)

    def local(self, context):
        name, type_ = f"l{next(self._numbers)}", self.type()
        shape = self.rng.choice(((1,), (3,), (4,), (7,), (2, 3)))
        memory = Memory(name, type_, (None,) * len(shape), stores=True)
        inner = replace(context, memories=(*context.memories, memory, memory))
        fill = self.store(replace(context, memories=(memory, *(m for m in context.memories if not m.stores))))
        body = block([fill, *self.block(inner).children, self._reading(inner, memory)])
        return statement(f"{name} = sb.local({shape}, {spelt(type_)})\n{{0}}", body)

    def _reading(self, context, memory):
        name = self._variable(context, memory.scope)
        index, children = self.element(context, memory, name.scope)
        return self._result(name, memory.type, f"{memory.name}[{index}]", *children)

    def exchange(self, context):
        tiles = self._free_tiles(context, GROUP)
        if not tiles or context.control == THREAD:
            return None
        tile = self.rng.choice(tiles)
        whole = context.control >= GROUP and (self.chance(0.85) or not tile.subgroup)
        if not whole and not tile.subgroup:
            return None
        return self._exchange(context, tile, GROUP if whole else SUBGROUP)

    def grid_exchange(self, context):
        tiles = self._free_tiles(context, GRID)
        return self._exchange(context, tiles[0], GRID) if tiles and context.control == GRID else None

    def _free_tiles(self, context, scope):
        return [tile for tile in self._tiles if tile.whole.scope == scope and tile.own in context.memories]

    def _exchange(self, context, tile, scope):
        """Between two syncs, all threads only read a tile, or only update it with atomics that commute."""
        memory = tile.subgroup if scope == SUBGROUP else tile.whole
        if tile.own.atomics and self.chance(0.4):
            memory = memory._replace(atomics=self.rng.choice(COMMUTING))
        elif scope == GRID and memory.type in FLOATS and self.chance(0.6):
            memory = memory._replace(atomics=(self.rng.choice(("add", "add", "add", "min", "max")),))
        others = tuple(other for other in context.memories if other != tile.own)
        exits = tuple(exit_ for exit_ in context.exits if exit_[0] == "return")
        inner = replace(context, memories=(*others, memory), exits=exits)
        readable = tuple(other for other in others if not other.stores and not other.atomics)
        fill = self.store(replace(context, memories=(*readable, tile.own)))
        if memory.atomics:
            use = self.atomic(replace(inner, memories=(*readable, memory)))
        else:
            use = self._reading(inner, memory)
        body = block([use, *(self.block(inner, 2).children if self.chance(0.5) else ())])
        after = block([self._reading(context, tile.own)] if memory.atomics else [])
        sync = _SYNCS[scope]
        return statement(
            f"{{0}}\n{sync}\n{{1}}\n{sync}\n{{2}}", block([fill] * self.chance(0.8)), body, after
        )

    def call(self, context):
        """A helper with its own variables. `ALL` stands for the kernel's arguments, ids and tiles."""
        if not (result := self._variable(context)):
            return None
        name, scope = f"helper{next(self._numbers)}", max(result.scope, self._scope(context))
        variables = [variable for variable in context.names if variable.assignable]
        names = tuple(known for known in context.names if not known.text.startswith("sb.i64(m"))
        memories = tuple(memory for memory in context.memories if not memory.name.startswith("l"))
        exits = ((f"return {result.type}", scope),)
        inner = replace(context, names=names, memories=memories, control=scope, exits=exits)
        parameters = ", ".join(variable.text for variable in variables)
        helper = Node(
            "helper",
            f"@sb.func\ndef {name}(ALL, {parameters}):\n    {{0}}\n    return {{1}}",
            (self.block(inner, 4), self.value(inner, result.type, result.scope, 1)),
        )
        return statement(f"{{0}}{result.text} = {name}(ALL, {parameters})", helper)
