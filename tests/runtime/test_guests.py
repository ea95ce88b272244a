"""Warm calls on PyTorch's and CuPy's arrays."""

import contextlib

import numpy as np
import pytest

import samebits as sb

torch = pytest.importorskip("torch")


@sb.kernel
def add(x, y):
    y[sb.global_id()] += x[sb.global_id()]


@sb.jit
def accumulate(x, y):
    y += x
    return y * 2


@pytest.fixture(params=["cpu", "cuda", "cuda on a side stream"])
def place(request):
    if request.param != "cpu":
        request.getfixturevalue("cuda")
    with torch.cuda.stream(torch.cuda.Stream()) if "side" in request.param else contextlib.nullcontext():
        yield request.param.split()[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_call_sees_its_own_tensors(place, dtype):
    size = 10 if place == "cpu" else 1 << 22  # long enough for a missing order to show
    for turn in range(6):
        x = torch.full((2 * size,), turn, dtype=dtype, device=place)[:: 1 + turn // 4][:size]
        y = torch.ones(size, dtype=dtype, device=place)
        add.launch(x, y, threads=size)
        doubled = accumulate(x, y)
        largest = sb.ops.max(y)
        assert (y == 1 + 2 * turn).all()
        y.zero_()
        assert largest.item() == 1 + 2 * turn and (doubled.numpy() == 2 + 4 * turn).all()
    y.resize_(3 * size)


def test_what_a_first_call_refuses_a_warm_one_does_too(place):
    x, y = torch.ones(8, device=place), torch.zeros(4, device=place)
    for _ in range(3):
        with pytest.raises(sb.BoundsError):
            add.launch(x, y, threads=5)
        add.launch(x, y, threads=4)
    for unfit in (x.clone().requires_grad_(), x._neg_view(), x.to_sparse()):
        with pytest.raises(sb.LaunchError):
            add.launch(unfit, y, threads=4)


def test_tensors_that_overlap_only_at_a_later_call(place):
    whole = torch.arange(8.0, device=place)
    for _ in range(3):
        accumulate(torch.ones(4, device=place), torch.ones(4, device=place))
    accumulate(whole[:4], whole[2:6])
    assert whole.tolist() == [0, 1, 2, 4, 6, 8, 6, 7]


@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_cupys_arrays(cuda, on_a_side_stream):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) if on_a_side_stream else contextlib.nullcontext():
        for turn in range(5):
            x, y = cupy.full(1 << 22, turn, np.float32), cupy.ones(1 << 22, np.float32)
            add.launch(x, y, threads=len(x))
            accumulate(x, y)
            assert (y == 1 + 2 * turn).all() and sb.ops.min(y).item() == 1 + 2 * turn
