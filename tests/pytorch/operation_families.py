"""A few operations of each family, as functions of two matrices. The tests pin their bits."""

import torch
import torch.nn.functional as F


def with_gradients(function):
    def run(x, y):
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        outputs = function(x, y)
        return [
            *outputs,
            *torch.autograd.grad(outputs, (x, y), [each.detach() for each in outputs], allow_unused=True),
        ]

    return run


def arithmetic(x, y):
    return [
        torch.add(x, y, alpha=0.3) / (y * y + 1),
        torch.addcdiv(torch.lerp(x, y, 0.7), x, y.abs() + 1, value=0.1),
        (x.abs() + 1) ** y + x**3 % 0.7,
        torch.atan2(x.sin(), y.exp()).clamp(-0.5, 0.5) + torch.rsqrt(x * x + 2),
    ]


def activations(x, y):
    return [
        F.gelu(x) + F.gelu(y, approximate="tanh"),
        F.silu(x) * y.tanh(),
        F.elu(x) + F.softplus(y),
        F.glu(x),
    ]


def reductions(x, y):
    return [x.sum(0) * y.mean(0), x.var(1) + y.logsumexp(1), x.norm(dim=1) + y.amax(1), x.cumsum(1)]


def movement(x, y):
    return [F.pad(torch.cat([x[1:], y.flip(0)]), (2, 3), "reflect").tril(1), y.unfold(1, 4, 2).roll(1, 0) * 2]


def indexing(x, y):
    places = (y.detach().abs() * 3).long() % 3
    return [x.gather(1, places), x.scatter_add(0, places, y), x.index_add(1, places[0], y), x[places[:, 0]]]


def ordering(x, y):
    return [*x.round().sort(descending=True), *y.round().topk(3), *x.median(0), y.round().argmax(1)]


def special(x, y):
    return [(x / 8).erfinv(), y.digamma(), torch.special.i0e(x), torch.special.log_ndtr(y)]


def factories(x, y):
    options = {"dtype": x.dtype, "device": x.device}
    return [
        torch.arange(0, 1, 0.07, **options),
        torch.linspace(-1, 2, 11, **options),
        torch.hann_window(9, **options),
    ]


def random(x, y):
    places = (
        torch.multinomial(x.abs(), 1),
        torch.multinomial(y.abs(), 4, True),
        torch.randperm(9, device=x.device),
    )
    return [
        torch.rand_like(x),
        torch.empty_like(x).normal_(1, 2),
        F.dropout(y, 0.3),
        torch.randint_like(x, 50),
        *places,
    ]


def linear_algebra(x, y):
    a, b = x[:, :5].float(), y.float()
    return [torch.linalg.solve(a, b), a.det(), torch.fft.rfft(b).abs(), torch.cdist(b, x.float())]


DIFFERENTIABLE = [arithmetic, activations, reductions, movement, indexing]
FAMILIES = {
    each.__name__: each for each in (*DIFFERENTIABLE, ordering, special, factories, random, linear_algebra)
}


def results(name, dtype, place, wrap=lambda function: function):
    """Inside `sb.torch.reproducible`."""
    function = wrap(FAMILIES[name])
    x, y = torch.randn(2, 5, 12, dtype=dtype, device=place).unbind()
    made = (with_gradients(function) if FAMILIES[name] in DIFFERENTIABLE else function)(x.clone(), y.clone())
    return [each.detach().cpu().flatten().contiguous().view(torch.uint8) for each in made if each is not None]
