"""`matmul`: check the operands, and choose a kernel for their shapes and strides."""

from __future__ import annotations

from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.types import BF16, COMPLEX_OF, F16, F32, F64, I8, I32
from samebits.ops.calls import Call
from samebits.ops.products import blocks, tensor_cores
from samebits.ops.products.kernels import matmul_cpu as cpu
from samebits.ops.products.kernels import matmul_gpu as gpu
from samebits.ops.products.kernels.matmul import ADD, SUBTRACT, WRITE, double_rows, multiply_plainly
from samebits.ops.replay import replayed
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, element_type

_FLOATS = frozenset({F16, BF16, F32, F64})

# Chains shorter than this cannot repay staging, unless the matrix is wide both ways.
_SHORT_CHAIN = 16
_FEW_ROWS = 8
_FEWEST_LANES = 4

_MOST_PANELS, _PANEL_BYTES, _LOCAL_BYTES = 16, 1024, 32 * 1024  # the bytes are for each lane
_SMALL_PANELS, _SMALL_SIDE = 4, 128
# In links: what pays for waking a CPU's worker, and for clearing a group's memory.
_WORK_TO_WAKE, _GROUP_WORK = 1 << 19, 1 << 24
_MOST_GROUPS_EACH = 32

# By the size of a total: each tiling, with its speed on a full GPU as a share of the first one's.
_TILINGS = {
    4: {
        gpu.BlockTiling(128, 128, 8, 16, 8): 1.0,
        gpu.BlockTiling(64, 64, 16, 8, 4): 0.88,
        gpu.BlockTiling(64, 32, 32, 4, 4): 0.68,
        gpu.BlockTiling(32, 32, 16, 4, 4): 0.62,
    },
    8: {
        gpu.BlockTiling(128, 128, 8, 8, 8): 1.0,
        gpu.BlockTiling(64, 64, 16, 8, 4): 0.85,
        gpu.BlockTiling(32, 32, 16, 4, 4): 0.6,
    },
}
_MOST_DOUBLED_BYTES = 1 << 24  # a larger complex b is doubled a half at a time
_MANY_OUTPUTS, _LEG_BYTES = 1 << 16, 256


class _Product(NamedTuple):
    """Operands with the batch axes of `out`."""

    a: View
    b: View
    out: View
    mode: int

    def transposed(self) -> _Product:
        """The same chains, since the factors of an `fma` commute."""
        return _Product(self.b.mT, self.a.mT, self.out.mT, self.mode)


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
        multiply(call, _Product(left, right, matrices, ADD if accumulate else WRITE))
    return call.finish(result)


def subtract_product(call: Call, a: View, b: View, out: View) -> None:
    """`out[i, j] = fma(-a[i, k], b[k, j], out[i, j])` for ascending k. `out` overlaps no operand."""
    if out.size and a.shape[-1]:
        _multiply(call, _Product(a, b, out, SUBTRACT))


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


def _with_fewest_axes(product: _Product) -> _Product:
    """Broadcast the batch, and merge it into the rows or into one axis where that needs no copy."""
    a, b, out, mode = product
    a, b = (np.broadcast_to(x, out.shape[:-2] + x.shape[-2:], subok=True) for x in (a, b))
    matrices, (height, width) = prod(out.shape[:-2]), out.shape[-2:]
    try:
        a, b, out = (x.reshape((matrices, *x.shape[-2:]), copy=False) for x in (a, b, out))
        if matrices == 1 or b.strides[0] == 0:
            rows = matrices * height
            a, b, out = (
                a.reshape((rows, a.shape[-1]), copy=False),
                b[0],
                out.reshape((rows, width), copy=False),
            )
    except ValueError:
        pass
    return _Product(a, b, out, mode)


def _multiply(call: Call, product: _Product) -> None:
    given, product = product, _with_fewest_axes(product) if product.out.ndim > 2 else product
    *batch, height, width = product.out.shape
    matrices, length = prod(batch), product.a.shape[-1]
    if length == 0 or (length < _SHORT_CHAIN and min(height, width) < _SHORT_CHAIN):
        _multiply_plainly(call, product, matrices)
    elif product.out.dtype.kind == "c":
        _multiply_as_real(call, given)
    elif call.execution is SIMD_WORKERS:
        _multiply_on_cpu(call, product, matrices)
    else:
        _multiply_on_gpu(call, product, matrices)


def _multiply_in_blocks(call: Call, product: _Product) -> None:
    product = _with_fewest_axes(product) if product.out.ndim > 2 else product
    if product.a.shape[-1]:
        blocks.multiply(call, *_oriented(product, 64))
    else:
        _multiply_plainly(call, product, prod(product.out.shape[:-2]))


def _multiply_as_real(call: Call, product: _Product) -> None:
    """A complex product is that of `a` as a real matrix, and `b` with its rows doubled as another."""
    a, b, out, mode = product
    if a.dtype != out.dtype or not _has_packed_rows(a):
        a = call.reused_scratch("left", a.shape, out.dtype)
        call.copy(a, product.a)
    target = out
    if not _has_packed_rows(out):
        target = call.reused_scratch("product", out.shape, out.dtype)
        if mode != WRITE:
            call.copy(target, out)
    *batch, length, width = b.shape
    step = width if b.nbytes <= _MOST_DOUBLED_BYTES else cdiv(width, 2)
    room, part = call.reused_scratch("right", (*batch, 2 * length, step), out.dtype), out.real.dtype
    for start in range(0, width, step):
        columns, doubled = np.s_[..., start : start + step], room[..., : width - start]
        call.launch(double_rows, b[columns], doubled, threads=(prod(batch), length, doubled.shape[-1]))
        _multiply(call, _Product(a.view(part), doubled.view(part), target[columns].view(part), mode))
    if target is not out:
        call.copy(out, target)


def _has_packed_rows(x: View) -> bool:
    return x.shape[-1] == 1 or x.strides[-1] == x.itemsize


def _multiply_plainly(call: Call, product: _Product, matrices: int) -> None:
    call.launch(multiply_plainly, *product, threads=(matrices, *product.out.shape[-2:]))


def _oriented(product: _Product, least_width: int) -> _Product:
    """With its long side as the columns if it is narrow, and else with the rows of `out` along memory."""
    height, width = product.out.shape[-2:]
    turn = width < height if min(height, width) < least_width else _is_column_major(product.out)
    return product.transposed() if turn else product


def _is_column_major(x: View) -> bool:
    """Whether the next element in memory is in the next row."""
    return x.shape[-1] == 1 or (x.shape[-2] > 1 and abs(x.strides[-2]) < abs(x.strides[-1]))


def _multiply_on_cpu(call: Call, product: _Product, matrices: int) -> None:
    vector_bytes = call.capabilities.vector_bytes
    workers, size = call.capabilities.compute_units, product.out.itemsize
    lanes = 2 * vector_bytes // size
    product = _oriented(product, max(lanes, _FEW_ROWS + 1))
    height, width = product.out.shape[-2:]
    while lanes > max(width, _FEWEST_LANES):
        lanes //= 2
    is_row_major = not _is_column_major(product.b)
    if width < lanes or (height <= 3 and not is_row_major):
        groups = matrices, cdiv(width, cpu.DOT_COLUMNS), height
        call.launch(cpu.multiply_by_dots, *product, groups=groups, group_size=(1, 1, 1))
    elif height <= _FEW_ROWS and is_row_major:
        rows = 1 if height == 1 else 4
        strips = matrices * cdiv(height, rows)
        columns = _even_share(width, lanes, cpu.STREAM_PANELS, cdiv(workers, strips))
        across = cdiv(width, columns)
        shares = across, columns, rows
        call.launch(cpu.multiply_streaming, *product, *shares, groups=strips * across, group_size=lanes)
    else:
        rows = 12 if vector_bytes == 64 and size == 4 else 6  # two registers each, of 32 or 16
        _multiply_packed(call, product, matrices, rows, lanes)


def _multiply_packed(call: Call, product: _Product, matrices: int, rows: int, lanes: int) -> None:
    (height, width), length = product.out.shape[-2:], product.a.shape[-1]
    turns = _is_column_major(product.a), _is_column_major(product.b)
    if max(width, length) <= _SMALL_SIDE:  # clearing the memory for large blocks would take too long
        packing = cpu.Packing(rows, _SMALL_PANELS, _SMALL_SIDE, False, *turns)
    else:
        size = product.out.itemsize
        panels = min(_MOST_PANELS, _LOCAL_BYTES // (_PANEL_BYTES + cpu.STRIPS * rows * size))
        packing = cpu.Packing(rows, panels, _PANEL_BYTES // size, True, *turns)
    columns = _even_share(width, lanes, packing.panels, 1)
    across = matrices * cdiv(width, columns)
    work = matrices * height * width * length
    workers = min(call.capabilities.compute_units, cdiv(work, _WORK_TO_WAKE))
    tile = (
        _even_share(height, rows, cpu.STRIPS, workers // gcd(workers, across) if across < 8 * workers else 1),
        columns,
    )
    tiles = across * cdiv(height, tile[0])
    groups = (
        min(tiles, workers * min(cdiv(work, workers * _GROUP_WORK), _MOST_GROUPS_EACH)) if workers > 1 else 1
    )
    call.launch(cpu.multiply_packed, *product, matrices, tile, packing, groups=groups, group_size=lanes)


def _even_share(extent: int, unit: int, most_units: int, least_shares: int) -> int:
    """The size, in whole units, that cuts `extent` into nearly equal shares."""
    units = cdiv(extent, unit)
    return int(unit * cdiv(units, max(cdiv(units, most_units), least_shares)))


def _multiply_on_gpu(call: Call, product: _Product, matrices: int) -> None:
    product = _oriented(product, 64)
    a, b, out, mode = product
    a, (height, width), length = a.mT, out.shape[-2:], b.shape[-2]

    def groups(rows: int, columns: int) -> int:
        return matrices * -(-height // rows) * -(-width // columns)

    multiprocessors = call.capabilities.compute_units
    has_long_chains = length >= 8 * _SHORT_CHAIN
    fills_tiles = has_long_chains or height > _SHORT_CHAIN
    if fills_tiles and a.dtype in (I8.dtype, F64.dtype) and tensor_cores.multiply(call, *product):
        return
    if has_long_chains and height == 1 and width >= _MANY_OUTPUTS:
        arguments = a, b, out, mode, _LEG_BYTES // out.itemsize
        call.launch(gpu.multiply_vector, *arguments, threads=(matrices, width), group_size=(1, 32))
    elif has_long_chains and (height <= 3 * _FEW_ROWS or groups(64, 64) < multiprocessors // 4):
        rows = 1 if height == 1 or groups(1, gpu.NARROW_COLUMNS) <= multiprocessors else _FEW_ROWS
        call.launch(
            gpu.multiply_narrow,
            *(a, b, out, mode, rows, 1024 // out.itemsize, _lie(b)),
            groups=groups(rows, gpu.NARROW_COLUMNS),
            group_size=gpu.NARROW_THREADS,
        )
    elif height <= _SHORT_CHAIN:
        _multiply_plainly(call, product, matrices)
    else:
        speeds = _TILINGS[out.itemsize]

        def time_of(tiling: gpu.BlockTiling) -> float:
            turns: int = cdiv(groups(tiling.height, tiling.width), multiprocessors)
            return turns * tiling.height * tiling.width / speeds[tiling]

        tiling = min(speeds, key=time_of)
        call.launch(
            gpu.multiply_tiled,
            *(a, b, out, mode, tiling, _lie(a), _lie(b)),
            groups=groups(tiling.height, tiling.width),
            group_size=tiling.threads,
        )


def _lie(x: View) -> int:
    if _is_column_major(x):
        return gpu.ALONG_K
    return gpu.ALONG_RAGGED_ROWS if x.shape[-1] % gpu.QUAD else gpu.ALONG_ROWS
