"""Scalar expressions for one thread of a fused kernel. Equal terms are one object.

Integers are linear forms with known ranges, so that the index arithmetic of views, shifts and reshapes
cancels, and so that two accesses can be compared.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum, auto
from typing import Any

from samebits.ir.evaluate import fold
from samebits.ir.nodes import Const
from samebits.ir.ops import OPS
from samebits.ir.types import BOOL, I64, Type
from samebits.precedents import wanted
from samebits.tape.ir.nodes import Node, Shape


class TermKind(IntEnum):
    POSITION = auto()  # the thread's place on axis `data` of its kernel
    VARIABLE = auto()  # a loop's counter, or part of its state
    CONSTANT = auto()  # `data` is its bits
    PARAMETER = auto()  # the run-time scalar with the number `data`
    LINEAR = auto()  # `data` is an addend, and a factor for each argument
    APPLY = auto()  # `data` is as `nodes.Apply.op`
    LOAD = auto()  # of the node `data`, at the arguments
    STORE = auto()  # value, mask, *index; `data` is the node, and "put" or a `nodes.Scatter.op`
    FAULT = auto()  # ok, and what to report if not: the check's number, the element, the value, the details
    TREE = auto()  # count, last, counter, term; all combined by the op `data` over the tree of adjacent pairs
    # Count, counter, *state, *initial, *effects, again, *next; `data` is the state's size. In the place of
    # a count there may be a bool, which says whether to start, and then `again` says whether to go on.
    LOOP = auto()
    # Condition, then each side's effects and results; `data` counts the results, and the first side.
    BRANCH = auto()
    PICK = auto()  # result `data` of a loop or branch
    ACROSS = auto()  # its argument in all the threads of a row, combined as by a `Reduce` with the op `data`


class Term:
    """`low` and `high` bound an integer. It `varies` if it may differ between threads or turns."""

    __slots__ = ("args", "data", "high", "kind", "low", "serial", "type", "varies")

    def __init__(self, kind: TermKind, type_: Type, args: tuple[Term, ...], data: Any, serial: int) -> None:
        self.kind, self.type, self.args, self.data, self.serial = kind, type_, args, data, serial
        self.low, self.high = type_.lowest, type_.highest
        self.varies: bool = kind <= TermKind.VARIABLE or True in [arg.varies for arg in args]

    def within(self, low: int, high: int) -> Term:
        if I64.lowest <= low and high <= I64.highest:
            self.low, self.high = max(self.low, low), min(self.high, high)
        return self


Index = tuple[Term, ...]


def parts_of(term: Term) -> tuple[int, Iterable[tuple[Term, int]]]:
    """An i64 as an addend, and terms with their factors."""
    if term.kind is TermKind.LINEAR:
        return term.data[0], zip(term.args, term.data[1], strict=True)
    return (term.low, ()) if term.kind is TermKind.CONSTANT else (0, ((term, 1),))


def index_of(access: Term) -> Index:
    return access.args[2:] if access.kind is TermKind.STORE else access.args


def reachable(roots: Iterable[Term]) -> dict[Term, None]:
    found = dict.fromkeys(roots)
    waiting = list(found)
    while waiting:
        for arg in waiting.pop().args:
            if arg not in found:
                found[arg] = None
                waiting.append(arg)
    return found


class Terms:
    def __init__(self) -> None:
        self._known: dict[Hashable, Term] = {}
        self.zero, self.true, self.false = self.integer(0), self.constant(BOOL, 1), self.constant(BOOL, 0)

    def __len__(self) -> int:
        return len(self._known)

    def make(self, kind: TermKind, type_: Type, args: tuple[Term, ...], data: Any = None) -> Term:
        key = kind, type_, args, data
        if (term := self._known.get(key)) is None:
            term = self._known[key] = Term(kind, type_, args, data, len(self._known))
        return term

    def constant(self, type_: Type, bits: int) -> Term:
        term = self.make(TermKind.CONSTANT, type_, (), bits)
        if not type_.is_float:
            term.low = term.high = type_.wrap(bits)
        return term

    def integer(self, number: int) -> Term:
        return self.constant(I64, number % (1 << 64))

    def variable(self, type_: Type) -> Term:
        return self.make(TermKind.VARIABLE, type_, (), len(self._known))

    def positions(self, shape: Shape) -> Index:
        """A thread's own element. Its kernel has an axis for each extent other than 1."""
        index, axis = [], 0
        for extent in shape:
            if extent == 1:
                index.append(self.zero)
                continue
            if (term := self._known.get(key := (axis, extent))) is None:  # these sort before all other terms
                term = self._known[key] = Term(TermKind.POSITION, I64, (), axis, axis - 64).within(
                    0, extent - 1
                )
            index.append(term)
            axis += 1
        return tuple(index)

    def load(self, node: Node, index: Index) -> Term:
        return self.make(TermKind.LOAD, node.type, index, node)

    def store(self, node: Node, index: Index, value: Term, op: str = "put", mask: Term | None = None) -> Term:
        return self.make(TermKind.STORE, node.type, (value, mask or self.true, *index), (node, op))

    def choose(self, condition: Term, then: Term, otherwise: Term) -> Term:
        """Only the chosen side is evaluated."""
        branch = self.make(TermKind.BRANCH, BOOL, (condition, then, otherwise), (1, 1))
        return self.make(TermKind.PICK, then.type, (branch,), 0)

    def linear(self, addend: int, scaled: Iterable[tuple[Term, int]]) -> Term:
        factors: dict[Term, int] = {}
        for term, scale in scaled:
            inner, parts = parts_of(term)
            addend += inner * scale
            for atom, factor in parts:
                factors[atom] = factors.get(atom, 0) + factor * scale
        atoms = [atom for atom, factor in factors.items() if factor]
        if not atoms:
            return self.integer(addend)
        if len(atoms) > 1:
            atoms.sort(key=lambda atom: atom.serial)
        elif not addend and factors[atoms[0]] == 1:
            return atoms[0]
        low = high = addend = I64.wrap(addend)
        kept = tuple([I64.wrap(factors[atom]) for atom in atoms])
        for atom, factor in zip(atoms, kept, strict=True):
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        return self.make(TermKind.LINEAR, I64, tuple(atoms), (addend, kept)).within(low, high)

    def divide(self, term: Term, divisor: int) -> tuple[Term, Term]:
        """The floor quotient by a positive number, and the remainder."""
        parts = parts_of(term)[1]
        whole, rest = [], term
        if term.low > I64.lowest:  # it cannot have wrapped
            whole = [
                (atom, factor // divisor)
                for atom, factor in parts
                if wanted(("multiple", atom.kind), True, is_valid=factor % divisor == 0)
            ]
            rest = self.linear(0, [(term, 1), *((atom, -factor * divisor) for atom, factor in whole)])
        if wanted(("one quotient", rest.kind), True, is_valid=rest.low // divisor == rest.high // divisor):
            part = self.integer(rest.low // divisor)
        else:
            part = self.make(TermKind.APPLY, I64, (rest, self.integer(divisor)), "floordiv")
            part.within(rest.low // divisor, rest.high // divisor)
        remainder = self.linear(0, [(rest, 1), (part, -divisor)]).within(0, divisor - 1)
        return self.linear(0, [(part, 1), *whole]), remainder

    def flatten(self, index: Index, shape: Shape) -> Term:
        scaled, stride = [], 1
        for term, extent in zip(reversed(index), reversed(shape), strict=True):
            scaled.append((term, stride))
            stride *= extent
        return self.linear(0, scaled)

    def unflatten(self, position: Term, shape: Shape) -> Index:
        index = []
        for extent in reversed(shape[1:]):
            position, inner = self.divide(position, extent)
            index.append(inner)
        return (self.zero if shape[0] == 1 else position, *reversed(index)) if shape else ()

    def test(self, op: str, *args: Term) -> Term:
        return self.apply(op, args, BOOL)

    def apply(self, op: str, args: Sequence[Term], type_: Type) -> Term:
        if op in OPS:
            if args[0].kind is TermKind.CONSTANT and op == "select":
                return args[1 if args[0].data else 2]
            if False not in [arg.kind is TermKind.CONSTANT for arg in args]:
                return self.constant(type_, fold(op, [Const(arg.type, arg.data) for arg in args], type_).bits)
            if type_ is BOOL and op in ("and", "or"):
                for known, other in (args, args[::-1]):
                    if known.kind is TermKind.CONSTANT:
                        return other if known.data == (op == "and") else known
            if args[-1].type is I64 and (simpler := self._on_integers(op, args[0], args[-1])):
                return simpler
        term = self.make(TermKind.APPLY, type_, tuple(args), op)
        if type_ is I64 and not args[-1].type.is_float:
            _bound(term, op, args)
        return term

    def _on_integers(self, op: str, a: Term, b: Term) -> Term | None:
        match op:
            case "add" | "sub":
                return self.linear(0, ((a, 1), (b, 1 if op == "add" else -1)))
            case "neg":
                return self.linear(0, ((a, -1),))
            case "mul" if TermKind.CONSTANT in (a.kind, b.kind):
                return self.linear(0, ((a, b.low) if b.kind is TermKind.CONSTANT else (b, a.low),))
        simpler = self._by_ranges(op, a, b)
        return simpler if wanted((op, a.kind, b.kind), True, is_valid=simpler is not None) else None

    def _by_ranges(self, op: str, a: Term, b: Term) -> Term | None:
        match op:
            case "min" | "max" if a.high <= b.low or b.high <= a.low:
                return a if (a.high <= b.low) == (op == "min") else b
            case "mod" if b.kind is TermKind.CONSTANT and b.low > 0 and a.low // b.low == a.high // b.low:
                return self.linear(-(a.low // b.low) * b.low, ((a, 1),))
            case "lt" if a.high < b.low or a.low >= b.high:
                return self.true if a.high < b.low else self.false
            case "le" if a.high <= b.low or a.low > b.high:
                return self.true if a.high <= b.low else self.false
            case "eq" | "ne" if a is b or a.high < b.low or b.high < a.low:
                return self.true if (a is b) == (op == "eq") else self.false
        return None


def _bound(term: Term, op: str, args: Sequence[Term]) -> None:
    a, b = args[0], args[-1]
    match op:
        case "cast":
            term.within(a.low, a.high)
        case "abs":
            term.within(max(a.low, -a.high, 0), max(-a.low, a.high))
        case "min":
            term.within(min(a.low, b.low), min(a.high, b.high))
        case "max":
            term.within(max(a.low, b.low), max(a.high, b.high))
        case "select":
            term.within(min(args[1].low, b.low), max(args[1].high, b.high))
        case "mod" if b.low > 0:
            term.within(0, b.high - 1)
        case "floordiv" if b.low == b.high > 0:
            term.within(a.low // b.low, a.high // b.low)
