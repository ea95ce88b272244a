"""sb.overlap_area against exact fractions, closed forms on the sphere, and conservation."""

from fractions import Fraction
from math import pi

import numpy as np
import pytest

import samebits as sb

VERTICES = 6  # every ring is padded to this, so that few kernels are compiled


def padded(ring):
    return np.array([*ring, *[ring[-1]] * (VERTICES - len(ring))], float)


def box(x0, y0, x1, y1):
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def overlaps(pairs, manifold, device="cpu"):
    a, b = (np.array([padded(pair[side]) for pair in pairs]) for side in (0, 1))
    return sb.overlap_area(a, b, manifold, device=device)


def every_way(cases):
    """Each case with its rings swapped, reversed and started elsewhere."""
    for a, b, area in cases:
        yield from ((a, b, area), (b, a, area), (a[::-1], b, area), (a[1:] + a[:1], b[::-1], area))


def exact_overlap(a, b):
    """The hull of the corners of the intersection, in fractions. The rings run anticlockwise."""
    a, b = ([tuple(map(Fraction, point)) for point in ring] for ring in (a, b))

    def turn(p, q, r):
        return (q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0])

    def edges(ring):
        return list(zip(ring, ring[1:] + ring[:1], strict=True))

    points = set(a + b)
    for p, q in edges(a):
        for r, s in edges(b):
            if across := turn(r, s, p) - turn(r, s, q):
                points.add(tuple(u + turn(r, s, p) / across * (v - u) for u, v in zip(p, q, strict=True)))
    points = sorted(x for x in points if all(turn(p, q, x) >= 0 for p, q in edges(a) + edges(b)))
    hull = []
    for half in (points, points[::-1]):
        chain = []
        for point in half:
            while len(chain) > 1 and turn(*chain[-2:], point) <= 0:
                chain.pop()
            chain.append(point)
        hull += chain[:-1]
    return float(sum(turn((0, 0), p, q) for p, q in edges(hull)) / 2)


def random_ring(rng):
    angles = np.sort(rng.uniform(0, 2 * pi, rng.integers(3, VERTICES + 1)))
    ring = np.stack([np.cos(angles), np.sin(angles)], -1) * rng.uniform(0.5, 2, 2) + rng.uniform(-1, 1, 2)
    return np.round(ring, 9).tolist()


def grid(xs, ys):
    return np.array([padded(box(*low, *high)) for low, high in _corners(xs, ys)])


def _corners(xs, ys):
    return [((xs[i], ys[j]), (xs[i + 1], ys[j + 1])) for j in range(len(ys) - 1) for i in range(len(xs) - 1)]


def test_random_rings_agree_with_fractions(device):
    rng = np.random.default_rng(0)
    pairs = [(random_ring(rng), random_ring(rng)) for _ in range(40)]
    found = overlaps(pairs, "planar", device)
    assert np.allclose(found, [exact_overlap(a, b) for a, b in pairs], rtol=0, atol=1e-14)
    assert sb.fingerprint(found) == "bc972795e1c5c7de225f275a6779d7d1ae6a58f80133e4adde52c55cbd6b8cce"


def test_planar_rings_that_touch_coincide_or_have_no_area(device):
    unit, far = box(0, 0, 1, 1), 2.0**40
    cases = [
        (unit, unit, 1),
        (unit, box(0.5, 0.5, 2, 2), 0.25),
        (unit, box(-1, -1, 2, 2), 1),
        (unit, box(1, 0, 2, 1), 0),
        (unit, box(1, 1, 2, 2), 0),
        (unit, box(5, 5, 6, 6), 0),
        (unit, [(0.5, 0.5)], 0),
        (unit, [(-1, 0.5), (2, 0.5)], 0),
        (unit, [(-1, -1), (0.5, 0.5), (2, 2)], 0),
        ([(0, 0)], [(0, 0)], 0),
        (unit, [(0, 0), (0, 0), (1, 0), (1, 0), (1, 1), (0, 0)], 0.5),
        (unit, [(0, 0), (0.5, 0), (1, 0), (1, 1), (0, 1)], 1),
        ([(0, 0), (0.3, 0.1), (0, 1)], [(0, 0), (1, 0), (0.9, 0.3)], 0),
        (box(far, far, far + 1, far + 1), box(far + 0.5, far, far + 2, far + 1), 0.5),
        (unit, box(-1, 0, 2, 2.0**-40), 2.0**-40),
    ]
    cases = list(every_way(cases))
    assert overlaps(cases, "planar", device).tolist() == [area for *_, area in cases]


def test_a_ring_closed_by_a_rounded_copy_of_its_first_vertex():
    for dx, dy in [(1, 1), (-1, 1), (-1, -2), (1, -1)]:
        ring = [*box(1, 1, 4, 4), (1 + dx * 2.0**-52, 1 + dy * 2.0**-52)]
        assert overlaps([(ring, box(0, 0, 2, 2))], "planar") == pytest.approx(1, abs=1e-14)


def test_closed_forms_on_the_sphere(device):
    def cap(west, east):
        return [(west, 0), (east, 0), (east, 90), (west, 90)]

    def lune(west, east):
        return [(0, 90), (west, 0), (0, -90), (east, 0)]

    corner = np.degrees(np.arctan(0.5**0.5))
    top_face = [(45, corner), (135, corner), (225, corner), (-45, corner)]
    cases = [
        (cap(0, 90), cap(0, 90), pi / 2),
        (cap(0, 90), cap(60, 120), pi / 6),
        (cap(0, 90), cap(90, 180), 0),
        (cap(0, 90), cap(180, 270), 0),
        (cap(0, 90), [(0, 0), (90, 0), (0, -90)], 0),
        (cap(170, -170), cap(-185, -175), pi / 18),
        (cap(350, 10), cap(720, 740), pi / 18),
        (top_face, top_face, 4 * pi / 6),
        (top_face, cap(0, 90), pi / 6),
        (lune(0, 120), lune(90, 180), pi / 3),
        (lune(0, 120), cap(-30, 30), pi / 6),
        (cap(0, 90), [(10, 10), (20, 10)], 0),
        (cap(0, 90), [(0, 90), (50, 90), (100, 90)], 0),
        (box(10, 10, 20, 20), box(-170, -20, -160, -10), 0),
        (box(10, 10, 20, 20), box(20, 5, 30, 17), 0),
    ]
    cases = list(every_way(cases))
    north, east = [(0, 0), (120, 0), (240, 0)], [(0, 0), (0, -60), (180, -30), (180, 30), (0, 60)]
    cases += [(north, north, 2 * pi), (north, east, pi), (east, north, pi), (north, top_face, 4 * pi / 6)]
    found = overlaps(cases, "spherical", device)
    assert np.allclose(found, [area for *_, area in cases], rtol=1e-14, atol=0)
    assert sb.fingerprint(found) == "e3eea9a719e8d8f9e019ac7e47432ac175dcaca5b3d85bfcd81a9911b9dd6bec"


def test_a_cell_of_one_metre_keeps_its_digits():
    side = 1e-5
    cell = box(100, 60, 100 + side, 60 + side)
    area = np.radians(side) ** 2 * np.cos(np.radians(60 + side / 2))
    assert overlaps([(cell, box(90, 50, 110, 70))], "spherical") == pytest.approx(area, rel=1e-7, abs=0)


@pytest.mark.parametrize("manifold", ["planar", "spherical"])
def test_regridding_conserves_area(manifold):
    fine = grid(np.linspace(-180, 180, 25), np.linspace(-90, 90, 13))
    west = -180 if manifold == "planar" else 7.3
    coarse = grid(np.linspace(west, west + 360, 8), np.linspace(-90, 90, 6))
    shared = sb.overlap_area(fine[:, None], coarse, manifold)
    assert shared.sum() == pytest.approx(360 * 180 if manifold == "planar" else 4 * pi, rel=1e-14)
    assert np.allclose(shared.sum(1), sb.overlap_area(fine, fine, manifold), rtol=1e-13, atol=0)
    assert np.allclose(shared.sum(0), sb.overlap_area(coarse, coarse, manifold), rtol=1e-13, atol=0)


def test_one_pair_many_vertices_and_f32():
    angles = np.linspace(0, 2 * pi, 201, dtype=np.float32)
    circle = np.stack([np.cos(angles), np.sin(angles)], -1)
    area = sb.overlap_area(circle, np.float32(box(0, 0, 2, 2)))
    assert (area.shape, area.dtype) == ((), np.float32)
    assert area == pytest.approx(25 * np.sin(2 * pi / 200), rel=1e-5)


def test_it_works_under_jit_and_vmap():
    cells, window = grid(np.arange(4.0), np.arange(3.0)), padded(box(0.5, 0.5, 2.25, 3))
    shares = sb.jit(sb.vmap(lambda cell: sb.overlap_area(cell, window)))(cells)
    assert shares.tolist() == [0.25, 0.5, 0.125, 0.5, 1, 0.25]


@pytest.mark.parametrize(
    ("ring", "manifold", "message"),
    [
        ([(0, 0), (2, 0), (1, 1), (2, 2), (0, 2)], "planar", "a ring of `b` is not convex"),
        ([(0, 0), (1, 1), (1, 0), (0, 1)], "planar", "not convex"),
        ([(0, 0), (1, 1), (1, 0), (0, 1)], "spherical", "not convex"),
        ([(0, 0), (1, 0), (1, 1), (np.nan, np.nan)], "planar", "the coordinate nan"),
        (box(0, 100, 10, 110), "spherical", "the latitude 100"),
        (box(0, -90, 10, 90), "spherical", "opposite points"),
        (box(0, 0, 1, 1), "torus", "'torus' is not known"),
    ],
)
def test_bad_rings(ring, manifold, message):
    with pytest.raises(sb.LaunchError, match=f"test_overlap.py.*{message}"):
        overlaps([(box(0, 0, 1, 1), ring)], manifold)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((4, 3), (4, 2), "has the shape"),
        ((2, 4, 2), (3, 4, 2), "do not pair up"),
        ((700, 2), (4, 2), "limit"),
    ],
)
def test_bad_shapes(a, b, message):
    with pytest.raises(sb.LaunchError, match=message):
        sb.overlap_area(np.zeros(a), np.zeros(b))
