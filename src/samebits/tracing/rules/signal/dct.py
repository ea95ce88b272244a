"""SciPy's cosine and sine transforms, as formulas round one Fourier transform.

Each formula takes a real array, an axis that counts from the end, and the scale of the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samebits.ir.types import COMPLEX_OF
from samebits.ops.fft.recipes import COMPLEX, FROM_HALF, TO_HALF
from samebits.ops.fft.roots import roots
from samebits.runtime.views import View
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Operand, lift, result
from samebits.tracing.rules.arrays.shapes import along
from samebits.tracing.rules.signal import fourier
from samebits.tracing.rules.signal.fourier import Norm, Wanted

_REVERSED, _INNER = slice(None, None, -1), slice(1, -1)
_EVEN, _ODD = slice(0, None, 2), slice(1, None, 2)


def _fourier(x: Any, axis: int, kind: str, length: int, scale: float) -> Any:
    return fourier.transformed(x, [axis], [kind], [length], [scale], kind == FROM_HALF)


def _laid_along(axis: int, values: View) -> Any:
    return lift(values.reshape(-1, *[1] * (-1 - axis)))


def _roots(x: Any, axis: int, turns: View, order: int) -> Any:
    parts = roots(turns, order).astype(x.dtype)
    return _laid_along(axis, parts.view(np.result_type(x.dtype, np.complex64)))


def _complex(real: Any, imag: Any) -> Any:
    return result(builder().apply("complex", [real.node, imag.node], COMPLEX_OF[real.type]))


def _weighted(x: Any, axis: int, places: list[int] | slice, weight: float) -> Any:
    weights = np.ones(x.shape[axis], x.dtype)
    weights[places] = weight
    return x * _laid_along(axis, weights)


def _cosine_1(x: Any, axis: int, scale: float) -> Any:
    mirrored = np.concatenate([x, along(x, axis, slice(-2, 0, -1))], axis)
    return _fourier(mirrored, axis, TO_HALF, mirrored.shape[axis], scale).real.copy()


def _sine_1(x: Any, axis: int, scale: float) -> Any:
    zero = np.zeros_like(along(x, axis, slice(1)))
    mirrored = np.concatenate([zero, -x, zero, along(x, axis, _REVERSED)], axis)
    return along(_fourier(mirrored, axis, TO_HALF, mirrored.shape[axis], scale).imag, axis, _INNER).copy()


def _cosine_2(x: Any, axis: int, scale: float) -> Any:
    """Makhoul's method: the even samples, and then the odd ones backwards."""
    n = x.shape[axis]
    shuffled = np.concatenate([along(x, axis, _EVEN), np.flip(along(x, axis, _ODD), axis)], axis)
    turned = _roots(x, axis, np.arange(n // 2 + 1), 4 * n) * _fourier(shuffled, axis, TO_HALF, n, 2 * scale)
    return np.concatenate([turned.real, -along(turned.imag, axis, slice((n - 1) // 2, 0, -1))], axis)


def _cosine_3(x: Any, axis: int, scale: float) -> Any:
    n, zero = x.shape[axis], np.zeros_like(along(x, axis, slice(1)))
    mirrored = np.concatenate([zero, along(x, axis, slice(None, (n - 1) // 2, -1))], axis)
    half = _complex(along(x, axis, slice(n // 2 + 1)), -mirrored)
    shuffled = _fourier(_roots(x, axis, -np.arange(n // 2 + 1), 4 * n) * half, axis, FROM_HALF, n, scale)
    y = np.empty_like(x, order="C")
    along(y, axis, _EVEN)[...] = along(shuffled, axis, slice((n + 1) // 2))
    along(y, axis, _ODD)[...] = along(shuffled, axis, slice(None, (n - 1) // 2, -1))
    return y


def _cosine_4(x: Any, axis: int, scale: float) -> Any:
    n = x.shape[axis]
    whole = _fourier(_roots(x, axis, np.arange(n), 4 * n) * x, axis, COMPLEX, 2 * n, 2 * scale)
    return (_roots(x, axis, 2 * np.arange(n) + 1, 8 * n) * along(whole, axis, slice(n))).real.copy()


_COSINES = {1: _cosine_1, 2: _cosine_2, 3: _cosine_3, 4: _cosine_4}
# The samples and the results that are weighted to make a cosine transform orthogonal.
_ENDS: dict[int, tuple[list[int], list[int]]] = {
    1: ([0, -1], [0, -1]),
    2: ([], [0]),
    3: ([0], []),
    4: ([], []),
}


def _cosine(type_: int, x: Any, axis: int, scale: float, orthogonal: bool) -> Any:
    samples, results = _ENDS[type_] if orthogonal else ([], [])
    y = _COSINES[type_](_weighted(x, axis, samples, math.sqrt(2)) if samples else x, axis, scale)
    return _weighted(y, axis, results, math.sqrt(0.5)) if results else y


def _sine(type_: int, x: Any, axis: int, scale: float, orthogonal: bool) -> Any:
    if type_ == 1:
        return _sine_1(x, axis, scale)
    if type_ == 2:
        return np.flip(_cosine(2, _weighted(x, axis, _ODD, -1), axis, scale, orthogonal), axis).copy()
    return _weighted(_cosine(type_, np.flip(x, axis), axis, scale, orthogonal), axis, _ODD, -1)


def _transform(name: str, x: Any, type_: Any, wanted: Wanted, norm: Norm, orthogonalize: Any) -> Any:
    if type_ not in _COSINES:
        raise ValueError(f"type={type_!r} is not valid: choose 1, 2, 3 or 4")
    if wanted and x.type.is_complex:
        return _complex(
            *(_transform(name, part, type_, wanted, norm, orthogonalize) for part in (x.real, x.imag))
        )
    inverse, is_sine = name.startswith("i"), "dst" in name
    type_ = 5 - type_ if inverse and type_ in (2, 3) else type_
    orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    for axis, given in reversed(wanted):
        length = fourier.checked_length(x.shape[axis] if given is None else given)
        period = 2 * (length if type_ > 1 else length + 1 if is_sine else length - 1)
        if not period:
            raise ValueError("a cosine transform of type 1 needs at least two samples")
        x, scale = fourier.fitted(fourier.inexact(x), axis, length), fourier.scale_for(norm, period, inverse)
        x = (_sine if is_sine else _cosine)(type_, x, axis, scale, orthogonal)
    return x


def _line(
    name: str,
    /,
    x: Operand,
    type: Any = 2,
    n: Any = None,
    axis: Any = -1,
    norm: Norm = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    fourier.check_scipy_options(workers)
    return _transform(name, x := lift(x), type, fourier.one_axis(x, n, axis), norm, orthogonalize)


def _lines(
    name: str,
    /,
    x: Operand,
    type: Any = 2,
    s: Any = None,
    axes: Any = None,
    norm: Norm = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    fourier.check_scipy_options(workers)
    return _transform(name, x := lift(x), type, fourier.scipy_axes(x, s, axes), norm, orthogonalize)


def _fftpack_norm(name: str, norm: Norm) -> Norm:
    """There, `norm` means for an inverse what it means for a forward transform."""
    swapped = {None: "forward", "backward": "forward", "forward": "backward"}
    return swapped.get(norm, norm) if name.startswith("i") else norm


def _fftpack_line(
    name: str,
    /,
    x: Operand,
    type: Any = 2,
    n: Any = None,
    axis: Any = -1,
    norm: Norm = None,
    overwrite_x: Any = False,
) -> Any:
    return _line(name, x, type, n, axis, _fftpack_norm(name, norm))


def _fftpack_lines(
    name: str,
    /,
    x: Operand,
    type: Any = 2,
    shape: Any = None,
    axes: Any = None,
    norm: Norm = None,
    overwrite_x: Any = False,
) -> Any:
    return _lines(name, x, type, shape, axes, _fftpack_norm(name, norm))


_FORMS: dict[str, Callable[..., Any]] = {
    "`scipy.fft.{}`": _line,
    "`scipy.fft.{}n`": _lines,
    "`scipy.fftpack.{}`": _fftpack_line,
    "`scipy.fftpack.{}n`": _fftpack_lines,
}
for _name in "dct", "idct", "dst", "idst":
    for _pattern, _form in _FORMS.items():
        rule(_pattern.format(_name))(partial(_form, _name))
