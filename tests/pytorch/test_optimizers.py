"""PyTorch has up to three forms of an optimiser. They must give equal bits."""

import dis
import inspect
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import torch
from torch.optim import lr_scheduler as schedules
from torch.optim.swa_utils import SWALR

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


class Skewed(float):
    """A number on a host whose `pow` is a little off."""

    def __pow__(self, exponent):
        return float(self) ** exponent * (1 + 1e-6)

    def __rpow__(self, base):
        return base ** float(self) * (1 + 1e-6)


def coefficients(number):
    """What optimisers, schedules and a gain make of settings of this type."""
    betas, found = (number(0.9), number(0.99)), {}
    optimizers = {name: {"betas": betas} for name in ("Adamax", "NAdam", "RAdam")} | {
        "ASGD": {"alpha": number(0.75), "lambd": 0.5},
        "Adafactor": {"beta2_decay": number(-0.8)},
    }
    for name, settings in optimizers.items():
        x = torch.tensor([1.5, -0.3], dtype=torch.float64)
        optimizer = getattr(torch.optim, name)([x], foreach=False, **settings)
        for step in range(2):
            x.grad = x + step
            optimizer.step()
        found[name] = x.tolist() + [each.item() for each in optimizer.state[x].values() if not each.ndim]
    for kind, settings in {
        schedules.StepLR: (1, number(0.7)),
        schedules.MultiStepLR: ([1, 1], number(0.7)),
        schedules.ExponentialLR: (number(0.7),),
        schedules.PolynomialLR: (9, number(1.5)),
        schedules.CosineAnnealingLR: (7,),
        schedules.CosineAnnealingWarmRestarts: (3, 2),
        schedules.CyclicLR: (0.1, 1, 5, 5, "exp_range", number(0.7), None, "cycle", False),
        schedules.OneCycleLR: (1, 20, None, None, 0.3, "cos", False),
        SWALR: (0.5,),
    }.items():
        schedule = kind(torch.optim.SGD([x], 0.1), *settings)
        schedule.step(2 if kind is not schedules.MultiStepLR else 1)
        found[kind.__name__] = schedule.get_last_lr()
    return found | {"gain": [torch.nn.init.calculate_gain("leaky_relu", number(0.3))]}


@pytest.mark.filterwarnings("ignore::UserWarning")  # that a schedule is stepped out of turn
def test_the_hosts_math_library_reaches_no_coefficient(monkeypatch):
    with sb.device("reference"), sb.torch.reproducible():
        ours = coefficients(float)
    theirs = coefficients(float)
    for plain in (math.cos, math.log):
        monkeypatch.setattr(math, plain.__name__, lambda *x, plain=plain: plain(*x) * (1 + 1e-6))
    with sb.device("reference"), sb.torch.reproducible(), ThreadPoolExecutor(1) as other:
        assert coefficients(Skewed) == ours
        elsewhere = other.submit(coefficients, Skewed).result()
    skewed = coefficients(Skewed)
    assert all(elsewhere[name] == skewed[name] for name in ("SWALR", "StepLR", "gain"))
    for name, numbers in theirs.items():
        assert ours[name] == pytest.approx(numbers, rel=1e-13) and skewed[name] != numbers, name


def test_no_function_of_an_optimiser_keeps_a_power_in_the_block():
    def with_powers():
        modules = [module for name, module in sys.modules.items() if name.startswith("torch.optim.")]
        owners = [
            *modules,
            *(x for module in modules for _, x in inspect.getmembers(module, inspect.isclass)),
        ]
        functions = {x for owner in owners for _, x in inspect.getmembers(owner, inspect.isfunction)}
        codes = [inspect.unwrap(x).__code__ for x in functions if x.__module__.startswith("torch.optim.")]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
        return {code for code in codes if any(each.argrepr in ("**", "**=") for each in dis.Bytecode(code))}

    before = with_powers()
    with sb.torch.reproducible():
        assert not with_powers()
    assert with_powers() == before and len(before) > 15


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
