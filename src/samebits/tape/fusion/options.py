"""What a tape is planned for, and which of its folds the kernels do themselves."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from samebits.backends.capabilities import SIMD_WORKERS, Capabilities
from samebits.ir.types import F64, Type
from samebits.tape.fusion.lowering import MOST_UNROLLED, folded_length
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Ends

CPU_LANES = 16
_LONGEST_PAIRING = 512
_LEAST_REUSE = 4
_SMALL_MATRIX = 1024  # bytes
_UNCACHED = 1 << 17  # elements
_ROWS_PER_WORKER = 4
_LEAST_IN_ROWS, _LONGEST_CACHED_ROW = 1 << 15, 1 << 18  # elements, on a CPU
_LONGEST_LONE_ROW = 8192  # which one group of a GPU finishes sooner than several launches would
# The least bytes, and the fewest rows, of a strip: for each worker of a CPU, and for each multiprocessor.
_CPU_STRIP, _GPU_STRIP = (1 << 21, 64), (1 << 21, 16)
_CPU_CACHED, _GPU_CACHED = 1 << 18, 1 << 17  # bytes for each, of which the second-level cache holds twice


class Options(NamedTuple):
    capabilities: Capabilities
    fused: bool

    @property
    def is_simd(self) -> bool:
        return self.capabilities.execution is SIMD_WORKERS

    def ends_of(self, node: Node) -> Ends:
        if not (self.fused and isinstance(node, nodes.PrimitiveCall)):
            return Ends()
        return node.primitive.ends(self.capabilities, *(operand.form for operand in node.operands))

    def fuses_rows(self, rows: int, length: int) -> bool:
        """Whether a team for each row does better than a launch of the whole device for each step."""
        units = self.capabilities.compute_units
        if not self.is_simd:
            return length <= _LONGEST_LONE_ROW or 2 * rows >= units
        is_large = rows >= _ROWS_PER_WORKER * units and rows * length >= _LEAST_IN_ROWS
        return is_large and length <= _LONGEST_CACHED_ROW

    def strip_size(self, type_: Type, length: int, most: int) -> int:
        """How many elements, in rows of this length, keep the device busy and yet fit a CPU's cache.

        They are no more than `most`, unless a second-level cache holds them easily.
        """
        least_bytes, rows = _CPU_STRIP if self.is_simd else _GPU_STRIP
        units = 1 << self.capabilities.compute_units.bit_length() - 1
        cached = units * (_CPU_CACHED if self.is_simd else _GPU_CACHED) // type_.size
        return min(units * max(least_bytes // type_.size, rows * length), max(most, cached))

    def folds_in_thread(self, node: Node) -> bool:
        """Whether a thread for each element of a `Reduce` or a `MatMul` does better than `sb.ops`."""
        length = folded_length(node)
        if isinstance(node, nodes.MatMul):
            is_short = 2 * length <= MOST_UNROLLED and min(node.shape[-2:]) <= MOST_UNROLLED
            if is_short or not (node.type.is_float or node.type.is_integer):
                return True
            if self.is_simd:
                return node.size == 1 or node.size * length <= 4096 or _is_short_contraction(node)
        if length <= MOST_UNROLLED:
            return isinstance(node, nodes.Reduce) or node.size <= 4096
        is_many = node.size >= (CPU_LANES if self.is_simd else self.capabilities.saturating_threads // 2)
        if isinstance(node, nodes.Reduce) and node.op.startswith("arg") and length <= _LONGEST_PAIRING:
            if is_many and pairs_up(node.operands[0], through_folds=True):
                return True
        if not self.is_simd:
            is_filter = is_many and isinstance(node, nodes.Reduce) and _are_windows(node.operands[0])
            return length <= 64 and (node.size <= 1024 or is_filter)
        if node.size * length <= 512:
            return True
        is_wide = max(node.shape, default=0) >= CPU_LANES // 2
        return is_wide and length <= _LONGEST_PAIRING and pairs_up(node.operands[0])


def _is_short_contraction(product: Node) -> bool:
    """Whether it applies a small matrix along one axis of an array, which tiles would have to rearrange."""
    small, large = sorted(product.operands, key=lambda operand: operand.size)
    is_small = max(small.shape) <= MOST_UNROLLED and small.size * small.type.size <= _SMALL_MATRIX
    return is_small and len(small.shape) == 2 and is_shuffled(large)


def is_shuffled(operand: Node) -> bool:
    """Whether it is a matrix only after its axes have been permuted and merged, as `einsum` makes them."""
    source = operand.operands[0] if isinstance(operand, nodes.Reshape) and len(operand.shape) == 2 else None
    walked = [axis.along for axis in source.window if axis.step] if isinstance(source, nodes.View) else []
    return walked != sorted(walked)


def kind_of(node: Node) -> Hashable:
    """What a node is, whatever its sizes."""
    return type(node).__name__, getattr(node, "op", None), node.type, len(node.shape)


def spares_a_matrix(product: Node, users: Mapping[Node, int]) -> bool:
    """Whether a vector multiplies a matrix that would otherwise be computed and stored first."""
    (a, b), (rows, columns) = product.operands, product.shape[-2:]
    if 1 not in (rows, columns) or product.size < CPU_LANES:
        return False
    matrix = a if columns == 1 else b
    while isinstance(matrix, nodes.View | nodes.Reshape) and users[matrix] == 1:
        matrix = matrix.operands[0]
    if users[matrix] != 1:
        return False
    if isinstance(matrix, nodes.Gather):
        return pairs_up(matrix)
    # With f32, twice as many rows at a time would thrash the cache.
    return isinstance(matrix, nodes.Apply) and product.type is F64 and matrix.size >= _UNCACHED


def pairs_up(terms: Node, *, through_folds: bool = False) -> bool:
    """Whether they are computed from far smaller arrays, as distances and convolutions are."""
    waiting, seen = [terms], set[Node]()
    while waiting and len(seen) < 64:
        node = waiting.pop()
        if node not in seen and node.size * _LEAST_REUSE > terms.size:
            is_fold = through_folds and isinstance(node, nodes.Reduce)
            if not (is_fold or isinstance(node, nodes.Apply | nodes.View | nodes.Gather | nodes.Constant)):
                return False
            seen.add(node)
            waiting += node.operands
    return not waiting


def _are_windows(terms: Node) -> bool:
    """Whether they are computed from a gather of a far smaller array, so that neighbours share loads."""
    source = terms
    while isinstance(source, nodes.Apply | nodes.View):
        source = max(source.operands, key=lambda operand: operand.size)
    return isinstance(source, nodes.Gather) and source.size >= terms.size and pairs_up(terms)
