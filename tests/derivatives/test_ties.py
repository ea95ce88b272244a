"""Where eigenvalues or singular values are equal, a derivative is right or it is an error."""

import numpy as np
import pytest
import scipy.linalg
from derivatives.judging import assert_derivatives

import samebits as sb

TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
PAIR = TURN * [1.0, 1, 2] @ TURN.T  # two of its values are equal to within rounding
ONE, APART = np.eye(2), np.array([[2.0, 0.5], [0.5, 1]])


def logarithm(a):
    w, v = np.linalg.eigh(a)
    return v * np.log(w) @ v.T


def by_projectors(a):
    w, v = np.linalg.eigh(a)
    return w[0] * (v[:, :1] @ v[:, :1].T) + w[1] * (v[:, 1:] @ v[:, 1:].T)


def in_a_loop(a):
    v, total = np.linalg.eigh(a)[1], np.zeros_like(a)
    for k in range(len(a)):
        total += np.linalg.eigvalsh(a)[k] * np.outer(v[:, k], v[:, k])
    return total


def by_quotients(a):
    v = np.linalg.eigh(a)[1]
    return v * np.log((v * (a @ v)).sum(0)) @ v.T


def vectors(a):
    _, v = np.linalg.eigh(a)
    return v


def from_two_calls(a):
    v = in_a_kernel(vectors)(a)
    return v * np.log(np.linalg.eigvalsh(a))[:, None] @ v.mT


def in_steps(a):
    for _ in range(int(a[0, 0]) + 2):
        w, v = np.linalg.eigh(a)
        a = v * np.exp(w) @ v.T
    return a


def rebuilt(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u @ np.diag(s) @ vh


def pseudoinverse(a):
    return np.linalg.pinv(a)


def corotated(a):
    u, s, vh = np.linalg.svd(a)
    if np.linalg.det(a) < 0:
        u[:, -1] *= -1
        s[-1] *= -1
    return (a - u @ vh) @ a.T * s.prod()


def largest_part(a):
    w, v = np.linalg.eigh(a)
    return w[-1] * np.outer(v[:, -1], v[:, -1])


def in_a_kernel(f):
    helper = sb.func(f)

    @sb.kernel
    def each(a, out):
        out[sb.global_id()] = helper(a[sb.global_id()])

    def launch(a):
        each.launch(a, out := np.zeros_like(a), threads=len(a))
        return out

    return launch


def assert_refused(f, a, where, device="reference"):
    for mode in (lambda: sb.jvp(f, (a,), (a,)), lambda: sb.grad(lambda a: f(a)[..., 0, 1].real.sum())(a)):
        with sb.device(device), pytest.raises(sb.LaunchError, match=where) as caught:
            np.asarray(mode()[0])
        assert "sb.custom_vjp" in str(caught.value) and "= np.linalg." in str(caught.value)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (logarithm, ONE),
        (logarithm, PAIR),
        (by_projectors, ONE.astype(np.float32)),
        (in_a_loop, ONE),
        (by_quotients, ONE),
        (from_two_calls, ONE[None]),
        (in_steps, ONE),
        (in_a_kernel(in_steps), ONE[None]),
        (rebuilt, ONE * 1j),
        (rebuilt, np.outer([1.0, 2, 3], [1, 2])),
    ],
)
def test_weighted_vectors_are_refused_at_a_tie(f, a):
    assert_refused(f, a, "equal eigenvalues")


def test_the_error_names_the_matrix_of_a_batch():
    batch = np.stack([APART, ONE])
    assert_refused(sb.vmap(logarithm), batch, r"element \[1\]")
    assert_refused(in_a_kernel(logarithm), batch, "thread 1 of kernel `each")


@pytest.mark.slow
def test_compiled_code_refuses_a_tie(device):
    batch = np.stack([APART, ONE])
    assert_refused(sb.vmap(logarithm), batch, r"element \[1\]", device)
    assert_refused(in_a_kernel(logarithm), batch, "thread 1 of kernel `each", device)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-2), (np.float64, 1e-5)])
def test_near_a_tie_a_derivative_is_right_or_refused(dtype, tolerance):
    weights = np.random.default_rng(1).normal(size=(3, 3)).astype(dtype)

    @sb.grad
    def of_rotation(a):
        u, _, vh = np.linalg.svd(a)
        return np.sum(u @ vh * weights)

    @sb.grad
    def of_exponential(a):
        w, v = np.linalg.eigh((a + a.T) / 2)
        return np.sum(v * np.exp(w) @ v.T * (weights + weights.T) / 2)

    refused = []
    for gap in np.finfo(dtype).eps * 2.0 ** np.arange(2, 23, 2):
        a = TURN * [1, 1 + gap, 2] @ TURN.T
        s, turned = np.array([1, 1 + gap, 2]), TURN.T @ weights @ TURN
        with sb.device("reference"):
            wanted = TURN @ ((turned - turned.T) / (s + s[:, None])) @ TURN.T
            np.testing.assert_allclose(of_rotation(a.astype(dtype)), wanted, atol=tolerance)
            wanted = scipy.linalg.expm_frechet(a, (weights + weights.T) / 2)[1]
            try:
                np.testing.assert_allclose(of_exponential(a.astype(dtype)), wanted, atol=tolerance)
            except sb.LaunchError:
                refused.append(gap)
    assert refused and max(refused) < 2e-4 and gap not in refused


@pytest.mark.slow
def test_pinv_in_a_kernel_and_second_derivatives_are_refused():
    with sb.device("reference"):
        with pytest.raises(sb.LaunchError, match="equal eigenvalues"):
            np.asarray(sb.grad(lambda a: in_a_kernel(pseudoinverse)(a).sum())(ONE[None]))
        with pytest.raises(sb.LaunchError, match="equal eigenvalues"):
            np.asarray(sb.jacobian(sb.grad(lambda a: np.sum(np.linalg.eigvalsh(a) ** 2)))(ONE))


def test_what_a_tie_does_not_harm():
    def harmless(one, pair):
        w = np.linalg.eigvalsh(pair)
        return corotated(one), pseudoinverse(one), largest_part(pair), np.exp(w).sum(), logarithm(one + APART)

    assert_derivatives(harmless, ONE, PAIR)


@pytest.mark.slow
@pytest.mark.parametrize(("f", "a"), [(corotated, ONE), (largest_part, PAIR), (logarithm, APART)])
def test_what_a_tie_does_not_harm_in_a_kernel(f, a):
    launch = in_a_kernel(f)
    assert_derivatives(lambda a: (launch(a),), a[None])
