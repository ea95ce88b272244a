"""Training and decoding under `sb.torch.reproducible`, beside PyTorch's eager mode without it."""

import copy
from contextlib import nullcontext
from functools import partial
from itertools import accumulate

import samebits as sb
from benchmarks.harness import OURS, Contender, workload

_DECODED = 16  # tokens in one run
_SMALL = {"vocabulary": 4096, "length": 128, "width": 256, "heads": 4, "layers": 4}


def language_model(batch, device, **sizes):
    import torch

    from benchmarks.networks import GPT

    model, random = GPT(**sizes), torch.Generator().manual_seed(1)
    tokens = torch.randint(
        len(model.words.weight), (batch, len(model.positions.weight) + 1), generator=random
    )
    return model.to(device), tokens[:, :-1].to(device), tokens[:, 1:].to(device)


def image_model(batch, device):
    import torch

    from benchmarks.networks import resnet

    random = torch.Generator().manual_seed(1)
    images, labels = (
        torch.randn(batch, 3, 224, 224, generator=random),
        torch.randint(1000, (batch,), generator=random),
    )
    return resnet().to(device), images.to(device), labels.to(device)


def hugging_face_model(device):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    prompt = torch.randint(50_000, (1, 12), generator=torch.Generator().manual_seed(1))
    return GPT2LMHeadModel(GPT2Config()).to(device), prompt.to(device)


def training(model, inputs, targets, compiled, is_narrow=False):
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    @compiled
    def loss_of(inputs, targets):
        with torch.autocast(inputs.device.type, torch.bfloat16, is_narrow):
            return torch.nn.functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())

    def step():
        loss = loss_of(inputs, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def decoding(model, tokens, _, compiled):
    """Given tokens are fed, so that both sides do the same work."""
    import torch

    from benchmarks.networks import Cache

    cache, forward = Cache(model.eval(), 1, 256), compiled(model)
    steps = [(tokens[:, at : at + 1].clone(), cache.places[at : at + 1].clone()) for at in range(_DECODED)]

    @torch.no_grad()
    def decode():
        return [forward(token, place, cache) for token, place in steps][-1]

    return decode


def generating(model, prompt, compiled):
    """Its cache grows by a token at each step."""
    model.eval().forward = compiled(model.forward)
    options = {"max_new_tokens": _DECODED, "do_sample": False, "pad_token_id": model.config.eos_token_id}
    return partial(model.generate, prompt, **options)


def peak_bytes(run, device):
    """The most that a run allocates from PyTorch, which also gives samebits its temporaries."""
    import torch

    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, pool = torch.cuda.memory_allocated(), sb.device("cuda").queue.pool
        own_before = pool.take_peak_bytes()[1]
        run()
        return torch.cuda.max_memory_allocated() - before + pool.take_peak_bytes()[0] - own_before
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def contenders(make, use, is_compiled, device, tolerance=1e-4):
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.compiler.reset()
    torch.manual_seed(0)
    model, *data = make(device)
    wait = torch.cuda.synchronize if device == "cuda" else sb.synchronize
    ours = partial(torch.compile, backend="samebits") if is_compiled else lambda function: function
    sides = (
        (OURS, sb.torch.reproducible, ours, copy.deepcopy(model)),
        ("PyTorch", nullcontext, lambda function: function, model),
    )
    for name, block, compiled, own in sides:
        with block():
            run = use(own, *data, compiled)
        yield Contender(name, run, None, wait, tolerance, block=block, peak=partial(peak_bytes, run, device))


_GPT, _NARROW = partial(language_model, 8), partial(training, is_narrow=True)
for name, device, title, goal, make, use, tolerance in [
    ("gpt", "cuda", "Training GPT-2 small, 8 x 1,024 tokens, f32", 0.9, _GPT, training, 1e-4),
    ("gpt-bf16", "cuda", "Training GPT-2 small under bf16 autocast", 0.6, _GPT, _NARROW, 1e-2),
    ("resnet", "cuda", "Training ResNet-18, 64 images, f32", 0.5, partial(image_model, 64), training, 1e-4),
    (
        "decode",
        "cuda",
        "Decoding 16 tokens with GPT-2 small, f32",
        1,
        partial(language_model, 1),
        decoding,
        1e-4,
    ),
    ("generate", "cuda", "16 tokens by Hugging Face's `generate()`", 1, hugging_face_model, generating, 0),
    (
        "gpt",
        "cpu",
        "Training 4 layers of 256, 8 x 128 tokens, f32",
        0.8,
        partial(language_model, 8, **_SMALL),
        training,
        1e-4,
    ),
    (
        "decode",
        "cpu",
        "Decoding 16 tokens with GPT-2 small, f32",
        1,
        partial(language_model, 1),
        decoding,
        1e-4,
    ),
]:
    work = partial(contenders, make, use, device=device, tolerance=tolerance)
    workload(f"torch-{name}", device, f"{title}, compiled", goal)(partial(work, True))
    workload(f"torch-{name}-eager", device, "The same without `torch.compile`", 0.3)(partial(work, False))
