"""`sb.overlap_area`: check and orient each ring once, then clip each pair."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.backends.protocol import Device
from samebits.errors import LaunchError
from samebits.ir.types import F64
from samebits.runtime.array import Array
from samebits.science.arguments import float_type, numeric
from samebits.science.clipping import overlap_pairs
from samebits.science.rings import HAS_OPPOSITE_POINTS, NOT_CONVEX, prepare_rings
from samebits.source import caller_span
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import AlongLastAxes, Form
from samebits.tracing import Tracer, require
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.tracer import result

MOST_VERTICES = 672  # of a pair; the kernel's two local arrays must hold them all

_SPARE_VERTICES = 8  # for long edges that are split
_PAST_THE_POLE = 90.0001  # degrees; less is taken for rounding


@numeric(2)
def overlap_area(a: Any, b: Any, manifold: str = "planar") -> Any:
    """The area that convex rings share. Each is `[..., V, 2]`, and the leading axes broadcast.

    Rings may run either way, and are padded by repeating a vertex. With `manifold="spherical"`, vertices are
    longitude and latitude in degrees, edges are great circles, and the result is in steradians.

    >>> square = np.array([[0.0, 0.0], [2.0, 0.0], [2.0, 2.0], [0.0, 2.0]])
    >>> print(sb.overlap_area(square, square + [1.0, 0.5]))
    1.5
    """
    if manifold not in ("planar", "spherical"):
        raise _error(f"manifold={reprlib.repr(manifold)} is not known", 'pass "planar" or "spherical"')
    for name, rings in (("a", a), ("b", b)):
        if rings.ndim < 2 or rings.shape[-1] != 2 or rings.shape[-2] < 1:
            fix = "pass rings of shape [..., vertices, 2]"
            raise _error(f"`{name}` has the shape {rings.shape}", fix)
    try:
        shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        why = f"rings of the shapes {a.shape} and {b.shape} do not pair up"
        raise _error(why, "for every pair, pass a[:, None] and b[None, :]") from None
    if (vertices := a.shape[-2] + b.shape[-2]) > MOST_VERTICES:
        why = f"a pair has {vertices} vertices, and the limit is {MOST_VERTICES}"
        raise _error(why, "cut the rings into pieces, and add up the pieces' overlaps")

    spherical = manifold == "spherical"
    operands = [
        builder().reshape(node, (1,) * (len(shape) + 2 - given.ndim) + node.shape)  # as a batch needs them
        for name, given in (("a", a), ("b", b))
        for node in _prepared(given, name, spherical)
    ]
    (areas,) = builder().primitive(OverlapArea(spherical), *operands)
    return result(builder().cast(areas, element_type(float_type(a, b))))


def _error(why: str, fix: str) -> LaunchError:
    return LaunchError(f"sb.overlap_area: {why}", caller_span(), fix)


def _prepared(given: Any, name: str, spherical: bool) -> tuple[Node, Node]:
    """Rings as `overlap_pairs` takes them, and their sizes."""
    precision = 2.0**-52 if float_type(given) == np.float64 else 2.0**-23
    why = f"sb.overlap_area: `{name}` has the coordinate {{value}}{{element}}"
    given = require(np.isfinite(given), why, "pad a ring by repeating a vertex", given.astype(np.float64))
    if spherical:
        why = f"sb.overlap_area: `{name}` has the latitude {{value}}{{element}}"
        is_longitude = np.array([True, False])
        fix = "give each vertex as (longitude, latitude), in degrees"
        given = require((abs(given) < _PAST_THE_POLE) | is_longitude, why, fix, given)

    rings, sizes = map(Tracer, builder().primitive(PrepareRings(precision, spherical), given.node))
    why = f"sb.overlap_area: a ring of `{name}` has an edge between opposite points of the sphere{{element}}"
    fix = "add a vertex to say which way round it goes"
    sizes = require(np.not_equal(sizes, HAS_OPPOSITE_POINTS), why, fix, sizes) if spherical else sizes
    why = f"sb.overlap_area: a ring of `{name}` is not convex{{element}}"
    fix = "list each ring's vertices in order around it, and cut a ring with a dent into convex pieces"
    return rings.node, require(np.not_equal(sizes, NOT_CONVEX), why, fix, sizes).node


class PrepareRings(AlongLastAxes):
    precision: float
    spherical: bool

    def results(self, *operands: Form) -> list[Form]:
        shape = operands[0].shape
        return [Form(F64, (*shape[:-1], 6)), Form(F64, shape[:-2])]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        arrays = _rows((*operands, *results), (2, 2, 0))
        prepare_rings.launch(*arrays, self.precision, self.spherical, **_options(device, len(arrays[0])))


class OverlapArea(AlongLastAxes):
    """Operands: prepared rings and their sizes, twice."""

    spherical: bool

    def results(self, *operands: Form) -> list[Form]:
        return [Form(F64, np.broadcast_shapes(operands[1].shape, operands[3].shape))]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        (a, a_sizes, b, b_sizes), (areas,) = operands, results
        steps = [np.broadcast_to(np.empty(x.shape, np.int8), areas.shape).strides for x in (a_sizes, b_sizes)]
        axes = np.array([areas.shape, *steps], np.int64).T[::-1].tolist()
        axes += [[1, 0, 0]] * (2 - len(axes))  # one pair, a list of them and a table share a kernel
        needed = max(a.shape[-2] + b.shape[-2] + _SPARE_VERTICES, 32)
        capacity = min(1 << (needed - 1).bit_length(), MOST_VERTICES + _SPARE_VERTICES)
        arguments = *_rows((*operands, areas), (2, 0, 2, 0, 0)), tuple(map(tuple, axes))
        overlap_pairs.launch(*arguments, capacity, self.spherical, **_options(device, areas.size))


def _options(device: Device, threads: int) -> dict[str, Any]:
    """Each ring takes its own branches, which a CPU's vectors do badly."""
    group_size = 1 if device.capabilities.execution is SIMD_WORKERS else 128
    return {"threads": threads, "group_size": group_size, "device": device}


def _rows(arrays: Sequence[Array], kept: Sequence[int]) -> list[Array]:
    """Each array with its leading axes made one, and that many left after it."""
    pairs = zip(arrays, kept, strict=True)
    return [array.reshape(-1, *array.shape[array.ndim - axes :]) for array, axes in pairs]
