"""SciPy cannot be made to pass a call on to an `sb.Array`, so its work on the host must not be silent."""

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.special

import samebits as sb


@pytest.mark.parametrize(
    "function",
    [
        scipy.fft.dct,
        scipy.linalg.inv,
        scipy.linalg.qr,
        scipy.ndimage.laplace,
        scipy.integrate.trapezoid,
        scipy.special.softmax,
    ],
)
def test_it_warns_on_the_callers_line(function):
    with pytest.warns(UserWarning, match="SciPy computes this on the host") as caught:
        function(sb.asarray(np.eye(3)))
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_a_conversion_by_the_user_does_not():
    assert scipy.linalg.det(np.asarray(sb.asarray(np.eye(3)))) == 1
