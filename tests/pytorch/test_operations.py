"""The operations other than layers: their pinned bits, and the rules that PyTorch leaves open."""

import hashlib
import math

import numpy as np
import pytest
import torch
from device_names import present
from pytorch.operation_families import FAMILIES, results

import samebits as sb

GOLDEN = {
    "arithmetic": "9260a26f01753c73",
    "activations": "c0ab2bf5e22e5357",
    "reductions": "def239b69e7c4673",
    "movement": "7b0ee67fa75f5ac8",
    "indexing": "d04d1730dcb37012",
    "ordering": "eac17252b2716490",
    "special": "7e309607a021d514",
    "factories": "a30252c242839707",
    "random": "73df54b54b07d776",
    "linear_algebra": "7caa0234c968ee4f",
}


@pytest.fixture
def reproducible():
    with sb.device("reference"), sb.torch.reproducible(seed=0):
        yield


def digest(name, device, wrap=lambda function: function):
    place, hashed = "cuda" if device == "cuda" else "cpu", hashlib.sha256()
    with sb.device("cpu" if device == "cuda" else device), sb.torch.reproducible(seed=1):
        for dtype in (torch.float32, torch.bfloat16):
            for each in results(name, dtype, place, wrap):
                hashed.update(each.numpy().tobytes())
    return hashed.hexdigest()[:16]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("device", ["reference", "cuda"])
def test_a_family_has_its_pinned_bits(name, device):
    assert digest(name, present(device)) == GOLDEN[name]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "device"), [("arithmetic", "cpu"), ("indexing", "cpu"), *((name, "cuda") for name in FAMILIES)]
)
def test_a_family_has_those_bits_when_compiled(name, device):
    assert (
        digest(name, present(device), lambda function: torch.compile(function, backend="samebits"))
        == GOLDEN[name]
    )


@pytest.mark.slow
def test_some_operators_agree_with_pytorch_on_its_own_samples():
    pytest.importorskip("expecttest")
    import opinfo

    options = opinfo.parsed(["--samples", "2"])
    names = "div.floor_rounding pow var_mean cummax index_put scatter_reduce.prod searchsorted linalg.solve"
    for name in names.split():
        _, verdict, count, note = opinfo.judge(name, options)
        assert count and verdict == opinfo.PASSED, (name, note)


@pytest.mark.usefixtures("reproducible")
class TestRules:
    def test_numbers_and_tensors_without_axes_yield_as_in_pytorch(self):
        small, third = torch.tensor([100, 200], dtype=torch.uint8), torch.tensor(1 / 3, dtype=torch.float64)
        assert (small + torch.tensor(100)).tolist() == [200, 44]
        assert (small / 3).tolist() == (np.float32([100, 200]) / np.float32(3)).tolist()
        assert (torch.tensor([7.0]) * third).item() == np.float32(7) * np.float32(1 / 3)
        assert (torch.tensor([0.1], dtype=torch.bfloat16) == 0.1).item()

    def test_a_narrow_float_is_rounded_once(self):
        ones = torch.ones(1024, dtype=torch.bfloat16)
        assert ones.sum().item() == ones.cumsum(0)[-1].item() == 1024
        assert (
            torch.zeros(1, dtype=torch.bfloat16).index_add(0, torch.zeros(1024, dtype=int), ones).item()
            == 1024
        )

    def test_a_float_wraps_into_a_byte_and_saturates_into_other_integers(self):
        x = torch.tensor([-1.5, 300, math.nan])
        assert (x.to(torch.uint8).tolist(), x.to(torch.int8).tolist()) == ([255, 44, 0], [-1, 127, 0])

    def test_a_sum_does_not_depend_on_strides(self):
        x = torch.randn(6, 7, 5)
        assert torch.equal(x.sum((0, 2)), x.permute(2, 0, 1).contiguous().permute(1, 2, 0).sum((0, 2)))

    def test_floats_that_meet_at_an_index_are_summed_exactly(self):
        terms, zeros = torch.tensor([1e30, 1.0, -1e30, 2.0**-20]), torch.zeros(4, dtype=torch.int64)
        exact, start = [math.fsum(terms.tolist())], torch.zeros(1)
        assert start.index_add(0, zeros, terms).tolist() == exact
        assert start.scatter_add(0, zeros, terms).tolist() == exact
        assert start.index_put((zeros,), terms, accumulate=True).tolist() == exact
        assert torch.bincount(zeros, terms).tolist() == exact

    def test_the_last_store_to_a_place_wins(self):
        places, values, start = torch.tensor([1, 0, 1, 0, 1]), torch.arange(5.0), torch.zeros(2)
        assert start.scatter(0, places, values).tolist() == [3, 4]
        assert start.index_put((places,), values).tolist() == [3, 4]
        assert start.index_copy(0, places, values).tolist() == [3, 4]

    def test_ties_go_to_the_first_and_nan_is_largest(self):
        x = torch.tensor([2, 5, math.nan, 5, 2, math.nan])
        assert x.argsort().tolist() == [0, 4, 1, 3, 2, 5]
        assert x.argsort(descending=True).tolist() == x.topk(6).indices.tolist() == [2, 5, 1, 3, 0, 4]
        assert x.topk(3, largest=False).indices.tolist() == [0, 4, 1]
        assert (x.argmax().item(), x.nan_to_num(3).argmax().item(), x.nan_to_num(3).argmin().item()) == (
            2,
            1,
            0,
        )

    @pytest.mark.parametrize(
        "use",
        [
            lambda x, index: x[index],
            lambda x, index: x.gather(0, index),
            lambda x, index: x.index_put((index,), x[:2]),
            lambda x, index: x.scatter_add(0, index, x),
        ],
    )
    def test_a_bad_index_is_an_error_on_the_users_line(self, use):
        with pytest.raises(sb.BoundsError, match="index 3 is out of bounds") as caught:
            use(torch.ones(3), torch.tensor([0, 3]))
        assert (caught.value.where.file, caught.value.where.line) == (__file__, use.__code__.co_firstlineno)

    def test_bad_values_are_errors(self):
        with pytest.raises(ZeroDivisionError):
            torch.tensor([1, 2]) // torch.tensor([1, 0])
        with pytest.raises(sb.Error, match="float16 without overflow"):
            torch.zeros(2, dtype=torch.float16).fill_(-1e9)
        with pytest.raises(sb.Error, match="a weight of nan"):
            torch.multinomial(torch.tensor([1, math.nan]), 1)
        with pytest.raises(sb.CompileError, match="needs integers"):
            torch.bitwise_and(torch.ones(2), torch.ones(2))
        with pytest.raises(torch.linalg.LinAlgError):
            torch.linalg.cholesky(-torch.eye(2))


@pytest.mark.parametrize(
    ("ours", "name", "points"),
    [
        (torch.erfinv, "erfinv", [-1, -1 + 1e-15, -0.999, 0, 1e-300, 0.5, 1, 2]),
        (torch.special.ndtri, "ndtri", [0, 1e-300, 1e-19, 1e-17, 0.3, 0.5, 1 - 1e-16, 1, 2]),
        (torch.special.erfcx, "erfcx", [-math.inf, -30, -20.1, 0, 3, 24.9, 25.1, 1e200, math.inf]),
        (torch.special.log_ndtr, "log_ndtr", [-math.inf, -1e10, -30, -1, 0, 9, math.inf]),
        (torch.digamma, "digamma", [-7.3, -2, 0, 1e-9, 1, 30, 1e300, math.inf]),
        (torch.special.i0e, "i0e", [-700, -19.9, 0, 1, 20.1, 1e9]),
        (torch.special.i1, "i1", [-700, -19.9, 0, 1e-9, 20.1]),
    ],
)
def test_special_functions_match_scipy(ours, name, points, reproducible):
    expected = getattr(pytest.importorskip("scipy.special"), name)(np.float64(points))
    np.testing.assert_allclose(ours(torch.tensor(points, dtype=torch.float64)).numpy(), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.clamp(max=300),
        lambda x: x.clamp_min(300),
        lambda x: x.add(x, alpha=300),
        lambda x: x.fill_(1j),
        lambda x: torch.randperm(300, dtype=x.dtype),
        lambda x: x.half().uniform_(0, 1e6),
    ],
)
def test_a_number_that_the_dtype_cannot_hold_is_refused(call, reproducible):
    with pytest.raises((sb.Error, RuntimeError, ValueError), match=r"cannot|out of bounds"):
        call(torch.tensor([1, 200], dtype=torch.uint8))


def test_ldexp_reaches_across_the_whole_range(reproducible):
    x = np.array([0, 1e-45, 3e38, np.inf, 1, 1.4999999], np.float32)
    exponents = np.array([1000, 270, -270, -1000, -1000, -149], np.int32)
    assert torch.ldexp(torch.tensor(x), torch.tensor(exponents)).tolist() == np.ldexp(x, exponents).tolist()


def test_the_incomplete_gamma_function_ends_for_any_shape(reproducible):
    a, x = torch.tensor(
        [[0.5, 30, 30, 4e6, 4e6, 1e30], [2, 25, 40, 4.001e6, 3.997e6, 1e30]], dtype=torch.float64
    )
    expected = pytest.importorskip("scipy.special").gammainc(a.numpy(), x.numpy())
    np.testing.assert_allclose(torch.igamma(a, x).numpy(), expected, rtol=1e-9)
