"""Programs whose arrays grow, shrink and are cut by the data, against NumPy."""

import numpy as np
import pytest
from device_names import COMPILED
from tape.random_nests import nests_chosen_at_random
from tracing.agreement import agrees, assert_same

import samebits as sb
from samebits.backends.capabilities import SIMD_WORKERS

compiled = pytest.mark.parametrize("device", COMPILED, indirect=True)  # the reference is slow

RNG = np.random.default_rng(3)


def ring_means(values, distances):
    means = np.zeros(20)
    for ring in range(20):
        means[ring] = values[(distances >= ring / 20) & (distances < (ring + 1) / 20)].mean()
    return means


def medians(values, starts):
    found = np.zeros(len(starts) - 1)
    for k in range(len(found)):
        part = values[starts[k] : starts[k + 1]]
        if part.size:
            found[k] = np.median(part)
    return found


def close_pairs(points):
    rows, partners = [], []
    for i in range(len(points)):
        near = np.flatnonzero(abs(points[i + 1 :] - points[i]) < 0.02) + i + 1
        rows.append(np.full((len(near), 2), i))
        partners.append(near)
    return np.vstack(rows), np.concatenate(partners), partners, partners[-9].sum()


def attend(weights, x):
    cache = np.zeros((0, 4))
    for _ in range(300):
        cache = np.vstack([cache, weights @ x])
        scores = np.exp(cache @ x)
        x = np.tanh(scores @ cache / scores.sum() + x)
    return x, cache


def escape_times(c):
    times, places, z = np.zeros(len(c), int), np.arange(len(c)), np.zeros(len(c))
    for turn in range(40):
        if not len(z):
            break
        z = z * z + c
        gone = abs(z) > 2
        times[places[gone]] = turn
        z, c, places = z[~gone], c[~gone], places[~gone]
    return times, z


def primes(is_prime):
    p = 2
    while p * p < len(is_prime):
        if is_prime[p]:
            is_prime[p * p :: p] = False
        p += 1
    return np.nonzero(is_prime)[0][2:].tolist()


def run_totals(x):
    return [part.sum() for part in np.split(x, np.flatnonzero(np.diff(x) < 0) + 1)]


def stretched(rows, weights):
    total, i = np.zeros(1), 0
    while rows[i, 0] < 0.9:
        total = total + rows[i] * rows[i, i : i + 1] * (weights if i % 2 else np.ones(1))
        i += 1
    return total


def halved_after_filtering(x, rounds):
    kept = x
    for _ in range(rounds):
        kept = kept[kept > kept.mean()]
    kept[kept > 1] /= 2  # in `x` itself if there was no round
    x += 1
    return kept + 0


def sorted_above(values, least):
    kept = values[values > least]
    return np.sort(kept), np.argsort(kept, kind="stable")


PROGRAMS = [
    (ring_means, RNG.random(30_000), RNG.random(30_000) ** 9),  # the first ring outgrows its share
    (medians, RNG.random(300), np.sort(RNG.integers(0, 30, 20)) * 10),
    (close_pairs, RNG.random(60)),
    (attend, RNG.normal(size=(4, 4)) / 9, RNG.random(4)),
    (escape_times, np.linspace(-2.5, 1, 90)),
    (run_totals, RNG.random(30)),
    (stretched, np.linspace(0, 1, 400).reshape(20, 20), RNG.random(20)),
    (halved_after_filtering, np.arange(9.0), np.int64(0)),
    (halved_after_filtering, np.arange(9.0), np.int64(2)),
    (primes, np.ones(500, bool)),
    (sorted_above, RNG.random(8192), 0.95),
    (sorted_above, RNG.random(8192), 0.5),
]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[0].__name__)
@compiled
@pytest.mark.slow
def test_a_program(program, device):
    agrees(*program, device=device, exact=False)


@pytest.mark.parametrize("seed", range(6))
def test_selections_in_one_kernel(seed, device):
    def ranked(values, labels):
        totals = np.zeros(9)
        for label in range(9):
            chosen = values[labels == label]
            totals[label] = (chosen * np.arange(len(chosen))).sum()
        return totals

    with nests_chosen_at_random(seed, SIMD_WORKERS if device == "reference" and seed % 2 else None):
        agrees(ranked, np.arange(70.0), np.arange(70) ** 2 % 11, device=device)


def test_a_selection_sums_as_a_fixed_array_does(device):
    x = RNG.normal(size=700) * 10.0 ** RNG.integers(-9, 9, 700)
    assert_same(sb.jit(lambda x: x[x > 0].sum(), device=device)(x), sb.ops.sum(x[x > 0]))


def test_device_arrays_come_back_with_their_real_length(device):
    x = sb.asarray([3.0, -1, 3, 2], device=device)
    kept, (values, counts) = sb.jit(lambda x: (x[x > 0], np.unique(x, return_counts=True)))(x)
    assert type(kept) is sb.Array and kept.tolist() == [3, 3, 2]
    assert (values.tolist(), counts.tolist(), np.flatnonzero(x > 2).tolist()) == (
        [-1, 2, 3],
        [1, 1, 2],
        [0, 2],
    )


@pytest.mark.parametrize("start", [-9, -2, 0, 3, 4, 7])
def test_a_slice_clips(start):
    agrees(lambda a, p: (a[p : p + 3] + 0, a[p : p + 3].sum()), np.arange(5.0), np.int64(start))


def test_unpacking_checks_the_length():
    def gap(a, p):
        x, y = a[p : p + 2]
        return x - y

    agrees(gap, np.arange(5.0), np.int64(3))
    with pytest.raises(ValueError, match="length 1"):
        sb.jit(gap)(np.arange(5.0), np.int64(4))


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda a, p: sb.vmap(lambda q: a[q : q + 2])(p), [[1, 2], [3, 4]]),
        (lambda a, p: sb.loop(2, lambda i, row: a[p[i] : p[i] + 2], np.zeros(2)), [3, 4]),
        (lambda a, p: sb.cond(a[1] > 0, lambda: a[p[0] : p[0] + 2], lambda: a[:2]), [1, 2]),
        (lambda a, p: sb.sweep(lambda s, q: (s, a[q : q + 2]), 0, p)[1], [[1, 2], [3, 4]]),
    ],
)
def test_a_slice_that_needs_a_fixed_length_must_fit(function, wanted):
    jitted = sb.jit(function, device="reference")
    assert jitted(np.arange(5.0), np.array([1, 3])).tolist() == wanted
    with pytest.raises(sb.BoundsError, match="slice of fixed length"):
        jitted(np.arange(5.0), np.array([4, 3]))


def test_a_captured_mask_that_changes_stops_tracing():
    levels, jitted = np.arange(12.0), sb.jit(lambda: np.append(levels[levels > 5], 0), device="reference")
    for _ in range(12):  # the eighth trace would warn
        levels -= 0.9 * (levels > 0)
        levels[:] = np.roll(levels, 1) + 0.3
        assert_same(jitted(), np.append(levels[levels > 5], 0))


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: x[x > 9].max(), ValueError),
        (lambda x: x[x > 9].argmin(), ValueError),
        (lambda x: x[x > 9][0], IndexError),
        (lambda x: x[x > 0] + x[x > 1], ValueError),
        (lambda x: x[x > 0].reshape(2, -1), ValueError),
        (lambda x: x[1:][x[x > 1] > 2], IndexError),
        (lambda x: x[:: x.argmin()], ValueError),
        (lambda x: np.ones(x.argmin() - 1), ValueError),
    ],
)
def test_a_fault_is_of_numpys_class(function, kind, device):
    with pytest.raises(kind):
        function(np.arange(4.0))
    with pytest.raises(kind) as caught:
        sb.jit(function, device=device)(np.arange(4.0))
    assert caught.value.where[:2] == (__file__, function.__code__.co_firstlineno) and caught.value.fix


def test_a_ravel_that_may_be_a_view_never_goes_stale_silently():
    def late_read(a, ends):
        flat = a[:, : ends[0]].ravel()
        a[0, 0] = 9
        return flat.sum()

    with pytest.raises(sb.CompileError, match="another name"):
        sb.jit(late_read)(np.ones((2, 3)), np.array([3]))
