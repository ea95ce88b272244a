"""Integers that are known only at run time, as the extents of arrays and the starts of windows.

A `Symbolic` is a linear form over atoms. An atom is an i64 scalar of the tape, or a minimum, maximum, product
or quotient of such integers. So `(i + 3) - i` is the int 3, and two slices of one length have equal shapes.

Shapes hold these where they hold ints, and most code need not tell the two apart:

- Arithmetic works, and gives an int wherever the result is known.
- `<` and its kin answer if the bounds of the atoms decide it, and else raise `UndecidedError`, as does
  anything that wants a real int.
- `==` compares forms, and `bool` is true. So code that skips work for an extent of 0 or 1 takes its general
  way, which must be right for those extents too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from samebits.ir.types import I64

if TYPE_CHECKING:
    from samebits.tape.ir.nodes import Node

    _Integer = int
else:
    _Integer = object  # a real subclass of int would have a value, which careless code could use

_MOST_SUBSTITUTIONS = 6  # in a row, in the proof of a bound


class UndecidedError(Exception):
    """Only a run could tell."""

    def __init__(self, value: Symbolic) -> None:
        super().__init__(f"the value of {value} is needed")
        self.value = value


class Atom(NamedTuple):
    """`op` is "min", "max", "mul" or "floordiv" of the two `args`; or "node", between those two bounds."""

    op: str
    args: tuple[int, int]
    node: Node | None = None

    @property
    def order(self) -> tuple[Any, ...]:
        """An atom sorts after all that it is made of."""
        if self.node:
            return self.node.serial, 0
        parts = [each.order for each in self.args if isinstance(each, Symbolic)]
        latest, depth = max(part[:2] for part in parts)
        return latest, depth + 1, self.op, tuple(parts), tuple(map(addend_of, self.args))


class Symbolic(_Integer):
    """`addend`, plus each atom times its factor."""

    __slots__ = ("_bounds", "_hash", "_order", "addend", "terms")
    __array_ufunc__ = None

    def __init__(self, addend: int, terms: tuple[tuple[Atom, int], ...]) -> None:
        self.addend, self.terms = addend, terms
        self._hash = hash((addend, terms))
        self._bounds: tuple[int, int] | None = None
        self._order: tuple[Any, ...] = ()

    @property
    def order(self) -> tuple[Any, ...]:
        if not self._order:
            parts = tuple((atom.order, factor) for atom, factor in self.terms)
            self._order = *parts[-1][0][:2], parts
        return self._order

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and (self.addend, self.terms) == (other.addend, other.terms)

    def __add__(self, other: int) -> int:
        if type(other) is int:
            return Symbolic(self.addend + other, self.terms) if other else self
        return linear([(self, 1), (other, 1)]) if is_integer(other) else NotImplemented

    def __sub__(self, other: int) -> int:
        if type(other) is int:
            return self + -other
        return linear([(self, 1), (other, -1)]) if is_integer(other) else NotImplemented

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __neg__(self) -> int:
        return self * -1

    def __mul__(self, other: int) -> int:
        if type(other) is int and other:
            return Symbolic(self.addend * other, tuple([(atom, k * other) for atom, k in self.terms]))
        if not isinstance(other, Symbolic):
            return linear([(self, int(other))]) if is_integer(other) else NotImplemented
        return _of_atom(Atom("mul", _sorted(self, other)))

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: int) -> int:
        return quotient(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return quotient(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __abs__(self) -> int:
        return larger(self, -self)

    def __le__(self, other: int) -> bool:
        if (answer := at_most(self, other)) is None:
            raise UndecidedError(self)
        return answer

    def __lt__(self, other: int) -> bool:
        return self + 1 <= other if is_integer(other) else NotImplemented

    def __ge__(self, other: int) -> bool:
        return not self < other

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __bool__(self) -> bool:
        return True

    def __index__(self) -> NoReturn:
        raise UndecidedError(self)

    def __repr__(self) -> str:
        return text_of(self, lambda node: "n")


def is_integer(value: object) -> bool:
    return isinstance(value, int | Symbolic) or (hasattr(value, "__index__") and hasattr(value, "is_integer"))


def is_static(numbers: Iterable[int]) -> bool:
    return Symbolic not in map(type, numbers)


def addend_of(number: int) -> int:
    return number.addend if isinstance(number, Symbolic) else number


def terms_of(number: int) -> tuple[tuple[Atom, int], ...]:
    return number.terms if isinstance(number, Symbolic) else ()


def _sorted(one: int, other: int) -> tuple[int, int]:
    keys = [(getattr(each, "order", ()), addend_of(each)) for each in (one, other)]
    return (one, other) if keys[0] <= keys[1] else (other, one)


def _of_atom(atom: Atom, factor: int = 1) -> int:
    return Symbolic(0, ((atom, factor),))


def variable(node: Node, low: int, high: int) -> int:
    """The value of a node, which lies between these."""
    return _of_atom(Atom("node", (low, high), node))


def linear(scaled: Iterable[tuple[int, int]]) -> int:
    """The sum of some integers, each times an int."""
    addend, factors = 0, dict[Atom, int]()
    for number, scale in scaled:
        addend += int(addend_of(number)) * scale
        for atom, factor in terms_of(number):
            factors[atom] = factors.get(atom, 0) + factor * scale
    terms = [term for term in factors.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=lambda term: term[0].order)
    return Symbolic(addend, tuple(terms)) if terms else addend


def smaller(one: int, other: int) -> int:
    return _extreme("min", one, other)


def larger(one: int, other: int) -> int:
    return _extreme("max", one, other)


def _extreme(op: str, one: int, other: int) -> int:
    for low, high in ((one, other), (other, one)):
        if at_most(low, high):
            return low if op == "min" else high
    first, second = _sorted(one, other)
    shift = addend_of(second)  # so that `min(i + 1, n + 1)` and `min(i, n)` share their atom
    return _of_atom(Atom(op, (first - shift, second - shift))) + shift


def clamped(number: int, low: int, high: int) -> int:
    return smaller(larger(number, low), high)


def quotient(number: int, divisor: int) -> int:
    """Rounded down. The divisor is not zero."""
    if is_static((number, divisor)):
        return number // divisor
    if isinstance(divisor, Symbolic):
        atom = terms_of(number)[0][0] if len(terms_of(number)) == 1 and not addend_of(number) else None
        if atom and atom.op == "mul" and divisor in atom.args:
            return atom.args[atom.args[0] == divisor] * terms_of(number)[0][1]
        if len(divisor.terms) == 1 and atom == divisor.terms[0][0] and not divisor.addend:
            whole, rest = divmod(terms_of(number)[0][1], divisor.terms[0][1])
            if not rest:
                return whole
        return _of_atom(Atom("floordiv", (number, divisor)))
    if divisor < 0:
        return quotient(-number, -divisor)
    parts = [(_of_atom(atom), factor // divisor) for atom, factor in terms_of(number) if not factor % divisor]
    whole = linear([*parts, (addend_of(number) // divisor, 1)])
    rest = number - whole * divisor
    low, high = bounds(rest)
    is_known = low // divisor == high // divisor
    return whole + (low // divisor if is_known else _of_atom(Atom("floordiv", (rest, divisor))))


def combined(op: str, one: int, other: int) -> int:
    """The integer for an atom of this kind."""
    return (
        one * other if op == "mul" else quotient(one, other) if op == "floordiv" else _extreme(op, one, other)
    )


# Bounds


def bounds(number: int) -> tuple[int, int]:
    """The least and the greatest value that it could have. They may lie past the ends of an i64."""
    if not isinstance(number, Symbolic):
        return number, number
    if number._bounds is None:
        number._bounds = -_highest(-number, _MOST_SUBSTITUTIONS), _highest(number, _MOST_SUBSTITUTIONS)
    return number._bounds


def at_most(one: int, other: int) -> bool | None:
    """`one <= other`, or None if only a run could tell."""
    low, high = bounds(one - other)
    return True if high <= 0 else False if low > 0 else None


def may_be_equal(one: int, other: int) -> bool:
    low, high = bounds(one - other)
    return low <= 0 <= high


def _highest(number: int, substitutions: int) -> int:
    """Replace the latest atom by what bounds it, which may cancel the earlier: `j - i` for `j` below `i`."""
    if not isinstance(number, Symbolic):
        return number
    ends = (factor * _interval(atom)[factor > 0] for atom, factor in number.terms)
    plain, (atom, factor) = number.addend + sum(ends), number.terms[-1]
    if len(number.terms) == 1 or not substitutions:
        return plain
    rest = Symbolic(number.addend, number.terms[:-1])
    if atom.op in ("min", "max"):
        each = [_highest(rest + arg * factor, substitutions - 1) for arg in atom.args]
        return min(plain, max(each) if (atom.op == "max") == (factor > 0) else min(each))
    end = atom.args[factor > 0] if atom.node else _interval(atom)[factor > 0]
    if atom.op == "floordiv" and not isinstance(divisor := atom.args[1], Symbolic):
        dividend = atom.args[0] if factor > 0 else atom.args[0] - divisor + 1
        plain = min(plain, _highest(rest * divisor + dividend * factor, substitutions - 1) // divisor)
    return min(plain, _highest(rest + end * factor, substitutions - 1))


def _interval(atom: Atom) -> tuple[int, int]:
    (low, high), (least, most) = map(bounds, atom.args)
    match atom.op:
        case "node":
            return max(low, I64.lowest), min(most, I64.highest)
        case "min":
            return min(low, least), min(high, most)
        case "max":
            return max(low, least), max(high, most)
        case "mul":
            corners = [one * other for one, other in product((low, high), (least, most))]
        case _ if least > 0:
            corners = [one // other for one, other in product((low, high), (least, most))]
        case _:
            corners = [low, high, -low, -high] if least < 0 else [low, high, 0]
    return min(corners), max(corners)


# Walks


def depth_of(number: int) -> int:
    """How deeply its minima, maxima, products and quotients are nested."""
    inner = (depth_of(arg) + 1 for atom, _ in terms_of(number) if not atom.node for arg in atom.args)
    return max(inner, default=0)


def nodes_in(numbers: Iterable[int]) -> Iterator[Node]:
    """Those whose values are needed to work these out."""
    for number in numbers:
        for atom, _ in terms_of(number):
            yield from (atom.node,) if atom.node else nodes_in(atom.args)


def substituted(number: int, value_of: Callable[[Node], int]) -> int:
    def replaced(atom: Atom) -> int:
        if atom.node:
            return value_of(atom.node)
        return combined(atom.op, *(substituted(arg, value_of) for arg in atom.args))

    if not isinstance(number, Symbolic):
        return number
    return linear([(number.addend, 1), *((replaced(atom), factor) for atom, factor in number.terms)])


def text_of(number: int, name_of: Callable[[Node], str]) -> str:
    parts = []
    for atom, factor in terms_of(number):
        args = ", ".join(text_of(arg, name_of) for arg in atom.args if not atom.node)
        name = name_of(atom.node) if atom.node else f"{atom.op}({args})"
        parts.append({1: name, -1: f"-{name}"}.get(factor, f"{factor}*{name}"))
    if addend_of(number) or not parts:
        parts.append(str(addend_of(number)))
    return " + ".join(parts).replace("+ -", "- ")
