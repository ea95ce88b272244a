"""Operations on the bits of numbers, and the arithmetic that Python has no operator for."""

from __future__ import annotations

from typing import Any

from samebits.frontend.builtins.language.stubs import T, outside_a_kernel


def popcount(v: T) -> T:
    """The number of set bits.

    >>> @sb.kernel
    ... def count(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.popcount(x[i])
    >>> x = np.array([0, 0b1011, 255], np.uint32)
    >>> count.launch(x, threads=3)
    >>> print(x)
    [0 3 8]
    """
    raise outside_a_kernel()


def clz(v: T) -> T:
    """The number of leading zero bits; the width for 0.

    >>> @sb.kernel
    ... def count(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.clz(x[i])
    >>> x = np.array([0, 1, 255], np.uint32)
    >>> count.launch(x, threads=3)
    >>> print(x)
    [32 31 24]
    """
    raise outside_a_kernel()


def ctz(v: T) -> T:
    """The number of trailing zero bits; the width for 0.

    >>> @sb.kernel
    ... def count(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.ctz(x[i])
    >>> x = np.array([0, 1, 0b11000], np.uint32)
    >>> count.launch(x, threads=3)
    >>> print(x)
    [32  0  3]
    """
    raise outside_a_kernel()


def reverse_bits(v: T) -> T:
    """The bits in reverse order.

    >>> @sb.kernel
    ... def mirror(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.reverse_bits(x[i])
    >>> x = np.array([0b00000011], np.uint8)
    >>> mirror.launch(x, threads=1)
    >>> print(f"{x[0]:08b}")
    11000000
    """
    raise outside_a_kernel()


def rotl(v: T, count: Any) -> T:
    """`v` rotated left by `count` modulo its width.

    >>> @sb.kernel
    ... def rotate(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.rotl(x[i], 8)
    >>> x = np.array([0x12345678], np.uint32)
    >>> rotate.launch(x, threads=1)
    >>> print(hex(x[0]))
    0x34567812
    """
    raise outside_a_kernel()


def rotr(v: T, count: Any) -> T:
    """`v` rotated right by `count` modulo its width.

    >>> @sb.kernel
    ... def rotate(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.rotr(x[i], 8)
    >>> x = np.array([0x12345678], np.uint32)
    >>> rotate.launch(x, threads=1)
    >>> print(hex(x[0]))
    0x78123456
    """
    raise outside_a_kernel()


def mulhi(a: Any, b: Any) -> Any:
    """The high half of the full product of two integers.

    >>> @sb.kernel
    ... def scale(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.mulhi(x[i], sb.u32(100))
    >>> x = np.array([2**30, 2**31, 2**32 - 1], np.uint32)
    >>> scale.launch(x, threads=3)
    >>> print(x)
    [25 50 99]
    """
    raise outside_a_kernel()


def add_sat(a: Any, b: Any) -> Any:
    """`a + b`, clamped to the integer type's range.

    >>> @sb.kernel
    ... def brighten(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.add_sat(x[i], sb.u8(100))
    >>> x = np.array([50, 200], np.uint8)
    >>> brighten.launch(x, threads=2)
    >>> print(x)
    [150 255]
    """
    raise outside_a_kernel()


def sub_sat(a: Any, b: Any) -> Any:
    """`a - b`, clamped to the integer type's range.

    >>> @sb.kernel
    ... def darken(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.sub_sat(x[i], sb.u8(100))
    >>> x = np.array([50, 200], np.uint8)
    >>> darken.launch(x, threads=2)
    >>> print(x)
    [  0 100]
    """
    raise outside_a_kernel()


def bitcast(v: Any, dtype: Any) -> Any:
    """The bits of `v` as a type of the same width.

    >>> @sb.kernel
    ... def bits_of(x, out):
    ...     out[0] = sb.bitcast(x[0], sb.u32)
    >>> out = np.zeros(1, np.uint32)
    >>> bits_of.launch(np.ones(1, np.float32), out, threads=1)
    >>> print(hex(out[0]))
    0x3f800000
    """
    raise outside_a_kernel()


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once.

    >>> @sb.kernel
    ... def residual(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.fma(x[i], 10.0, -1.0)
    >>> x = np.array([0.1])
    >>> residual.launch(x, threads=1)
    >>> print(x[0], 0.1 * 10.0 - 1.0)
    5.551115123125783e-17 0.0
    """
    raise outside_a_kernel()
