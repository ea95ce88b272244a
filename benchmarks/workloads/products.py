"""Matrix products inside jitted functions, with the work before and after them."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def beside_peer(device, function, *arrays):
    """The peer runs the same source, with any 16-bit floats widened beforehand."""
    yield Contender(OURS, partial(sb.jit(function), *(sb.asarray(x, device=device) for x in arrays)))
    wide = [x.astype(np.float32) if x.itemsize == 2 else x for x in arrays]
    if device == "cpu":
        yield Contender("NumPy", partial(function, *wide))
    else:
        import torch

        yield torch_peer("PyTorch", partial(function, *(torch.asarray(x, device="cuda") for x in wide)))


def logits(x, embedding):
    return x @ embedding.T


def project(x, weights):
    return x @ weights


def layer(x, weights, bias):
    return (x @ weights + bias).clip(min=0)


def gram(x):
    return x @ x.T


def covariance(x):
    return np.cov(x)


def register(name, title, goals, function, make):
    for device, goal in goals.items():
        workload(f"product-{name}", device, title, goal)(
            lambda device=device: beside_peer(device, function, *make())
        )


for kind in ("bf16", "f16"):
    register(
        f"logits-{kind}",
        f"1 x 768 by {kind} weights of 50,257 x 768, transposed; the peer's are f32",
        {"cpu": 1.5, "cuda": None},
        logits,
        lambda kind=kind: (normal(1, 768), normal(50257, 768, dtype=getattr(sb, kind))),
    )
register(
    "row-bf16",
    "1 x 4096 by bf16 weights of 4096 x 8192; the peer's are f32",
    {"cpu": 1.5, "cuda": None},
    project,
    lambda: (normal(1, 4096), normal(4096, 8192, dtype=sb.bf16)),
)
register(
    "rows",
    "8 x 4096 by 4096 x 8192 f32",
    {"cpu": None, "cuda": 0.95},
    project,
    lambda: (normal(8, 4096), normal(4096, 8192)),
)
register(
    "layer",
    "A layer with bias and ReLU, 16,384 x 256 by 256 x 512 f32",
    {"cpu": None, "cuda": None},
    layer,
    lambda: (normal(16384, 256), normal(256, 512), normal(512)),
)
register("gram", "`a @ a.T`, 2000 x 1000 f32", {"cpu": 1, "cuda": None}, gram, lambda: (normal(2000, 1000),))
register(
    "cov", "`np.cov`, 500 x 4000 f64", {"cpu": 1}, covariance, lambda: (normal(500, 4000, dtype=np.float64),)
)


def convolution(images, filters, stride, padding):
    import torch

    def convolve(x, w):
        x = np.pad(x, ((0, 0), (0, 0), (padding, padding), (padding, padding))) if padding else x
        windows = sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        return np.einsum("nchwij,ocij->nohw", windows, w)

    arrays = normal(*images), normal(*filters)
    yield Contender(OURS, partial(sb.jit(convolve), *(sb.asarray(x, device="cuda") for x in arrays)))
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    own = [torch.asarray(x, device="cuda") for x in arrays]
    yield torch_peer("cuDNN", partial(torch.conv2d, *own, stride=stride, padding=padding))


for name, title, *case in [
    ("64", "3 x 3, 32 of 56², 64 channels", (32, 64, 56, 56), (64, 64, 3, 3), 1, 0),
    ("128", "3 x 3, padded, 32 of 28², 128 channels", (32, 128, 28, 28), (128, 128, 3, 3), 1, 1),
    ("stem", "7 x 7, padded, stride 2, 32 of 224², 3 to 64 channels", (32, 3, 224, 224), (64, 3, 7, 7), 2, 3),
]:
    workload(f"product-convolution-{name}", "cuda", f"A convolution by `einsum`, {title}", 0.7)(
        partial(convolution, *case)
    )
