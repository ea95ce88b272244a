"""The formulas behind NumPy's compound functions keep their bits, whatever NumPy's version and the host."""

import hashlib

import numpy as np
import pytest

import samebits as sb

DIGESTS = {
    "np.polynomial.legendre.legval(x, c)": "d09ebfda6e34",
    "np.polynomial.chebyshev.chebval(x, c)": "45a4631f70ef",
    "np.polynomial.polynomial.polyval(x, c)": "bb5110931f15",
    "np.polyval(c, x)": "ea5425252d9f",
    "np.polyder(c, 2)": "92153f42017b",
    "np.vander(c)": "89abf2be84ce",
    "np.gradient(x, 0.3)": "4378c9ea8691",
    "np.gradient(x, 0.3, edge_order=2)": "7f3428dda82e",
    "np.gradient(x, np.cumsum(x * x + 1))": "966fe1ffc813",
    "np.gradient(x, np.cumsum(x * x + 1), edge_order=2)": "c7f0cafeb318",
    "np.trapezoid(x, x * x)": "c860065815a1",
    "np.unwrap(x * 40)": "c70f32306aca",
    "np.sinc(x)": "9bf6a215d35f",
    "np.cross(x.reshape(-1, 3), c[:3])": "514b247fbb12",
    "np.hanning(33)": "ef9087667062",
    "np.hamming(33)": "d4290f83fe30",
    "np.blackman(33)": "bbed1f283b63",
    "np.bartlett(34)": "8566f7e14cf3",
    "np.fft.fftfreq(33, 0.3)": "30c663b05c2f",
    "np.linspace(c[0], c[1], 33)": "bdeca244e981",
    "np.logspace(c[0], c[1], 33)": "d8cbe6b17a65",
    "np.geomspace(0.3, 700, 33)": "64938e617efb",
    "np.arange(0.1, 9, 0.07)": "ddc131069b01",
    "np.mgrid[0.1:2:0.3, 0.1:0.9:7j]": "ef34c0658775",
    "np.logaddexp2(x, c[0])": "8eab6860c15b",
    "np.round(x, 3)": "248cda50b152",
    "np.quantile(x, 0.37)": "ad9402f85ee4",
    "np.cov(x.reshape(3, -1))": "6a2f99dcca09",
}


def digest(expression, device):
    """Of the results for f64 and for f32 arguments."""
    function = sb.jit(eval(f"lambda x, c: {expression}", {"np": np}), device=device)
    x, c = (np.arange(60) * 37 % 61 - 30) / 29, (np.arange(9) * 5 % 11 - 4) / 7
    results = (function(x.astype(dtype), c.astype(dtype)) for dtype in (np.float64, np.float32))
    return hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest()[:12]


@pytest.mark.parametrize("expression", DIGESTS)
def test_released_bits(expression):
    assert digest(expression, "reference") == DIGESTS[expression]


def test_which_zero_is_unique_does_not_depend_on_the_hosts_sort():
    for zeros in ([0.0, -0.0] * 20, [-0.0, 0.0] * 20):
        assert not np.signbit(sb.jit(lambda zeros=zeros: np.unique(zeros))()).any()
