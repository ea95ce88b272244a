"""Whole models have pinned digests, and a sequence's logits depend on nothing around it."""

import pytest
import torch
from pytorch.model_runs import DIGESTS, MODELS, VOCABULARY, digests
from torch.nn import functional as F

import samebits as sb
from benchmarks import networks


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, precision, is_compiled",
    [("gpt", "autocast", True), ("llama", "bf16", False), ("bert", "f32", False), ("resnet", "f32", True)],
)
def test_the_reference_gives_the_pinned_digests(name, precision, is_compiled):
    with sb.device("reference"):
        assert digests(name, precision, "cpu", is_compiled) == DIGESTS[name, precision]


@pytest.mark.slow
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("key", DIGESTS, ids="-".join)
def test_a_gpu_gives_the_pinned_digests(cuda, key, is_compiled):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    assert digests(*key, "cuda", is_compiled) == DIGESTS[key]


def written_out(q, k, v, mask, dropout, is_causal, enable_gqa):
    """Attention as the eager path of `transformers` has it."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril() if is_causal else mask
    scores = q @ k.mT * q.shape[-1] ** -0.5 + torch.where(mask, 0, torch.finfo(q.dtype).min).to(q.dtype)
    return scores.softmax(-1, torch.float32).to(q.dtype) @ v


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, dtype, is_written_out",
    [("llama", torch.float32, False), ("llama", torch.bfloat16, False), ("gpt", torch.float32, True)],
)
@pytest.mark.slow
def test_logits_depend_only_on_their_own_sequence(monkeypatch, name, dtype, is_written_out):
    if is_written_out:
        monkeypatch.setattr(F, "scaled_dot_product_attention", written_out)
    with sb.device("reference"), sb.torch.reproducible(), torch.inference_mode():
        model, tokens = MODELS[name]().to(dtype).eval(), torch.randint(VOCABULARY, (2, 24))
        own, places = tokens[:1, :19], torch.arange(24)
        alone = model(own)[0]
        assert (model(tokens)[0, :19] == alone).all()

        cache = networks.Cache(model, 1, 24)
        decoded = [
            model(own[:, part], places[part], cache)[0] for part in map(slice, (0, 17, 18), (17, 18, 19))
        ]
        assert (torch.cat(decoded) == alone).all()

        if dtype == torch.float32:
            assert (model(tokens.roll(5, 1), is_real=places.expand(2, 24) >= 5)[0, 5:] == alone).all()
