import gc
import weakref

import numpy as np
import pytest
from device_names import sharing_devices
from numpy.testing import assert_array_equal

import samebits as sb
from samebits.device_kinds import GPU_KINDS
from samebits.interchange import is_array
from samebits.runtime import dlpack


@sb.kernel
def double(x, out):
    out[sb.global_id()] = 2 * x[sb.global_id()]


class Foreign:
    """An array that is known only through DLPack."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_a_tensor_whose_negation_is_pending_is_refused():
    tensor = Foreign(np.ones(3))
    tensor.is_neg = lambda: False
    assert sb.ops.sum(tensor).item() == 3
    tensor.is_neg = lambda: True
    with pytest.raises(sb.LaunchError, match="resolve_neg"):
        sb.ops.sum(tensor)


@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
@pytest.mark.parametrize("dtype", [bool, "i1", "u4", "f2", "bf16", "f8"])
@sharing_devices
def test_a_round_trip_shares_memory(device, wrap, dtype):
    array = sb.zeros((4, 6), sb.bf16 if dtype == "bf16" else dtype, device=device)
    twin = sb.asarray(wrap(array[1:, ::-2]), device=device, copy=False)
    assert (twin.dtype, twin.shape) == (array.dtype, (3, 3))
    twin[0, 1] = 1
    assert np.argwhere(array.numpy()).tolist() == [[1, 3]]
    for view in (array[:0], array[1, 3]):
        assert_array_equal(sb.asarray(wrap(view)).numpy(), view.numpy(), strict=True)


@sharing_devices
def test_a_foreign_array_is_a_kernel_argument(device):
    x, out = sb.arange(4.0, device=device), sb.zeros(4, device=device)
    double.launch(Foreign(x), Foreign(out), threads=4, device=device)
    assert out.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("share", [lambda a: sb.asarray(Foreign(a)), lambda a: np.from_dlpack(sb.asarray(a))])
def test_memory_lives_exactly_as_long_as_its_views(share):
    host = np.ones(4)
    alive = weakref.ref(host)
    view = share(host)[1:]
    del host
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


def test_read_only_stays_so():
    frozen = np.frombuffer(bytes(32))
    assert not np.from_dlpack(sb.asarray(frozen)).flags.writeable
    with pytest.raises(sb.LaunchError, match="read-only"):
        double.launch(frozen, Foreign(frozen), threads=4)


def test_a_consumer_may_ask_for_a_copy_on_the_host(device):
    array = sb.full(3, 1.0, device=device)
    host = np.from_dlpack(array, device="cpu", copy=True)
    array.fill(2)
    assert host.tolist() == [1, 1, 1]


@pytest.mark.parametrize("copy", [None, True])
@sharing_devices
def test_a_copy_says_that_it_is_one(device, copy):
    array = sb.zeros(3, device=device)
    for wanted in (None, (dlpack.CPU, 0)):
        capsule = array.__dlpack__(max_version=(1, 0), dl_device=wanted, copy=copy)
        is_copy = bool(copy or (wanted and device in GPU_KINDS))
        assert dlpack._open(capsule).flags == 2 * is_copy  # DLPACK_FLAG_BITMASK_IS_COPIED


def test_a_write_to_a_producer_s_copy_is_refused():
    class Copying(Foreign):
        def __dlpack__(self, **options):
            return self.array.__dlpack__(copy=True, **options)

    with pytest.raises(sb.LaunchError, match="read-only"):
        double.launch(np.ones(4), Copying(sb.zeros(4)), threads=4)


def test_a_numpy_scalar_is_no_array_though_it_may_have_dlpack():
    x, scaled = np.arange(1.0, 4.0), sb.jit(lambda x, top: x / top)
    for top in (x.max(), np.float64(6)):
        assert_array_equal(scaled(x, top), x / top, strict=True)
        assert type(scaled(x, top)) is np.ndarray

    class Scalar(np.float32):
        __dlpack__ = None

    assert not is_array(Scalar(1)) and not is_array(Foreign) and is_array(Foreign(x))


def test_an_unknown_type_is_refused(monkeypatch):
    monkeypatch.delitem(dlpack._TYPES, (5, 128, 1))  # NumPy exports no type that samebits lacks
    with pytest.raises(sb.LaunchError, match="which samebits does not have"):
        sb.asarray(Foreign(np.zeros(2, complex)))


def test_pytorch():
    torch = pytest.importorskip("torch")
    x, out = torch.arange(8, dtype=torch.bfloat16)[::2], torch.zeros(4)
    double.launch(x, out, threads=4)
    assert out.tolist() == [0, 4, 8, 12]
    back = torch.from_dlpack(sb.asarray(x))
    assert (back.data_ptr(), back.dtype, back.stride()) == (x.data_ptr(), torch.bfloat16, (2,))
    with pytest.raises(BufferError, match="no negative strides"):
        torch.from_dlpack(sb.asarray(x)[::-1])
    with pytest.raises(sb.LaunchError, match=r"detach\(\)"):
        sb.asarray(torch.zeros(1, requires_grad=True))


def test_jax_arrays_are_read_only():
    jax = pytest.importorskip("jax")
    x, out = jax.device_put(np.arange(4, dtype=np.float32), jax.devices("cpu")[0]), sb.zeros(4, sb.f32)
    double.launch(x, out, threads=4)
    assert jax.numpy.from_dlpack(out).tolist() == [0, 2, 4, 6]
    with pytest.raises(sb.LaunchError, match="read-only"):
        double.launch(out, x, threads=4)
