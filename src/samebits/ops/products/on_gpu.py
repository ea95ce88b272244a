"""Choose a kernel and its tiles for a product on a GPU."""

from __future__ import annotations

from samebits.frontend.builtins.language import cdiv
from samebits.ir.types import F64, I8
from samebits.ops.calls import Call
from samebits.ops.products import tensor_cores
from samebits.ops.products.kernels import matmul_gpu as kernels
from samebits.ops.products.kernels.matmul import multiply_plainly
from samebits.ops.products.kernels.matmul_gpu import QUAD, BlockTiling
from samebits.ops.products.operands import FusedMatrices, Product, is_column_major
from samebits.runtime.views import View

_SHORT_CHAIN, _FEW_ROWS = 16, 8

# By the size of a total: each tiling, with its speed on a full GPU as a share of the first one's.
_TILINGS = {
    4: {
        BlockTiling(128, 128, 8, 16, 8): 1.0,
        BlockTiling(64, 64, 16, 8, 4): 0.88,
        BlockTiling(64, 32, 32, 4, 4): 0.68,
        BlockTiling(32, 32, 16, 4, 4): 0.62,
    },
    8: {
        BlockTiling(128, 128, 8, 8, 8): 1.0,
        BlockTiling(64, 64, 16, 8, 4): 0.85,
        BlockTiling(32, 32, 16, 4, 4): 0.6,
    },
}
_MANY_OUTPUTS, _LEG_BYTES = 1 << 16, 256


def multiply(call: Call, product: Product) -> None:
    product, matrices = product.oriented(64), product.matrices
    a, b, out, _ = by_links = product._replace(a=product.a.mT)
    (height, width), length = out.shape[-2:], b.shape[-2]

    def groups(rows: int, columns: int) -> int:
        return int(matrices * cdiv(height, rows) * cdiv(width, columns))

    multiprocessors = call.capabilities.compute_units
    has_long_chains = length >= 8 * _SHORT_CHAIN
    fills_tiles = (has_long_chains or height > _SHORT_CHAIN) and not product.is_fused
    if fills_tiles and a.dtype in (I8.dtype, F64.dtype) and tensor_cores.multiply(call, *product):
        return
    if has_long_chains and height == 1 and width >= _MANY_OUTPUTS:
        arguments = *by_links.arguments, _LEG_BYTES // out.itemsize
        call.launch(kernels.multiply_vector, *arguments, threads=(matrices, width), group_size=(1, 32))
    elif has_long_chains and (height <= 3 * _FEW_ROWS or groups(64, 64) < multiprocessors // 4):
        rows = 1 if height == 1 or groups(1, kernels.NARROW_COLUMNS) <= multiprocessors else _FEW_ROWS
        call.launch(
            kernels.multiply_narrow,
            *(*by_links.arguments, rows, 1024 // out.itemsize, _lie(b)),
            groups=groups(rows, kernels.NARROW_COLUMNS),
            group_size=kernels.NARROW_THREADS,
        )
    elif height <= _SHORT_CHAIN:
        call.launch(multiply_plainly, *product.arguments, threads=(matrices, height, width))
    else:
        speeds = _TILINGS[out.itemsize]

        def time_of(tiling: kernels.BlockTiling) -> float:
            turns: int = cdiv(groups(tiling.height, tiling.width), multiprocessors)
            return turns * tiling.height * tiling.width / speeds[tiling]

        tiling = min(speeds, key=time_of)
        call.launch(
            kernels.multiply_tiled,
            *(*by_links.arguments, tiling, _lie(a), _lie(b)),
            groups=groups(tiling.height, tiling.width),
            group_size=tiling.threads,
        )


def _lie(x: View | FusedMatrices) -> int:
    if is_column_major(x):
        return kernels.ALONG_K
    is_ragged = x.shape[-1] % QUAD or isinstance(x, FusedMatrices)
    return kernels.ALONG_RAGGED_ROWS if is_ragged else kernels.ALONG_ROWS
