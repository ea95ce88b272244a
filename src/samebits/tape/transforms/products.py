"""Choose the form of a `MatMul`'s operands, and its primitive if it is large enough for tiles."""

from __future__ import annotations

from samebits.ir.types import I32, I64, Type
from samebits.precedents import chosen, wanted
from samebits.tape.fusion.options import Options, is_shuffled
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.rewriting import Copier
from samebits.tape.primitives.products import GramMatrix, MatrixProduct, goes_to_tensor_cores

# With shorter chains or fewer rows, copying half of a symmetric product takes as long as computing it.
_LEAST_MIRRORED_CHAIN, _LEAST_MIRRORED_SIDE = 64, 24


def tiled_product(b: Builder, left: Node, right: Node, options: Options) -> Node:
    if left.type.is_integer and left.type is not (wide := I64 if left.type.size == 8 else I32):
        # The kernels have two types of integer, and the low bits of a product follow from its factors'.
        return b.cast(tiled_product(b, b.cast(left, wide), b.cast(right, wide), options), left.type)
    product = MatrixProduct(left.type)
    if not options.fused:
        return b.primitive(product, left, right)[0]
    (result,), (height, length) = product.results(left.form, right.form), left.shape[-2:]
    type_, shape = result
    if not chosen("tensor cores", goes_to_tensor_cores(options.capabilities, result, left.form, right.form)):
        left, right = _before_widening(b, left), _before_widening(b, right)
    if chosen("mirrored", length >= _LEAST_MIRRORED_CHAIN and height >= _LEAST_MIRRORED_SIDE):
        *batch, rows, columns = range(len(left.shape))
        if b.transpose(left, (*batch, columns, rows)) is right:
            return b.primitive(GramMatrix(type_), left)[0]
    if len(shape) > 2 and shape[-1] > 1 and right.size == length * shape[-1]:
        # A kernel can merge a batch into the rows only where it knows the strides.
        tall, matrix = b.reshape(left, (left.size // length, length)), b.reshape(right, right.shape[-2:])
        if chosen("tall", bool(product.ends(options.capabilities, tall.form, matrix.form))):
            return b.reshape(b.primitive(product, tall, matrix)[0], shape)
    return b.primitive(product, left, right)[0]


def unmerged_product(b: Builder, left: Node, right: Node) -> Node | None:
    """For threads that each compute an element: a shuffled operand keeps its axes, as a batch.

    Then their indices need no division, and they can walk the axes in the order of memory.
    """
    (rows, length), columns = left.shape[-2:], right.shape[-1]
    if len(left.shape) != 2 or len(right.shape) != 2:
        return None
    is_right = is_shuffled(right) and right.operands[0].shape[0] == length
    if wanted("unmerged columns", right.size >= left.size, is_valid=is_right):
        *batch, last = range(1, len(right.operands[0].shape))
        product = b.matmul(left, b.transpose(right.operands[0], (*batch, 0, last)))
        return b.reshape(b.transpose(product, (last - 1, *range(last - 1), last)), (rows, columns))
    is_left = is_shuffled(left) and left.operands[0].shape[-1] == length
    if wanted("unmerged rows", left.size >= right.size, is_valid=is_left):
        return b.reshape(b.matmul(left.operands[0], right), (rows, columns))
    return None


def _before_widening(b: Builder, x: Node) -> Node:
    """The same numbers in a narrower type, if they come from one. The kernels widen what they load."""
    if isinstance(x, nodes.View | nodes.Reshape):
        source = _before_widening(b, x.operands[0])
        return x if source is x.operands[0] else Copier(b).simple(x, [source, *x.operands[1:]])
    if isinstance(x, nodes.Apply) and x.op == "cast":
        (source,) = x.operands
        if source.type.size < x.type.size and _holds(x.type, source.type):
            return _before_widening(b, source)
    return x


def _holds(wide: Type, narrow: Type) -> bool:
    if wide.is_float:
        return narrow.is_float
    return narrow.is_integer and (wide.is_signed or not narrow.is_signed)
