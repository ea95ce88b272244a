"""`matmul`: check the operands, and bring them into the forms that the kernels take."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.types import BF16, COMPLEX_OF, F16, F32, F64, I8, I32
from samebits.ops.calls import Call, FusedArray
from samebits.ops.products import blocks, on_cpu, on_gpu
from samebits.ops.products.kernels.matmul import (
    ADD,
    CONSUME,
    RESUME,
    SUBTRACT,
    UPPER,
    WRITE,
    double_rows,
    mirror,
    multiply_plainly,
)
from samebits.ops.products.operands import FusedMatrices, Product, has_packed_rows, is_column_major
from samebits.ops.replay import replayed
from samebits.precedents import chosen, varies
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, element_type

_FLOATS = frozenset({F16, BF16, F32, F64})

# Chains shorter than this cannot repay staging, unless the matrix is wide both ways.
_SHORT_CHAIN = 16
_HALVED_WAVES = 4  # outputs of a symmetric product for each thread that a GPU has
_MOST_DOUBLED_BYTES = 1 << 24  # a larger complex b is doubled a half at a time


@replayed
def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    accumulate: bool = False,
    *,
    order: str = "serial",
    device: DeviceLike = None,
) -> Any:
    """`a @ b`, where each output is a chain of `fma` over ascending k, from +0.

    f16 and bf16 give f32, and i8 gives i32. A complex link is the four steps of `sb.fma`.
    With `accumulate`, the finished product is added to `out`.
    `order="blocks"` adds f16 or bf16 products 16 at a time instead, as Hopper's tensor cores do.

    >>> print(sb.ops.matmul(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[0.0, 1.0], [1.0, 0.0]])))
    [[2. 1.]
     [4. 3.]]
    """
    call = Call("matmul", device, out, a=a, b=b)
    a, b = call.inputs
    if b is None or not a.ndim or not b.ndim:
        raise call.error("an operand has no axes", "pass vectors or matrices, and scale with `*`")
    if accumulate and out is None:
        raise call.error("accumulate=True has nothing to add to", "pass out=")
    multiply = _multiply_in_blocks if call.is_in_blocks(order, a.dtype, b.dtype) else _multiply
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    batch = _batch_shape(call, left, right)
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    result = call.result(shape, _result_dtype(call, a, b), strided=True, keep=bool(accumulate))
    if result.size:
        matrices = result if b.ndim > 1 else result[..., None]
        matrices = matrices if a.ndim > 1 else matrices[..., None, :]
        multiply(call, Product(left, right, matrices, ADD if accumulate else WRITE))
    return call.finish(result)


def write_product(call: Call, a: View | FusedArray, b: View | FusedArray, out: View | FusedArray) -> None:
    """`out = a @ b`, in the type of `out`, which overlaps nothing that the operands read."""
    mode = CONSUME if isinstance(out, FusedArray) else WRITE
    _multiply(call, Product(_matrices(a), _matrices(b), _matrices(out), mode))


def write_gram_matrix(call: Call, a: View | FusedArray, out: View) -> None:
    """As `write_product`, for `a @ a.mT`."""
    matrices = _matrices(a)
    out = out.mT if is_column_major(out) else out  # or the kernels would turn it, and fill the other half
    # Where a GPU has threads to spare, the chains' length sets the time.
    is_large = out.size >= _HALVED_WAVES * call.capabilities.saturating_threads
    is_halved = call.execution is SIMD_WORKERS or chosen("halved", is_large)
    _multiply(call, Product(matrices, matrices.mT, out, UPPER if is_halved else WRITE))
    if is_halved:
        call.launch(mirror, out, threads=(prod(out.shape[:-2]), *out.shape[-2:]))


def _matrices(x: View | FusedArray) -> View | FusedMatrices:
    return FusedMatrices.of(x) if isinstance(x, FusedArray) else x


def subtract_product(call: Call, a: View, b: View, out: View) -> None:
    """`out[i, j] = fma(-a[i, k], b[k, j], out[i, j])` for ascending k. `out` overlaps no operand."""
    if out.size and a.shape[-1]:
        _multiply(call, Product(a, b, out, SUBTRACT))


def resume_product(call: Call, a: View, b: View, out: View, order: str) -> None:
    """The chains of `out` go on with the links of `a @ b`. In blocks, they must have had only whole ones."""
    (_multiply_in_blocks if order == "blocks" else _multiply)(call, Product(a, b, out, RESUME))


def _batch_shape(call: Call, a: View, b: View) -> tuple[int, ...]:
    if a.shape[-1] != b.shape[-2]:
        why = f"the rows of `a` have {a.shape[-1]} elements, but the columns of `b` have {b.shape[-2]}"
        raise call.error(why, "pass shapes (..., m, k) and (..., k, n)")
    if a.shape[:-2] == b.shape[:-2]:
        return a.shape[:-2]
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        why = f"the batch shapes {a.shape[:-2]} and {b.shape[:-2]} do not broadcast"
        raise call.error(why, "make each pair of leading extents equal, or one of them 1") from None


def _result_dtype(call: Call, a: View, b: View) -> np.dtype[Any]:
    types = {element_type(a.dtype), element_type(b.dtype)}
    if (parts := {type_.part for type_ in types}) <= _FLOATS:
        part = F64 if F64 in parts else F32
        return (part if parts == types else COMPLEX_OF[part]).dtype
    if types == {I8}:
        return I32.dtype
    fix = "convert with `.astype`, so that both are floats or both are i8"
    raise call.error(f"there is no product of {a.dtype} and {b.dtype}", fix)


def _broadcast(x: View | FusedMatrices, batch: tuple[int, ...]) -> Any:
    return x if isinstance(x, FusedMatrices) else np.broadcast_to(x, batch + x.shape[-2:], subok=True)


def _with_fewest_axes(product: Product) -> Product:
    """Broadcast the batch, and merge it into the rows or into one axis where that needs no copy."""
    a, b, out, mode = product
    a, b = (_broadcast(x, out.shape[:-2]) for x in (a, b))
    # Each axis costs every tile a division, which shows where k is short.
    lone = tuple(axis for axis in range(-len(out.shape), -2) if out.shape[axis] == 1)
    a, b, out = (x.squeeze(lone) for x in (a, b, out))
    if product.is_fused:
        return Product(a, b, out, mode)
    matrices, (height, width) = prod(out.shape[:-2]), out.shape[-2:]
    try:
        a, b, out = (x.reshape((matrices, *x.shape[-2:]), copy=False) for x in (a, b, out))
        if matrices == 1 or (b.strides[0] == 0 and mode != UPPER):
            rows = matrices * height
            a, b, out = (
                a.reshape((rows, a.shape[-1]), copy=False),
                b[0],
                out.reshape((rows, width), copy=False),
            )
    except ValueError:
        pass
    return Product(a, b, out, mode)


def _multiply(call: Call, product: Product) -> None:
    given, product = product, _with_fewest_axes(product) if len(product.out.shape) > 2 else product
    (height, width), length = product.out.shape[-2:], product.a.shape[-1]
    is_short = [extent < _SHORT_CHAIN and not varies(extent) for extent in (length, height, width)]
    if length == 0 or chosen("short chains", is_short[0] and any(is_short[1:])):
        _multiply_plainly(call, product)
    elif product.out.dtype.kind == "c":
        _multiply_as_real(call, given)
    elif call.execution is SIMD_WORKERS:
        on_cpu.multiply(call, product)
    else:
        on_gpu.multiply(call, product)


def _multiply_in_blocks(call: Call, product: Product) -> None:
    product = _with_fewest_axes(product) if product.out.ndim > 2 else product
    if product.a.shape[-1]:
        blocks.multiply(call, *product.oriented(64))
    else:
        _multiply_plainly(call, product)


def _multiply_as_real(call: Call, product: Product) -> None:
    """A complex product is that of `a` as a real matrix, and `b` with its rows doubled as another."""
    a, b, out, mode = product
    if a.dtype != out.dtype or not has_packed_rows(a):
        a = call.reused_scratch("left", a.shape, out.dtype)
        call.copy(a, product.a)
    target = out
    if not has_packed_rows(out):
        target = call.reused_scratch("product", out.shape, out.dtype)
        if mode != WRITE:
            call.copy(target, out)
    *batch, length, width = b.shape
    step = width if b.nbytes <= _MOST_DOUBLED_BYTES else cdiv(width, 2)
    room, part = call.reused_scratch("right", (*batch, 2 * length, step), out.dtype), out.real.dtype
    for start in range(0, width, step):
        columns, doubled = np.s_[..., start : start + step], room[..., : width - start]
        call.launch(double_rows, b[columns], doubled, threads=(prod(batch), length, doubled.shape[-1]))
        _multiply(call, Product(a.view(part), doubled.view(part), target[columns].view(part), mode))
    if target is not out:
        call.copy(out, target)


def _multiply_plainly(call: Call, product: Product) -> None:
    call.launch(multiply_plainly, *product.arguments, threads=(product.matrices, *product.out.shape[-2:]))
