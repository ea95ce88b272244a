"""Kernels that `sb.jit` lays out differently on each device: fused rows, and a product that reads windows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case
from samebits.tracing.python.interpreter import as_users_code


def normalized(x: Any) -> Any:
    centred = x - x.mean(1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(1, keepdims=True))


def convolved(x: Any, weights: Any) -> Any:
    return np.maximum(np.einsum("cyxij,ocij->oyx", sliding_window_view(x, (3, 3), (1, 2)), weights), 0)


as_users_code(normalized, convolved)


def trials() -> Iterator[Case]:
    for length in 300, 3000:  # a GPU gives the first to a subgroup, and the second to a group
        yield Case(f"rows of {length}", partial(_run, normalized, (5, length)))
    yield Case("convolution", partial(_run, convolved, (8, 40, 40), (6, 8, 3, 3)))


def _run(program: Any, *shapes: tuple[int, ...]) -> Any:
    bits = (random_bits(prod(shape), len(shape)).reshape(shape) for shape in shapes)
    return sb.jit(program)(*((each.view(np.int64) >> 40).astype(np.float32) / 2**23 for each in bits))
