"""The kernels for tensor cores: under the checker, on a GPU that has them, and as PTX."""

import re

import numpy as np
import pytest
from ops.fold_definitions import assert_same, sample
from ops.test_matmul import chains

import samebits as sb
from samebits.backends.reference import ReferenceDevice
from samebits.ir import tiles
from samebits.ir.rounding import fma
from samebits.ir.samples import hard_factors
from samebits.ir.types import BF16, F16, F64, I8
from samebits.ops.calls import Call
from samebits.ops.products import matrix_product, tensor_cores
from samebits.ops.products.kernels.matmul import WRITE
from samebits.ops.products.kernels.matmul_tiles import multiply_tiles
from samebits.runtime.launch import handled_by, intercept, submit

TILES = [(type_, tile) for type_ in (BF16, F16, I8) for tile in tensor_cores._TILES]
TILES += [(F64, tile) for tile in tensor_cores._F64_TILES]


@pytest.fixture
def every_type(monkeypatch):
    capabilities = ReferenceDevice.capabilities._replace(tile_types=tuple(tiles.TOTAL_OF))
    monkeypatch.setattr(ReferenceDevice, "capabilities", capabilities)


@pytest.fixture(params=["reference", "cuda"])
def kernels(request, every_type):
    """The names of the kernels that are launched: under the checker, or on a GPU's tensor cores."""
    names = []

    def note(launch):
        names.append(launch.program.name)
        submit(launch)

    if request.param == "reference":
        with sb.device("reference"), sb.checking(), intercept(note):
            yield names
        return
    device = sb.device(request.getfixturevalue("cuda"))
    if not device.capabilities.tile_types:
        pytest.skip("this GPU's tensor cores are not used")
    with device, intercept(note):
        yield names


def product(a, b, *more, **keywords):
    return sb.ops.matmul(a, b, *more, order="blocks" if a.dtype.itemsize == 2 else "serial", **keywords)


def expected_of(a, b):
    if a.itemsize != 2:
        with np.errstate(all="ignore"):
            return chains(a, b)
    with handled_by(None):
        return product(np.ascontiguousarray(a), np.ascontiguousarray(b), device="cpu")


@pytest.mark.parametrize(("type_", "tile"), TILES, ids=str)
def test_each_tile_with_ragged_edges(kernels, monkeypatch, type_, tile):
    monkeypatch.setattr(tensor_cores, "tiles_for", lambda *_: [tile])
    is_quick = sb.device().capabilities.interprets
    if is_quick and type_ in (F16, I8):
        pytest.skip("only a GPU treats its tiles otherwise than those of bf16")
    a, b = hard_factors(type_, tile.height + 17, max(tile.width, 64) + 67, 19 if is_quick else 1100)
    expected = expected_of(a, b.T)
    for left in [a] if is_quick else [a, a.T.copy().T]:
        for right in [b.T] if is_quick else [b.T, b.T.copy()]:
            assert_same(product(left, right), expected)
    assert "multiply_tiles" in kernels


@pytest.mark.parametrize("type_", [BF16, I8, F64], ids=str)
def test_operands_of_any_strides_are_added_to_any_result(kernels, type_):
    a, b = sample((2, 36, 37), type_.dtype, 1), sample((2, 136, 144), type_.dtype, 2)
    on_device = sb.asarray(a), sb.asarray(b)
    for left, right in [
        (lambda a: a[:, ::-2, 1:], lambda b: b[:, :36, :64]),
        (lambda a: a[0].T[1:18], lambda b: b[:, 1:37, 3:134]),
        (lambda a: a[:, :17, ::2], lambda b: b[1].T[5:24, ::2]),
    ]:
        x, y = (
            np.broadcast_to(left(a), (2, *left(a).shape[-2:])),
            np.broadcast_to(right(b), (2, *right(b).shape[-2:])),
        )
        expected = np.stack(list(map(expected_of, x, y)))
        start = sample(expected.mT.shape, expected.dtype, 3)
        out = sb.asarray(start, copy=True).transpose(0, 2, 1)
        product(left(on_device[0]), right(on_device[1]), out, accumulate=True)
        assert_same(out, start.mT + expected)
    assert kernels.count("multiply_tiles") == 3


def test_bytes_are_turned_and_their_sums_wrap(kernels):
    length = 150 if sb.device().capabilities.interprets else 140_000
    a, b = sample((20, length), np.int8, 1), sample((length, 144), np.int8, 2)
    a[0], b[:, 0] = -128, -128
    assert_same(product(a, b), a.astype(np.int32) @ b)
    assert kernels[-2:] == ["turn_bytes", "multiply_tiles"]


@pytest.mark.parametrize("subtracts", [False, True])
def test_a_chain_of_f64_is_not_padded(kernels, subtracts):
    a, b = sample((20, 21), np.float64, 1), sample((21, 70), np.float64, 2)
    a[0], b[:, 1] = 1e-200 if subtracts else -1e-200, 1e-200
    expected = sample((20, 70), np.float64, 3) * subtracts + 0.0
    expected[0, 1] = 0
    out = sb.asarray(expected, copy=True)
    if subtracts:
        call = Call("subtract", None, a=a, b=b, total=out)
        matrix_product.subtract_product(call, *call.inputs)
    else:
        product(a, b, out)
    for k in range(len(b)):
        expected = fma(*np.broadcast_arrays(-a[:, k, None] if subtracts else a[:, k, None], b[k], expected))
    assert expected[0, 1] == 0 and np.signbit(expected[0, 1]) and "multiply_tiles" in kernels
    assert_same(out, expected)


def test_the_checker_sees_what_a_tile_reads():
    x, tile = sample((32, 32), np.float64), min(tensor_cores._F64_TILES)
    report = sb.check(multiply_tiles, x, x, x, WRITE, tile, groups=2, group_size=tile.threads)
    assert not report.ok and "race" in str(report)


class OtherUnits(ReferenceDevice):
    """It claims tensor cores, which follow the definition but for one of its numbers."""

    def __init__(self, **changes):
        super().__init__()
        self.capabilities = self.capabilities._replace(interprets=False)
        self.changes, self.kernels = changes, []

    def prepare(self, program, geometry, layouts):
        runner = super().prepare(program, geometry, layouts)

        def run(values, origin):
            self.kernels.append(program.name)
            with pytest.MonkeyPatch.context() as patch:
                for name, value in self.changes.items():
                    patch.setattr(tiles, name, value)
                runner(values, origin)

        return run


@pytest.mark.parametrize(
    "changes",
    [{}, {"KEPT_BITS": 24}, {"KEPT_BITS": 26}, {"BLOCK": 8}, {"BLOCK": 32}, {"LEAST_TOP": -200}],
    ids=str,
)
def test_units_that_fail_the_probe_are_not_used(changes):
    device, (a, b) = OtherUnits(**changes), hard_factors(BF16, 9, 9, 32, seed=1)
    for _ in range(2):
        found = matrix_product.matmul.__wrapped__(a, b.T, order="blocks", device=device)
    assert_same(found, expected_of(a, b.T))
    assert device.kernels == ["multiply_tiles", *["multiply_in_blocks" if changes else "multiply_tiles"] * 2]


@pytest.mark.parametrize(
    ("type_", "height", "instructions"),
    [
        (
            BF16,
            64,
            ["wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16", "fence.proxy.async", "st.global.v4"],
        ),
        (
            F16,
            16,
            ["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "ldmatrix.sync.aligned.m8n8.x2.trans"],
        ),
        (F64, 64, ["mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64", "st.global.v2"]),
    ],
    ids=["bf16", "f16", "f64"],
)
def test_the_ptx_has_the_units_instructions(type_, height, instructions):
    tile = min(tile for each, tile in TILES if each is type_ and tile.height == height)
    x, out = sb.zeros((64, 64), type_.dtype), sb.zeros((64, 64), tiles.TOTAL_OF[type_].dtype)
    ptx = multiply_tiles.source(x, x.T, out, WRITE, tile, groups=1, group_size=tile.threads, form="ptx")
    assert all(each in ptx for each in [".target sm_90a", "cp.async.cg", *instructions])
    assert not re.search(r"\b(ld|st)\.local", ptx)
