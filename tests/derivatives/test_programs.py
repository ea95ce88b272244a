"""Gradients of whole programs: against NumPy's differences and PyTorch, their bits, and their memory."""

import numpy as np
import pytest
from derivatives.programs import PROGRAMS
from derivatives.random_derivatives import check_seed
from device_names import compiled_devices

import samebits as sb
from benchmarks import gradient_programs
from samebits.tape.derivatives import checkpoints

_QUICK = "sparse_relaxation", "newton"


def gradient_of(name):
    f, args, others = PROGRAMS[name]
    return sb.grad(f, tuple(range(len(args)))), (*args, *others)


@compiled_devices
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in _QUICK else pytest.mark.slow) for name in PROGRAMS]
)
def test_a_gradient_predicts_numpys_differences(name, device):
    (f, args, others), (gradient, given) = PROGRAMS[name], gradient_of(name)
    rng, step = np.random.default_rng(1), 1e-6
    moves = [rng.normal(size=each.shape) for each in args]
    with sb.device(device):
        before = sb.fingerprint(given)
        found = gradient(*given)
        assert sb.fingerprint(given) == before
    ahead, behind = (
        f(*(x + h * move for x, move in zip(args, moves, strict=True)), *others) for h in (step, -step)
    )
    predicted = sum(np.sum(each * move) for each, move in zip(found, moves, strict=True))
    assert predicted == pytest.approx((ahead - behind) / (2 * step), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gauss_seidel", "cholesky"])
def test_stores_in_place_against_pytorch(name, monkeypatch):
    """PyTorch forbids a store into what it has saved, so here it saves copies."""
    torch = pytest.importorskip("torch")
    (f, args, _), (gradient, given) = PROGRAMS[name], gradient_of(name)
    found, tensors = gradient(*given), [torch.tensor(each, requires_grad=True) for each in args]
    monkeypatch.setitem(f.__globals__, "np", torch)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        wanted = torch.autograd.grad(f(*(each.clone() for each in tensors)), tensors)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-13)


@pytest.mark.slow
def test_a_network_against_pytorch():
    torch = pytest.importorskip("torch")
    layers, x, labels = gradient_programs.mlp_arguments(24, (20, 17, 5))
    w, b, v, c = tensors = [torch.tensor(each, requires_grad=True) for layer in layers for each in layer]
    loss = torch.nn.functional.cross_entropy(
        torch.relu(torch.tensor(x) @ w + b) @ v + c, torch.tensor(labels)
    )
    first, second = sb.grad(gradient_programs.mlp_loss)(layers, x, labels)
    for ours, theirs in zip((*first, *second), torch.autograd.grad(loss, tensors), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 7))])
def test_the_modes_agree_on_random_tapes(first):
    assert sum(map(check_seed, range(first, first + 3))) >= 2


def pendulums(angle, steps):
    speed = np.zeros_like(angle)
    for _ in range(steps):
        speed -= 0.01 * np.sin(angle - np.roll(angle, 1))
        angle = angle + 0.01 * speed
    return angle @ angle


def until_done(angle, end):
    speed, time = np.zeros_like(angle), 0.0
    while time < end:
        speed -= 0.01 * np.sin(angle - np.roll(angle, 1))
        angle, time = angle + 0.01 * speed, time + 1
    return angle @ angle


def states_kept(gradient, angle, steps):
    return gradient.explain(angle, steps).temporary_bytes / (2 * angle.nbytes)


def test_memory_grows_with_the_root_of_the_turns(capsys):
    with sb.device("reference"):
        short, long = (states_kept(sb.grad(pendulums), np.zeros(4096), n) for n in (10_000, 160_000))
    assert short < 300
    assert long < 4.1 * short


@compiled_devices
@pytest.mark.slow
def test_checkpoints_change_no_bit(device, monkeypatch, capsys):
    angle = np.linspace(0, 2, 1024)
    with sb.device(device):
        counted, open_ended = sb.grad(pendulums), sb.grad(until_done)
        found = [
            sb.grad(pendulums)(angle, 10_007),
            counted(angle, np.int64(10_007)),
            open_ended(angle, 10_007.0),
        ]
        assert states_kept(counted, angle, np.int64(1)) < 300
        assert states_kept(open_ended, angle, 1.0) < 300
        monkeypatch.setattr(checkpoints, "_FEW_STATES", 1 << 20)
        assert set(map(sb.fingerprint, found)) == {sb.fingerprint(sb.grad(pendulums)(angle, 10_007))}


def relaxed(u):
    for i in range(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            if u[i, j] > 0:
                u[i, j] = u[i - 1, j] * u[i, j + 1]
    return u.sum()


def test_a_short_inner_loop_saves_what_it_reads_of_the_outer_state(capsys):
    n = 20_000
    starts, columns = np.arange(n + 1) * 5, np.arange(5 * n) % n
    explanation = gradient_of("sparse_relaxation")[0].explain(np.ones(5 * n), np.ones(n), starts, columns)
    assert explanation.temporary_bytes < 5 * columns.nbytes


def test_a_nest_that_stores_elements_saves_elements(capsys):
    u = np.ones((300, 300))
    explanation = sb.grad(relaxed).explain(u)
    assert explanation.temporary_bytes < 6 * u.nbytes
    assert explanation.kernels < 10 and "times" not in explanation.text  # no launch is repeated


@pytest.mark.slow
def test_gradients_run_under_the_checker_the_verifier_and_plans():
    gradient, (speed, u, _) = gradient_of("wave")
    with sb.checking():
        wanted = gradient(speed, u, 9)
    assert sb.verify(gradient, speed, u, 9).ok

    @sb.jit
    def descend(speed):
        speed -= 1e-3 * gradient(speed, u, 9)[0]

    moved = sb.asarray(speed.copy())
    with sb.record() as plan:
        descend(moved)
    plan.run()
    assert np.array_equal(moved, speed - 1e-3 * wanted[0])


@pytest.mark.slow
def test_a_recorded_gradient_of_too_long_a_loop_is_refused_with_a_remedy_that_works():
    def unbounded(x, turns):
        while turns > 0:
            x, turns = np.sin(x), turns - 1
        return x

    def bounded(x, turns):
        for turn in range(20_000):
            if turn < turns:
                x = np.sin(x)
        return x

    def replayed(function):
        @sb.jit
        def slope(x, turns):
            x[0] = sb.grad(function)(x[0], turns[0])

        x, turns = sb.asarray([1.0]), sb.asarray([16_385])
        with sb.record() as plan:
            slope(x, turns)
        plan.run()
        return x.item()

    with pytest.raises(sb.LaunchError, match=r"(?s)derivative of a loop.*constant range"):
        replayed(unbounded)
    x, wanted = 1.0, 1.0
    for _ in range(16_385):
        x, wanted = np.sin(x), wanted * np.cos(x)
    assert np.isclose(replayed(bounded), wanted, rtol=1e-9, atol=0)
