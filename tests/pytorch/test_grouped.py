"""`grouped_mm` agrees with PyTorch's, on small integers whose products are exact."""

import pytest
import torch

import samebits as sb

ENDS = torch.tensor([4, 4, 12], dtype=torch.int32)


@pytest.mark.parametrize(
    "left, right, ends",
    [
        ((12, 4), (3, 4, 8), ENDS),
        ((3, 8, 4), (4, 12), ENDS),
        ((4, 12), (12, 8), ENDS),
        ((2, 4, 4), (2, 4, 8), None),
    ],
)
def test_a_grouped_product_and_its_gradients_are_pytorchs(left, right, ends):
    torch.manual_seed(0)
    a, b = (torch.randint(-3, 4, shape).float().requires_grad_() for shape in (left, right))

    def results():
        with torch.autocast("cpu", torch.bfloat16):
            y = torch._grouped_mm(a, b, ends)
        return sb.fingerprint([each + 0.0 for each in (y, *torch.autograd.grad(y, (a, b), y))])

    expected = results()
    with sb.device("reference"), sb.torch.reproducible():
        assert results() == expected


@pytest.mark.parametrize(
    "ends, words", [(ENDS.flip(0), "rise"), (ENDS + 1, "rise"), (ENDS[:2], "each group")]
)
def test_offsets_that_do_not_fit_are_refused(ends, words):
    with pytest.raises(RuntimeError, match=words), sb.device("reference"), sb.torch.reproducible():
        torch._grouped_mm(torch.ones(12, 4), torch.ones(3, 4, 8), ends)
