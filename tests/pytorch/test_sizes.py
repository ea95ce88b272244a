"""A changed batch size or length compiles nothing new, after the second."""

import pytest
import torch
from pytorch.resized_runs import SIZES, expected, kernels_needed, resized
from torch import nn
from torch.nn import functional as F

import samebits as sb
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.torch import programs
from samebits.torch.eager import resizing
from samebits.torch.layouts import Layout


def new_kernels(device, function, calls):
    with kernels_needed(device) as kernels, sb.torch.reproducible():
        for call in calls:
            before = len(kernels)
            function(*call)
            yield len(kernels) - before


@pytest.mark.slow
def test_a_model_compiles_nothing_and_keeps_its_bits():
    case, sizes = ("gpt", "compiled", "infer"), [(2, 8), (3, 12), (2, 2), (5, 3), (2, 33)]
    counts, digests = zip(*resized("cpu", *case, sizes=sizes), strict=True)
    assert counts[1] and not any(counts[2:])
    assert list(digests) == expected(*case, sizes=sizes)


@pytest.mark.parametrize(
    "case", ["gpt,compiled,train", "llama,eager,train,autocast", "resnet,compiled,train"]
)
def test_a_gpu_compiles_nothing_and_keeps_its_bits(cuda, case):
    # The reference is slow at convolutions, and a batch of 16 is the manual's exception for this model.
    sizes = SIZES[:3] if case.startswith("resnet") else SIZES
    counts, digests = zip(*resized("cuda", *case.split(","), sizes=sizes), strict=True)
    assert counts[1] and not any(counts[2:])
    assert list(digests) == expected(*case.split(","), sizes=sizes)


@pytest.mark.parametrize(("device", "rows"), [pytest.param("cpu", 3, marks=pytest.mark.slow), ("planned", 5)])
def test_an_eager_backward_pass_follows_the_forward_one(device, rows):
    def step(batch, length):
        x = torch.ones(batch, rows, length, requires_grad=True)
        (x.softmax(-1) * bias).sum().backward()

    bias = nn.Parameter(torch.ones(rows, 1))
    _, second, *later = new_kernels(device, step, [(2, 8), (3, 12), (4, 13), (2, 2), (rows, rows), (64, 700)])
    assert second and not any(later)


@pytest.mark.slow
def test_attention_compiles_nothing_as_its_strips_multiply():
    def step(batch, length):
        given = [torch.empty(batch, 6, length, 8, requires_grad=True) for _ in range(3)]
        torch.autograd.grad(F.scaled_dot_product_attention(*given, is_causal=True), given, given[0].detach())

    _, second, *later = new_kernels(
        "planned", step, [(2, 8), (3, 13), (2, 2), (8, 1025), (200, 130), (2, 4096)]
    )
    assert second and not any(later)


@pytest.mark.slow
def test_a_growing_cache_compiles_nothing():
    def decode(length):
        cache, tokens = torch.empty(1, 2, length, 8).copy_(one), torch.arange(length)[None]
        F.scaled_dot_product_attention(cache[:, :, -1:].clone(), cache, cache, tokens >= 0)
        torch.isin(tokens, tokens[0, :2])

    one, lengths = torch.ones(()), [*range(60, 67), 126, 127, 128, 129, 1022, 1023, 1024, 1025]
    first, second, *later = new_kernels("cpu", decode, zip(lengths))
    assert first and second and not any(later)


def test_the_layers_of_a_model_are_not_taken_for_other_sizes(monkeypatch):
    def apart(self, given, described=resizing.Resizing._described):
        """From the calls of earlier tests, whose sizes did change."""
        kind, *rest = described(self, given)
        return (apart, kind), *rest

    monkeypatch.setattr(resizing.Resizing, "_described", apart)
    monkeypatch.setattr(resizing, "_changes", BoundedCache(8))
    monkeypatch.setattr(programs, "Precedent", lambda: pytest.fail("a call was taken to be resized"))
    model = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 7), nn.ReLU())
    x, weights = torch.ones(2, 3), [torch.ones(7, 6), torch.ones(6, 9)]
    with sb.device("reference"), sb.torch.reproducible():
        x = model(x)
        for weight in weights:
            x = x @ weight
        x.sum().backward()
    assert model[0].weight.grad is not None


def test_a_resized_layout_keeps_its_order_and_its_gaps():
    def layout(batch, length):
        return Layout.of(torch.empty(batch, length + 1, 3, 4, 5)[:, 1:, 1].transpose(1, 2))

    small = layout(2, 6)
    assert small.resized((17, 4, 257, 5), [times for _, times, _ in small.pitches]) == layout(17, 257)
