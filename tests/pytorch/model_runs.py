"""Small models of four architectures, and the digests of using them.

python tests/pytorch/model_runs.py cuda compiled     # checks every pinned digest on a device, in a mode
"""

import hashlib
import sys
from functools import partial

import torch
from torch.nn import functional as F

import samebits as sb
from benchmarks import networks

VOCABULARY = 50


def models(longest):
    """Those for text take sequences up to this length."""
    return {
        "gpt": partial(networks.GPT, VOCABULARY, longest, 32, 2, 1, dropout=0.1),
        "llama": partial(networks.Llama, VOCABULARY, 32, 4, 2, 1),
        "bert": partial(networks.Bert, VOCABULARY, longest, 32, 2, 1),
        "resnet": partial(networks.resnet, 10, (8, 16)),
    }


MODELS = models(24)
PRECISIONS = "f32", "bf16", "autocast"

# Of inference, and of two steps of training.
DIGESTS = {
    ("gpt", "f32"): ("9d41ed01b605", "1e771de4c40f"),
    ("gpt", "bf16"): ("5ddae9fa6b1c", "f4f6d737f3da"),
    ("gpt", "autocast"): ("9f4b8ed88831", "2274a5e9325b"),
    ("llama", "f32"): ("1b84b3ccbd34", "0d0f0bb021d1"),
    ("llama", "bf16"): ("2a23c677caef", "9c5ae6451019"),
    ("llama", "autocast"): ("a3432a2d7793", "c04a593906a3"),
    ("bert", "f32"): ("b6174491b95c", "d7f434dfcfda"),
    ("bert", "bf16"): ("86fb6451ab15", "1db9062b8c15"),
    ("bert", "autocast"): ("9d85121bfac7", "e84fc31fd1ab"),
    ("resnet", "f32"): ("9f068fab0556", "98c94a5a03c6"),
    ("resnet", "bf16"): ("d1dfd224525f", "ad6aeafe42c6"),
    ("resnet", "autocast"): ("d1dfd224525f", "830c5a353ef6"),
}


def digest_of(*tensors):
    parts = (each.detach().cpu().flatten().view(torch.uint8).numpy().tobytes() for each in tensors)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def digests(name, precision, device="cpu", is_compiled=False):
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    torch.compiler.reset()
    with sb.torch.reproducible(seed=0):
        model = MODELS[name]().to(device, dtype)
        if name == "resnet":
            x, y = (
                torch.randn(3, 3, 20, 20, device=device, dtype=dtype),
                torch.randint(10, (3,), device=device),
            )
        else:
            x, y = torch.randint(VOCABULARY, (2, 3, 20), device=device)
        run = torch.compile(model, backend="samebits") if is_compiled else model
        narrowed = partial(torch.autocast, device, torch.bfloat16, precision == "autocast")
        optimizer, losses = torch.optim.AdamW(model.parameters()), []
        with torch.no_grad(), narrowed():
            model.eval()
            logits = run(x)
        model.train()
        for _ in range(2):
            with narrowed():
                losses.append(F.cross_entropy(run(x).flatten(0, -2), y.flatten()))
            optimizer.zero_grad()
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    assert losses[1] < losses[0]
    return digest_of(logits), digest_of(*losses, *model.state_dict().values())


if __name__ == "__main__":
    device, mode, *names = sys.argv[1:]
    found = {}
    for key in ((name, precision) for name in names or MODELS for precision in PRECISIONS):
        with sb.device(device):
            found[key] = digests(*key, "cuda" if device == "cuda" else "cpu", mode == "compiled")
        print(f"{key}: {found[key]},{'' if found[key] == DIGESTS.get(key) else '  # differs'}", flush=True)
    sys.exit(not found.items() <= DIGESTS.items())
