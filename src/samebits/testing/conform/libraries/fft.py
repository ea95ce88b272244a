"""Fourier transforms, at a length of each kind. Their results are frozen."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case


def trials() -> Iterator[Case]:
    yield Case("powers of two", partial(_run, np.fft.ifft2, (16, 32), np.complex64))
    yield Case("odd factors", partial(_run, np.fft.fft, (3, 3 * 17), np.complex128))
    yield Case("real lines", partial(_run, np.fft.rfft, (5, 28), np.float64))
    yield Case("half spectra", partial(_run, np.fft.irfft, (5, 7), np.complex64))
    yield Case("a large prime", partial(_run, np.fft.rfft, (211,), np.float32))


def _run(function: Callable[..., Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """On whole numbers of 24 bits, which each type holds exactly."""
    whole = random_bits(2 * prod(shape), 1).view(np.int64) >> 40
    numbers = whole.astype(np.finfo(dtype).dtype).view(dtype)
    return sb.jit(function)(numbers[: prod(shape)].reshape(shape))
