"""Layers agree with PyTorch's in f64, forward and backward, and have the bits of their definitions."""

import copy
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

import samebits as sb
from benchmarks.workloads.pytorch import peak_bytes
from samebits.tape import executable
from samebits.tape.fusion.options import Options
from samebits.tape.transforms.strips import cuts
from samebits.torch import programs


@pytest.fixture(autouse=True)
def _interpreted():
    torch.manual_seed(0)
    with sb.device("reference"):
        yield


class Calling(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, *args):
        return self.function(*args) if self.inner is None else self.function(self.inner, *args)


def outputs_and_gradients(layer, inputs):
    inputs = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
    outputs = [each for each in tree_leaves(layer(*inputs)) if isinstance(each, torch.Tensor)]
    first = outputs[0]
    slopes = torch.from_numpy(np.random.default_rng(0).standard_normal(first.shape, np.float32))
    leaves = [each for each in (*inputs, *layer.parameters()) if each.requires_grad]
    return [*outputs, *torch.autograd.grad(first, leaves, slopes.to(first.dtype)), *layer.buffers()]


def packed(layer, x):
    return layer(pack_padded_sequence(x, [4, 2, 2]))


def warped(mode, padding, x, theta):
    return F.grid_sample(x, F.affine_grid(theta, [2, 2, 4, 3], False), mode, padding, False)


attend, tokens = F.scaled_dot_product_attention, torch.tensor([[1, 4, 1], [0, 2, 4]])
CASES = {
    "conv1d": (partial(nn.Conv1d, 4, 6, 3, 2, 3, 2, 2), (2, 4, 11)),
    "conv2d": (partial(nn.Conv2d, 3, 4, (3, 2), (2, 1), 1), (2, 3, 7, 6)),
    "conv2d in pieces": (partial(nn.Conv2d, 1, 2, 2), (3, 1, 28, 27)),
    "conv2d with gaps": (partial(nn.Conv2d, 2, 3, 1, 3, 2), (2, 2, 7, 6)),
    "depthwise": (partial(nn.Conv2d, 3, 6, 3, 1, 1, groups=3), (2, 3, 5, 5)),
    "conv3d": (partial(nn.Conv3d, 2, 2, 2), (1, 2, 3, 4, 3)),
    "transposed": (partial(nn.ConvTranspose2d, 4, 2, 3, (2, 3), 1, 1, 2), (2, 4, 3, 4)),
    "fold": (partial(nn.Fold, (4, 5), 2, 1, 1, 2), (2, 8, 9)),
    "max pool": (partial(nn.MaxPool2d, 3, 2, 1, return_indices=True, ceil_mode=True), (2, 2, 6, 7)),
    "average pool": (partial(nn.AvgPool2d, 3, 2, 1, True, False), (2, 2, 6, 7)),
    "adaptive pool": (partial(nn.AdaptiveAvgPool2d, (4, 9)), (2, 2, 6, 7)),
    "bicubic": (partial(nn.Upsample, (7, 3), mode="bicubic"), (1, 2, 4, 5)),
    "nearest": (partial(nn.Upsample, scale_factor=1.7), (1, 2, 4, 5)),
    "antialias": (
        partial(Calling, partial(F.interpolate, size=3, mode="bilinear", antialias=True)),
        (1, 2, 8, 7),
    ),
    "grid": (partial(Calling, partial(warped, "bilinear", "reflection")), (2, 2, 4, 5), (2, 2, 3)),
    "layer norm": (partial(nn.LayerNorm, (3, 5)), (2, 3, 5)),
    "rms norm": (partial(nn.RMSNorm, 5, 1e-3), (2, 3, 5)),
    "group norm": (partial(nn.GroupNorm, 2, 4), (3, 4, 5)),
    "batch norm": (partial(nn.BatchNorm2d, 4), (3, 4, 2, 3)),
    "frozen batch norm": (lambda: nn.BatchNorm1d(4).eval(), (3, 4)),
    "instance norm": (partial(nn.InstanceNorm1d, 4, affine=True, track_running_stats=True), (3, 4, 5)),
    "embedding": (partial(nn.Embedding, 6, 3, 2, 1.5, scale_grad_by_freq=True), tokens),
    "large embedding": (partial(nn.Embedding, 20, 3, 2), tokens),
    "bag": (partial(nn.EmbeddingBag, 6, 3, padding_idx=2), tokens),
    "tied bag": (lambda: nn.EmbeddingBag.from_pretrained(torch.eye(6, 3), False, mode="max"), tokens),
    "least norm": (partial(nn.Embedding, 6, 3, max_norm=0.01, norm_type=-torch.inf), tokens),
    "cross entropy": (
        lambda: nn.CrossEntropyLoss(torch.rand(5), ignore_index=2, label_smoothing=0.1),
        (2, 5, 3),
        tokens,
    ),
    "margin": (partial(nn.MultiMarginLoss, 2), (3, 5), tokens[0]),
    "huber": (nn.HuberLoss, (3, 5), (3, 5)),
    "logits": (nn.BCEWithLogitsLoss, (3, 5), (3, 5)),
    "causal attention": (partial(Calling, partial(attend, is_causal=True)), (2, 5, 4), (2, 6, 4), (2, 6, 3)),
    "grouped attention": (
        partial(Calling, partial(attend, enable_gqa=True)),
        (2, 4, 3, 4),
        (2, 2, 5, 4),
        (2, 2, 5, 4),
        (4, 1, 5),
    ),
    "multihead": (partial(nn.MultiheadAttention, 8, 2), (3, 2, 8), (4, 2, 8), (4, 2, 8)),
    "decoder": (partial(nn.TransformerDecoderLayer, 8, 2, 8, 0.0), (3, 2, 8), (4, 2, 8)),
    "lstm": (partial(nn.LSTM, 3, 4, 2, batch_first=True, bidirectional=True, proj_size=2), (2, 3, 3)),
    "packed gru": (lambda: Calling(packed, nn.GRU(3, 4, bidirectional=True)), (4, 3, 3)),
    "rnn cell": (partial(nn.RNNCell, 3, 4), (2, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_layer_agrees_with_pytorch(name):
    make, *given = CASES[name]
    layer, inputs = make(), [torch.randn(each) if isinstance(each, tuple) else each for each in given]
    wide = [each.double() if each.is_floating_point() else each for each in inputs]
    expected = outputs_and_gradients(copy.deepcopy(layer).double(), wide)
    with sb.torch.reproducible():
        found = outputs_and_gradients(layer, inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def as_array(tensor):
    tensor = tensor.detach().contiguous()
    return (
        tensor.view(torch.int16).numpy().view(sb.bf16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    )


@pytest.mark.parametrize("dtype, order", [(torch.float32, "serial"), (torch.bfloat16, "blocks")])
def test_products_have_their_order_and_one_rounding(dtype, order):
    x, weight, bias = (torch.randn(shape).to(dtype) for shape in [(1, 6, 5, 5), (4, 6, 3, 3), 4])
    patches = F.unfold(x, 3).view(6, 9, 9).permute(2, 1, 0).flatten(1)  # taps first, then channels
    rows = weight.permute(0, 2, 3, 1).flatten(1)
    totals = sb.ops.matmul(as_array(patches), as_array(rows).T, order=order)
    expected = (torch.from_numpy(totals) + bias.float()).to(dtype)
    with sb.torch.reproducible():
        strided = F.linear(patches.view(3, 3, 54).transpose(0, 1), rows, bias).transpose(0, 1)
        found = F.linear(patches, rows, bias), strided.reshape(9, 4), F.conv2d(x, weight, bias).view(4, 9).T
    assert all(torch.equal(each, expected) for each in found)


def test_softmax_ignores_the_order_of_a_row():
    x, order = 3 * torch.randn(8, 300), torch.randperm(300)
    with sb.torch.reproducible():
        plain, shuffled = x.softmax(1), x[:, order].softmax(1)
    assert torch.equal(plain[:, order], shuffled)
    torch.testing.assert_close(plain, x.double().softmax(1).float(), rtol=2e-6, atol=0)


def test_attention_drops_the_same_weights_in_both_passes():
    q, k = torch.randn(2, 4, 30, 8)
    v = torch.eye(30).repeat(4, 1, 1).requires_grad_()
    with sb.torch.reproducible():
        whole, dropped, again = attend(q, k, v), attend(q, k, v, None, 0.25), attend(q, k, v, None, 0.25)
        dropped.backward(v.detach())
    is_kept = dropped != 0
    assert abs(is_kept.float().mean() - 0.75) < 0.03 and not torch.equal(dropped, again)
    assert not torch.equal(is_kept[0], is_kept[1])
    torch.testing.assert_close(dropped, whole * is_kept / 0.75)
    torch.testing.assert_close(v.grad, dropped.mT)


def test_attention_takes_a_causal_mask_from_the_lower_right(place):
    q, k, v = torch.randn(3, 2, 5, 4, device=place)
    with sb.torch.reproducible():
        last = attend(q[:, 2:], k, v, causal_lower_right(3, 5))
        assert torch.equal(last, attend(q, k, v, causal_upper_left(5, 5))[:, 2:])
    torch.testing.assert_close(last.cpu(), attend(q[:, 2:].cpu(), k.cpu(), v.cpu(), causal_lower_right(3, 5)))


@pytest.mark.slow
def test_attention_has_the_same_gradients_in_strips(monkeypatch):
    length = 49
    with sb.device("reference"), sb.torch.reproducible():
        q, k, v, slopes = torch.randn(4, 2, length, 2, dtype=torch.bfloat16)
        mask = torch.rand(length) < 0.8

    def gradients(*batch):
        given = [each.reshape(*batch, -1, length, 2).clone().requires_grad_() for each in (q, k[0], v[0])]
        with sb.torch.reproducible():
            attend(*given, mask, 0.3, True, enable_gqa=True).backward(slopes.view(given[0].shape))
        return torch.cat([each.grad.flatten() for each in given])

    whole = gradients(1)
    monkeypatch.setattr(cuts, "_SHORTEST_SIDE", 1)
    monkeypatch.setattr(Options, "strip_size", lambda *_, most: 12 * length)
    assert torch.equal(gradients(1, 1), whole)  # another shape, so that it is planned again
    assert sb.fingerprint(whole)[:16] == "6189bb136272b345"


@pytest.mark.slow
@pytest.mark.parametrize("is_causal", [False, True])
def test_the_memory_of_attention_stays_below_that_of_its_scores(is_causal, monkeypatch):
    def share(heads, length):
        given = [torch.zeros(1, heads, length, 7, requires_grad=True) for _ in range(3)]
        with sb.device("cpu"), sb.torch.reproducible():
            programs.release_scratch()
            peak = peak_bytes(lambda: attend(*given, is_causal=is_causal).backward(given[0].detach()), "cpu")
        return peak / (4 * heads * length**2)

    # The memory is taken as planned, but no kernel is compiled or run.
    monkeypatch.setattr(executable, "Routine", MagicMock())
    workers = sb.device("cpu").capabilities.compute_units
    assert share(2 * workers, 1024) < 0.35 and share(workers, 4096) < 0.15


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda x: F.embedding(tokens, x), sb.BoundsError, "index 4 is out of bounds"),
        (lambda x: F.cross_entropy(x, tokens[0]), sb.BoundsError, "index 4 is out of bounds"),
        (lambda x: F.binary_cross_entropy(x + 9, x), sb.LaunchError, "not between 0 and 1"),
        (lambda x: x @ x.T.double(), (RuntimeError, sb.CompileError), "dtype"),
        (lambda x: F.conv1d(x, x[None, :, :1], padding=-1), RuntimeError, "negative"),
        (lambda x: F.conv1d(x, x.expand(2, 3, 4), x[0, :1]), RuntimeError, "channels do not match"),
        (lambda x: F.embedding_bag(tokens[1, :2], x, tokens[1]), sb.LaunchError, "at the offset 4"),
        (lambda x: tokens.softmax(0), RuntimeError, "takes floats"),
        (lambda x: attend(x, x, x[:2]), RuntimeError, "must end in"),
        (lambda x: attend(x, x, x, x), RuntimeError, "does not broadcast"),
        (lambda x: attend(x.expand(4, 3, 4), *[x.expand(2, 3, 4)] * 2), RuntimeError, "enable_gqa"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words), sb.torch.reproducible():
        call(torch.ones(3, 4))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_layers_have_the_bits_of_the_cpu_on_a_gpu(cuda, dtype):
    """At these sizes, products have tiles, readers and writers, and the second size has other divisors."""
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")

    def results_on(device):
        found = []
        with sb.device(device), sb.torch.reproducible():
            for channels, side in (48, 38), (80, 30):
                layer = nn.Conv2d(channels, 64, 3, 1, 1, device=device, dtype=dtype)
                x = torch.randn(16, channels, side, side, device=device, dtype=dtype, requires_grad=True)
                found += torch.autograd.grad(y := layer(x), (x, layer.weight), y)
            table = nn.Embedding(5000, 96, device=device, dtype=dtype)
            found += torch.autograd.grad(
                y := table(torch.randint(900, (4, 500), device=device)), table.weight, y
            )
            x = torch.randn(3, 1, 2, 2100, 32, device=device, dtype=dtype, requires_grad=True)
            found += torch.autograd.grad(y := attend(*x, None, 0.1, True), x, y)
        return sb.fingerprint(found)

    assert results_on(cuda) == results_on("cpu")


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_attention_has_one_derivative_under_torch_func():
    x = torch.randn(2, 5, 4, requires_grad=True)

    def total(x):
        return attend(x, x, x).sum()

    with sb.torch.reproducible():
        slopes, totals = torch.vmap(torch.func.grad_and_value(total))(x)
        (outer,) = torch.autograd.grad(totals.sum(), x, retain_graph=True)
        with pytest.raises(sb.CompileError, match="second derivative"):
            slopes.sum().backward()
    torch.testing.assert_close([slopes, outer], [torch.func.grad(total)(x)] * 2)


def test_grouped_heads_have_the_gradients_of_repeated_ones():
    q, k, v = (torch.randn(2, heads, 5, 4, dtype=torch.bfloat16, requires_grad=True) for heads in (6, 2, 2))

    def gradients(*operands):
        y = attend(*operands, enable_gqa=True)
        return sb.fingerprint(torch.autograd.grad(y, (q, k, v), y))

    with sb.torch.reproducible():
        assert gradients(q, k, v) == gradients(q, *(x.repeat_interleave(3, 1) for x in (k, v)))
