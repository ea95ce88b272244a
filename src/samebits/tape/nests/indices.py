"""Which elements of its operands an element of a node reads. An index is a tuple of symbolic integers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from samebits.ir.types import I64
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.symbolic import at_most, bounds, is_static

Index = tuple[int, ...]

MOST_REGISTERS = 9  # elements of an array that is held as separate scalars


def unknown(low: int, high: int) -> int:
    """A new variable."""
    return symbolic.variable(Node(I64, (), ()), low, high)


def any_index(shape: Shape) -> Index:
    return tuple(0 if extent == 1 else unknown(0, extent - 1) for extent in shape)


def every_index(shape: Shape) -> Iterator[Index]:
    return product(*map(range, shape))


def most(extent: int) -> int:
    return max(bounds(extent)[1], 0)


def is_small(shape: Shape) -> bool:
    return is_static(shape) and prod(shape) <= MOST_REGISTERS


def fitted(index: Index, shape: Shape) -> Index:
    """The index into an operand that broadcasts."""
    own = index[len(index) - len(shape) :]
    return tuple(0 if extent == 1 else position for position, extent in zip(own, shape, strict=True))


def offsets_of(node: nodes.View | nodes.Update) -> dict[int, int]:
    given = node.operands[len(node.operands) - len(node.moved) :]
    return dict(zip(node.moved, map(integer_of, given), strict=True))


def placed(node: nodes.View | nodes.Update, index: Index) -> Index:
    """Where the node's window puts an element."""
    offsets = offsets_of(node)
    return tuple(
        start + offsets.get(axis, 0) + (step * index[along] if step else 0)
        for axis, (start, step, along) in enumerate(node.window)
    )


def flattened(index: Index, shape: Shape) -> int:
    number = 0
    for position, extent in zip(index, shape, strict=True):
        number = number * extent + position
    return number


def unflattened(number: int, shape: Shape) -> Index:
    index: list[int] = []
    for extent in reversed(shape[1:]):
        index.append(number % extent)
        number //= extent
    return (number, *reversed(index)) if shape else ()


def term_index(node: nodes.Reduce, kept: Index, folded: Index) -> Index:
    parts = iter(kept), iter(folded)
    return tuple(next(parts[axis in node.axes]) for axis in range(len(kept) + len(folded)))


def folded_shape(node: Node) -> Shape:
    shape = node.operands[0].shape
    return tuple(shape[axis] for axis in node.axes) if isinstance(node, nodes.Reduce) else shape[-1:]


def factors_of(node: Node, index: Index, position: int) -> list[tuple[Node, Index]]:
    """The two elements that a link of a `MatMul`'s chain multiplies."""
    a, b = node.operands
    return [
        (a, fitted((*index[:-1], position), a.shape)),
        (b, fitted((*index[:-2], position, index[-1]), b.shape)),
    ]


def coefficient(number: int, variable: int) -> int | None:
    """How far the number moves with the variable. None unless it does so evenly."""
    ((wanted, _),) = symbolic.terms_of(variable)
    terms = dict(symbolic.terms_of(number))
    inner = (arg for atom in terms if not atom.node for arg in atom.args)
    return None if wanted.node in set(symbolic.nodes_in(inner)) else terms.get(wanted, 0)


def are_apart(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two indices differ, whatever their variables are."""
    return any(at_most(a + 1, b) or at_most(b + 1, a) for a, b in zip(one, other, strict=True))
