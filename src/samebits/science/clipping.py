"""The kernel that clips one convex ring by another, after Sutherland and Hodgman. See `rings.py`."""

import math

import samebits as sb
from samebits.science.vectors import cross, dot, minus, moved, own_item, triple, unit

# A point this near an edge, relative to its coordinates, is on it.
_ROUNDING = 2.0**-50


@sb.func
def _append(ring, count, point):
    """Only rounding could overfill the ring, with points that add no area."""
    ring[min(count, len(ring) - 1)] = point
    return min(count + 1, len(ring))


@sb.func
def _depth(point, anchor, normal, spherical: sb.Const):
    """How far inside an edge the point is, times the edge's length."""
    depth = dot(normal, minus(point, anchor))
    if spherical:
        noise = abs(normal[0]) + abs(normal[1]) + abs(normal[2])
    else:
        noise = sum(abs(normal[axis]) * max(abs(point[axis]), abs(anchor[axis])) for axis in (0, 1))
    return depth if abs(depth) > _ROUNDING * noise else 0.0


@sb.func
def _split_long_edge(ring, count, end, normal):
    """Opposite points do not say which way round the edge between them goes, so give it a third."""
    leaving = triple(ring[(end - 1) % count])
    if dot(leaving, triple(ring[end % count])) > -0.5 or count == len(ring):
        return count
    for k in range(count, end, -1):
        ring[k] = triple(ring[k - 1])
    ring[end] = unit(cross(normal, leaving))
    return count + 1


@sb.func
def _clip(ring, count, kept, anchor, normal, spherical: sb.Const):
    """Write the part of `ring` that is inside one edge to `kept`, and give its number of vertices."""
    total, gap, has_inside = 0, -1, False
    last = triple(ring[count - 1])
    last_depth = _depth(last, anchor, normal, spherical)
    for k in range(count):
        point = triple(ring[k])
        depth = _depth(point, anchor, normal, spherical)
        if min(depth, last_depth) < 0 < max(depth, last_depth):
            crossing = moved(last, last_depth / (last_depth - depth), minus(point, last))
            total = _append(kept, total, unit(crossing) if spherical else crossing)
        if depth >= 0:
            total = _append(kept, total, point)
        else:
            gap = total
        has_inside |= depth > 0
        last, last_depth = point, depth
    if gap >= 0 and not has_inside:
        return 0
    if spherical and gap >= 0:
        return _split_long_edge(kept, total, gap, normal)
    return total


@sb.func
def _planar_area(ring, count):
    first, twice = triple(ring[0]), 0.0
    for k in range(2, count):
        twice += cross(minus(triple(ring[k - 1]), first), minus(triple(ring[k]), first))[2]
    return twice / 2


@sb.func
def _spherical_area(ring, count):
    """Triangles about a central point, each by the formula of Van Oosterom and Strackee."""
    centre = (0.0, 0.0, 0.0)
    for k in range(count):
        start, end = triple(ring[k - 1 if k else count - 1]), triple(ring[k])
        centre = moved(moved(centre, 1, end), 1, cross(start, end))  # a hemisphere's vertices cancel
    centre, half = unit(centre), 0.0
    for k in range(count):
        start, end = triple(ring[k - 1 if k else count - 1]), triple(ring[k])
        volume = dot(centre, cross(minus(start, centre), minus(end, centre)))
        half += math.atan2(volume, 1 + dot(centre, start) + dot(start, end) + dot(end, centre))
    return 2 * half


@sb.func
def _either(first, a, b, vertex, column):
    if first:
        return triple(a[vertex], column)
    return triple(b[vertex], column)


@sb.kernel(bounds="unchecked")
def overlap_pairs(a, a_sizes, b, b_sizes, areas, axes, capacity: sb.Const, spherical: sb.Const):
    """`axes` has each axis of the pairs, the last first: its extent, and its steps through `a` and `b`."""
    rest, i, j = own_item(), 0, 0
    for extent, a_step, b_step in axes:
        rest, position = divmod(rest, extent)
        i, j = i + position * a_step, j + position * b_step

    # The smaller ring is the one to clip: that rounds least, and a ring with no area has no edges to clip by.
    clips_a = a_sizes[i] <= b_sizes[j]
    origin = (0.0, 0.0, 0.0) if spherical else _either(clips_a, a[i], b[j], 0, 0)
    rings, side = sb.local((2, capacity, 3), sb.f64), 0
    count = a.shape[1] if clips_a else b.shape[1]
    for k in range(count):
        rings[0, k] = minus(_either(clips_a, a[i], b[j], k, 0), origin)
    for k in range(b.shape[1] if clips_a else a.shape[1]):
        anchor = minus(_either(clips_a, b[j], a[i], k, 0), origin)
        normal = _either(clips_a, b[j], a[i], k, 3)
        count = _clip(rings[side], count, rings[1 - side], anchor, normal, spherical)
        side = 1 - side
        if count == 0:
            break
    area = 0.0
    if count > 2 and min(a_sizes[i], b_sizes[j]) > 0:
        area = _spherical_area(rings[side], count) if spherical else _planar_area(rings[side], count)
    areas[own_item()] = area if area > 0 else 0.0
