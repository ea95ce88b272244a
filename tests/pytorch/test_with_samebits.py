"""Jitted functions among PyTorch's, and PyTorch's objects in samebits' tools."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import samebits as sb


@pytest.fixture(autouse=True)
def _on_the_reference():
    with sb.device("reference"):
        yield


@sb.jit
def bump(x, width, power=2):
    return {"height": np.exp(-((x / width) ** power)), "peak": np.argmin(np.abs(x))}


def test_a_jitted_function_breaks_dynamos_graph():
    @torch.compile(backend="eager")
    def function(x):
        return torch.from_dlpack(bump(x * 2, 0.5)["height"]) + 1

    x = torch.tensor([0.0, 0.25])
    assert function(x).tolist() == (bump(x.numpy() * 2, 0.5)["height"] + 1).tolist()


@pytest.mark.slow
def test_an_operator_has_the_gradient_of_its_function_eager_and_compiled(place):
    operator = sb.torch.function(bump)

    def loss(x):
        made = operator(x * 2, 1.5, power=4)
        return (made["height"] * x).sum() + made["peak"]

    def gradient(function):
        x = torch.tensor([0.5, -0.25, 1.0], dtype=torch.float64, device=place, requires_grad=True)
        return torch.autograd.grad(function(x), x)[0]

    expected = gradient(lambda x: (torch.exp(-((x * 2 / 1.5) ** 4)) * x).sum())
    with sb.torch.reproducible():
        eager, fused = gradient(loss), gradient(torch.compile(loss, backend="samebits", fullgraph=True))
    torch.testing.assert_close(eager, expected, rtol=1e-13, atol=0)
    assert sb.fingerprint(fused) == sb.fingerprint(eager)


def test_an_operator_follows_what_it_captured():
    settings, x = SimpleNamespace(rate=2.0), torch.ones(())
    operator = sb.torch.function(lambda x: x * settings.rate)
    with sb.device("reference"):
        assert operator(x) == 2
        settings.rate = 3.0
        assert operator(x) == 3


def test_an_operator_refuses_the_gradient_of_what_it_did_not_compute():
    scales, x = np.array([1.0, 2.0]), torch.ones(2, dtype=torch.float64, requires_grad=True)
    with sb.device("reference"):
        y = sb.torch.function(lambda x: x * scales)(x).sum()
        assert torch.autograd.grad(y, x, retain_graph=True)[0].tolist() == [1, 2]
        scales *= -1
        with pytest.raises(sb.LaunchError, match="captured has changed"):
            y.backward()


def test_an_operators_second_derivative_is_refused_rather_than_left_out():
    x = torch.ones(2, requires_grad=True)
    (slope,) = torch.autograd.grad(
        (sb.torch.function(lambda x: x * x)(x) + x * x).sum(), x, create_graph=True
    )
    assert slope.tolist() == [4, 4]
    with pytest.raises(sb.CompileError, match="no second derivative"):
        torch.autograd.grad(slope.sum(), x)


def stores(x):
    x[0] = 1
    return x * 2


@pytest.mark.parametrize(
    "function, argument, words",
    [
        (stores, torch.ones(2), "stores into an argument"),
        (lambda x: x[x > 0], torch.ones(2), "depends on the data"),
        (np.sin, np.ones(2), "cannot take a `ndarray`"),
        (np.sin, 1.0, "needs tensors"),
    ],
)
def test_what_cannot_be_an_operator_is_refused(function, argument, words):
    with pytest.raises(sb.Error, match=words):
        sb.torch.function(function)(argument)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]))

    def forward(self, x):
        return (x * self.weight).sum()


def test_a_module_has_the_fingerprint_of_its_arrays():
    model, expected = Scale(), sb.fingerprint({"weight": np.float32([1, 2])})
    for same in (
        model,
        model.state_dict(),
        dict(model.named_parameters()),
        torch.compile(model, backend="eager"),
    ):
        assert sb.fingerprint(same) == expected
    assert sb.fingerprint(torch.tensor([1j]).conj()) == sb.fingerprint(np.complex64([1j]).conj())


def test_a_training_step_is_verified_from_the_same_start_each_time():
    model, x = Scale(), torch.tensor([3.0, 4.0])
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.5)

    @sb.torch.reproducible()
    def step(x):
        model(x).backward()
        optimizer.step()
        return model

    report = sb.verify(step, x, devices="reference")
    assert report.ok and report.digest == sb.fingerprint({"weight": np.float32([-0.5, 0])}, x)
    assert model.weight.tolist() == [1, 2] and model.weight.grad is None and not optimizer.state


def test_gradients_that_differ_between_runs_are_found():
    scales = iter(range(1, 100))

    @sb.torch.reproducible()
    def backward(model):
        model(torch.ones(2) * next(scales)).backward()

    assert "weight'].grad" in str(sb.verify(backward, Scale(), devices="reference"))


def test_the_checker_sees_a_blocks_launches_and_a_plan_refuses_them():
    with sb.torch.reproducible():
        with sb.checking():
            x = torch.ones(40, 3).softmax(1)
        assert x.sum(1).tolist() == [1.0] * 40
        with pytest.raises(sb.LaunchError, match="a plan cannot hold"), sb.record():
            x.softmax(1)
