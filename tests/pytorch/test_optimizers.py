"""PyTorch has up to three forms of an optimiser. They must give equal bits."""

import math
from importlib import import_module

import pytest
import torch

import samebits as sb

ADAM = import_module("torch.optim.adam")
SETTINGS = {
    "AdamW": {"lr": 0.1},
    "Adam": {"amsgrad": True, "weight_decay": 0.1, "maximize": True},
    "SGD": {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
    "Adagrad": {"lr_decay": 0.1},
}


def trained(name, dtypes, scaler=None, **form):
    """The gradient of the second step is infinite, if there is a scaler to skip it."""
    parameters = [torch.tensor([1.5, -0.3, 0.7], dtype=dtype, requires_grad=True) for dtype in dtypes]
    optimizer = getattr(torch.optim, name)(parameters, **SETTINGS[name], **form)
    for step in range(3):
        for each in parameters:
            each.grad = each.detach() * (math.inf if scaler and step == 1 else 3)
        if scaler:
            scaler.scale(torch.ones(()))
            scaler.step(optimizer)
            scaler.update()
        else:
            torch.nn.utils.clip_grad_norm_(parameters, 2, foreach=form.get("foreach"))
            optimizer.step()
    return [number for each in parameters for number in each.tolist()]


@pytest.mark.parametrize("name", SETTINGS)
def test_all_forms_give_equal_bits_which_are_near_pytorchs(name):
    dtypes = torch.float32, torch.bfloat16
    with sb.device("reference"), sb.torch.reproducible():
        single = trained(name, dtypes, foreach=False)
        assert single == trained(name, dtypes, foreach=True) == trained(name, dtypes, fused=True)
    plain = trained(name, dtypes, foreach=False)
    assert single[:3] == pytest.approx(plain[:3], rel=1e-5) and single[3:] == pytest.approx(
        plain[3:], rel=2e-2
    )


def test_adam_has_the_bits_of_pytorchs_own_loop(monkeypatch):
    dtypes, theirs = (torch.float32, torch.bfloat16), ADAM._multi_tensor_adam
    with sb.device("reference"), sb.torch.reproducible(), monkeypatch.context() as patches:
        fused = trained("Adam", dtypes)
        patches.setattr(ADAM, "_multi_tensor_adam", theirs)
        assert trained("Adam", dtypes) == fused


def test_a_scaler_skips_an_infinite_gradient_in_every_form():
    def run(**form):
        scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=1, growth_factor=3)
        return trained("AdamW", [torch.float32], scaler, **form), scaler.get_scale()

    with sb.device("reference"), sb.torch.reproducible():
        parameters, scale = run(foreach=False)
        assert (parameters, scale) == run(fused=True)
    assert scale == 4 * 3 / 2 * 3
    assert parameters == pytest.approx(run(foreach=False)[0], rel=1e-6)


@pytest.mark.slow
def test_a_compiled_update_has_the_bits_of_an_eager_one():
    def update(x, y, z):
        torch._foreach_lerp_([x], [y], 0.7)
        return x.addcmul_(y, z, value=0.3).addcdiv_(y, z, value=0.1)

    with sb.device("reference"), sb.torch.reproducible():
        x, y, z = torch.randn(3, 50, dtype=torch.bfloat16)
        assert torch.compile(update, backend="samebits")(x.clone(), y, z).tolist() == update(x, y, z).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["AdamW", "NAdam", "ASGD", "RMSprop"])
def test_a_compiled_step_has_the_coefficients_of_an_eager_one(name, place, request):
    def stepped(prepare, place):
        parameter = torch.zeros(8, requires_grad=True, device=place)
        step = prepare(getattr(torch.optim, name)([parameter], lr=0.01).step)
        for _ in range(3):
            parameter.grad = parameter.detach() + torch.arange(8, device=place)
            step()
        return parameter.tolist()

    with sb.torch.reproducible():
        with sb.device("reference"):
            expected = stepped(lambda step: step, "cpu")
        with sb.device(request.getfixturevalue("cuda") if place == "cuda" else "reference"):
            assert stepped(lambda step: torch.compile(step, backend="samebits"), place) == expected
