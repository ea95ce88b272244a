"""Judge both modes of a function's derivative: by finite differences, and each mode by the other."""

import numpy as np

import samebits as sb

# Central differences of the fourth order, whose error with this step is about 1e-11 in f64.
_STEP, _STENCIL = 2.0**-14, ((1, 2 / 3), (-1, -2 / 3), (2, -1 / 12), (-2, 1 / 12))


def like(rng, value):
    noise = rng.normal(size=(2, *np.shape(value)))
    return (noise[0] + 1j * noise[1] if np.iscomplexobj(value) else noise[0]).astype(np.asarray(value).dtype)


def inner(xs, ys):
    return sum(np.vdot(x, y).real for x, y in zip(xs, ys, strict=True))


def assert_derivatives(f, *args, device="reference", plain=None, tolerance=1e-7):
    """`f` gives a tuple of arrays. The differences are those of `plain`, if given, which runs in NumPy."""
    rng, function = np.random.default_rng(0), plain or sb.jit(f)

    def at(step):
        return function(*(np.asarray(x + step * t) for x, t in zip(args, tangents, strict=True)))

    @sb.jit
    def both(args, tangents, cotangents):
        return sb.jvp(f, args, tangents)[1], sb.vjp(f, *args)[1](cotangents)

    with sb.device(device):
        tangents = tuple(like(rng, x) for x in args)
        samples = [[weight / _STEP * np.asarray(y) for y in at(k * _STEP)] for k, weight in _STENCIL]
        expected = [sum(terms) for terms in zip(*samples, strict=True)]
        cotangents = tuple(like(rng, y) for y in expected)
        forward, backward = both(args, tangents, cotangents)
    scale = max(np.abs(each).max(initial=1) for each in expected)
    for got, wanted in zip(forward, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, equal_nan=False)
    difference = inner(backward, tangents) - inner(cotangents, forward)
    assert abs(difference) <= 1e-4 * tolerance * scale * sum(map(np.size, expected))
    return backward


def gradient_of(f):
    """A function whose derivatives are second ones of `f`."""

    def loss(args):
        return sum(np.sum(np.sin(y.real) + y.imag * y.real) for y in f(*args))

    return lambda *args: sb.grad(loss)(args)
