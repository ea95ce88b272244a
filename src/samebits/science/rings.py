"""The kernel that checks a ring and makes it ready for clipping.

It becomes a row for each vertex: x, y and z, then the inward normal of the edge that leaves it. Points are
unit vectors on the sphere, and have z = 0 in the plane. They run anticlockwise.
"""

import math

import numpy as np

import samebits as sb
from samebits.science.vectors import cross, dot, minus, moved, own_item, triple

NOT_CONVEX, HAS_OPPOSITE_POINTS = -1, -2  # in place of a ring's size

_DENT = 1e-9  # how far a vertex may be outside an edge, relative to the ring's width
_SHORTEST_ARC = 1e-14  # radians; an edge below this is a repeated vertex
_RADIAN = math.pi / 180


@sb.func
def _length(v):
    return abs(v[0]) + abs(v[1]) + abs(v[2])


@sb.func
def _sin_cos_degrees(angle):
    """Exact at right angles and periodic to the bit, so that a pole, or the date line, is one place."""
    quarters = np.floor(angle / 90 + 0.5)
    rest, quadrant = (angle - 90 * quarters) * _RADIAN, int(quarters) & 3
    sine, cosine = math.sin(rest), math.cos(rest)
    if quadrant & 1:
        sine, cosine = cosine, -sine
    return (-sine, -cosine) if quadrant > 1 else (sine, cosine)


@sb.func
def _point(x, y, spherical: sb.Const):
    if not spherical:
        return x, y, 0.0
    z, radius = _sin_cos_degrees(min(max(y, -90), 90))
    north, east = _sin_cos_degrees(x)
    return radius * east, radius * north, z


@sb.func
def _put(row, v, first=0):
    row[first], row[first + 1], row[first + 2] = v


@sb.func
def _oriented(ring, spherical: sb.Const):
    """Reverse a clockwise ring. Gives its width, and its size: twice the area inside its chords."""
    first = total = triple(ring[0])
    area, width = (0.0, 0.0, 0.0), 0.0
    for k in range(1, len(ring)):
        spoke = minus(triple(ring[k]), first)
        area = moved(area, 1, cross(minus(triple(ring[k - 1]), first), spoke))
        total, width = moved(total, 1, triple(ring[k])), max(width, _length(spoke))
    size = math.sqrt(dot(area, area)) if spherical else abs(area[2])
    # The vertices of a hemisphere cancel, and it stays as it is given.
    if dot(area, total) < -1e-12 * size if spherical else area[2] < 0:
        for k in range(len(ring) // 2):
            one, other = triple(ring[k]), triple(ring[len(ring) - 1 - k])
            _put(ring[k], other)
            _put(ring[len(ring) - 1 - k], one)
    return width, size


@sb.kernel(bounds="unchecked")
def prepare_rings(given, rings, sizes, precision, spherical: sb.Const):
    """`precision` is that of the type in which the user had the coordinates."""
    i = own_item()
    ring, reach = rings[i], 0.0
    for k in range(len(ring)):
        x, y = given[i, k, 0], given[i, k, 1]
        _put(ring[k], _point(x, y, spherical))
        reach = max(reach, abs(x), abs(y))
    rounding = 4 * (precision * reach * _RADIAN + 2.0**-52) if spherical else 4 * precision * reach
    width, size = _oriented(ring, spherical)
    for k in range(len(ring)):
        start, end = triple(ring[k]), triple(ring[k + 1 if k + 1 < len(ring) else 0])
        edge = minus(end, start)
        normal, depth = cross(start, edge) if spherical else (-edge[1], edge[0], 0.0), 0.0
        for other in range(len(ring)):
            depth = min(depth, dot(normal, minus(triple(ring[other]), start)))
        if depth < -(2 * rounding + _DENT * _length(edge)) * width:
            size = min(size, NOT_CONVEX)
        if spherical and _length(moved(start, 1, end)) < 1e-9:
            size = HAS_OPPOSITE_POINTS
        # Between two roundings of one vertex, an edge may point anywhere.
        is_noise = (_length(edge) <= rounding and depth < 0) or (spherical and _length(edge) < _SHORTEST_ARC)
        _put(ring[k], (0.0, 0.0, 0.0) if is_noise else normal, 3)
    sizes[i] = size
