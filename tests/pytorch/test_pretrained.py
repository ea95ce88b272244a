"""Models from Hugging Face agree with PyTorch and have pinned digests."""

import pytest
import torch
from pytorch.model_runs import digest_of

import samebits as sb
from benchmarks import networks

pytestmark = pytest.mark.slow

SENTENCES = ["The keeper added the column twice.", "It rained."]


def language_model():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model, inputs = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt"),
    )
    options = {
        "max_new_tokens": 2,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    return lambda: torch.stack(model.generate(**inputs, **options).logits)


def sentence_model():
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, inputs = (
        AutoModel.from_pretrained(name),
        AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt"),
    )
    return lambda: model(**inputs).last_hidden_state


def image_model():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model, weights = (
        networks.resnet().eval(),
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")),
    )
    layers = {"conv1": "0.0", "bn1": "0.1", "fc": "13"}
    parts = {"conv1": "first.0", "bn1": "first.1", "conv2": "second.0", "bn2": "second.1"}
    parts |= {"downsample.0": "shortcut.0", "downsample.1": "shortcut.1"}
    for block in range(8):
        layers |= {
            f"layer{block // 2 + 1}.{block % 2}.{theirs}": f"{block + 3}.{ours}"
            for theirs, ours in parts.items()
        }
    names = (name.rpartition(".") for name in weights)
    model.load_state_dict({f"{layers[layer]}.{part}": weights[f"{layer}.{part}"] for layer, _, part in names})
    image = (torch.arange(3 * 64 * 64).view(1, 3, 64, 64) % 61 - 30) / 16
    return lambda: model(image)


@pytest.mark.parametrize(
    "load, digest",
    [(language_model, "735554b021b2"), (sentence_model, "0150778987d9"), (image_model, "0db9f29b1494")],
)
def test_a_pretrained_model_agrees_with_pytorch_and_keeps_its_digest(load, digest):
    try:
        run = load()
    except (ImportError, OSError) as error:
        pytest.skip(f"its library or the hub is absent: {error}")
    with torch.no_grad():
        expected = run()
        with sb.torch.reproducible():
            found = run()
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-5 * expected.abs().max().item())
    assert digest_of(found) == digest
