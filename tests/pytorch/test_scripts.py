"""TorchScript has the bits of the Python that it came from, however often it has run."""

import pytest
import torch
from torch.nn import functional as F

import samebits as sb

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


def layer(x, weight):
    return F.layer_norm(F.linear(x, weight, weight[0]) * 3.1 + x, [4]).tanh() / x + x


class Layer(torch.nn.Module):
    def forward(self, x, weight):
        return layer(x, weight)


@pytest.mark.parametrize("kind", ["function", "module", "trace"])
def test_a_script_is_not_optimised_in_the_block(kind):
    x, weight = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0))
    if kind == "trace":
        script = torch.jit.trace(Layer(), (x, weight))
    else:
        script = torch.jit.script(layer if kind == "function" else Layer())
    x.requires_grad_()

    def digests(function):
        return {sb.fingerprint(torch.autograd.grad(y := function(x, weight), x, y)) for _ in range(3)}

    for _ in range(2):
        digests(script)
        with sb.device("reference"), sb.torch.reproducible():
            assert digests(script) == digests(layer)
