import copy
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samebits as sb
from samebits.runtime.launch import intercept, submit

KEYS = [
    1,
    (-1, 2, 3, ...),
    np.s_[::-1],
    np.s_[1:, ::2, -2::-3],
    np.s_[..., 1],
    np.s_[None, :, 2, None],
    np.s_[2:2],
    np.s_[np.int64(1), 1:100],
    (),
]


def same(array, expected):
    assert isinstance(array, sb.Array)
    assert_array_equal(array.numpy(), expected, strict=True)


@pytest.fixture
def pair(device):
    host = np.arange(3 * 4 * 5, dtype=np.float32).reshape(3, 4, 5)
    return sb.asarray(host, device=device, copy=True), host


@pytest.fixture(params=["direct", "by kernels"])
def route(request):
    """Under a handler, copies are kernels on the host too."""
    if request.param == "direct":
        yield
    else:
        with intercept(submit):
            yield


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_gives_numpys_views(pair, key):
    array, host = pair
    view = array[key]
    same(view, host[key])
    view[...] = host[key] = -1
    same(array, host)
    assert view.device == array.device


@pytest.mark.parametrize(
    ("target", "source"),
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[..., :-1], np.s_[..., 1:]),
        (np.s_[:, ::-1], np.s_[:]),
        (np.s_[:], np.s_[1, :, 2:3]),
        (np.s_[0], np.s_[2:]),
        (np.s_[:], np.s_[1, 1, 1]),
    ],
)
def test_assignment_overlaps_and_broadcasts_as_in_numpy(pair, route, target, source):
    array, host = pair
    array[target] = array[source]
    host[target] = host[source]
    same(array, host)


@pytest.mark.parametrize(
    "program",
    [
        "a[0], a[1] = a[1], a[0]",
        "kept = [a[1], *a, max(a), a[a.argmax()], a[2, ...][()]]; a[:] = 0",
        "random.Random(0).shuffle(a)",
        "x = a[0]; x += 1; a[1] += x; a /= a[3]; kept = [x]",
        "x = a[0, ...]; x += 1; y = a[1:2].squeeze(); y *= 3",
        "x = a.sum(); kept = [x]; x /= 2; kept.append(x); x -= a; kept.append(x)",
        "x = sb.jit(np.max)(a); kept = [x]; x += 1",
        "x = a[0].copy(); kept = [x]; x += 1",
        "x = a[0, ...].copy(); kept = [x]; x += 1",
        "kept = [np.bool_(3 in a.reshape(2, 2)), np.bool_(7 in a)]",
    ],
)
def test_an_element_or_a_result_behaves_as_numpys_scalar(device, route, program):
    outcomes = []
    for array in (np.arange(1.0, 5), sb.arange(1.0, 5, device=device)):
        scope = {"a": array, "kept": [], "np": np, "random": random, "sb": sb}
        exec(program, scope)
        outcomes.append([each.tolist() for each in (array, *scope["kept"])])
    assert outcomes[0] == outcomes[1]


@sb.kernel
def add_to(total, step):
    total[()] += step


def test_a_write_to_an_element_s_copy_is_refused(device):
    array = sb.zeros(2, device=device)
    with pytest.raises(sb.LaunchError, match=r"array\[i, \.\.\.\]"):
        add_to.launch(array[1], 5.0, threads=1)
    with pytest.raises(sb.LaunchError, match=r"array\[i, \.\.\.\]"):
        array[1].fill(5)
    add_to.launch(array[1, ...], 5.0, threads=1)
    assert array.tolist() == [0, 5]


def test_a_plan_takes_elements_at_each_run(device):
    array = sb.asarray([1.0, 2.0, 10.0], device=device)
    total = array.min()
    with sb.record() as plan:
        assert float(array[2]) == 10
        first = array[0]
        array[0], array[1] = array[1], first
        total += first
        with pytest.raises(sb.Error):
            array[0].item()
    assert first.item() == 1
    plan.run(times=3)
    assert (array.tolist(), total.item()) == ([2, 1, 10], 1 + 1 + 2 + 1)


def test_a_write_to_a_gpu_array_s_host_copy_is_refused(cuda):
    array = sb.zeros(2, device=cuda)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(array)[0] = 1
    assert np.array(array).flags.writeable and array.numpy().flags.writeable


def test_assignment_from_the_host(pair, route):
    array, host = pair
    for key, value in [
        (0, [1, 2, 3, 4, 5]),
        (1, np.ones((4, 5), np.int8)),
        (2, host[0, ::-1].copy()),
        (0, -0.0),
    ]:
        array[key] = host[key] = value
        assert array.tobytes() == host.tobytes()


def test_copies_of_any_rank(device, route):
    host = np.arange(720, dtype=np.int16).reshape(2, 3, 4, 5, 2, 3)
    axes = (5, 3, 1, 4, 2, 0)
    same(sb.asarray(host, device=device).transpose(axes)[::-1].copy(), host.transpose(axes)[::-1])


def test_reshape_is_a_view_where_it_can_be(pair):
    array, host = pair
    same(array.T.reshape(-1, 2), host.T.reshape(-1, 2))
    same(array[:, 1].ravel(), host[:, 1].ravel())
    array.reshape((12, 5))[7] = host.reshape((12, 5))[7] = 0
    array.T.reshape(-1)[0] = 99
    same(array, host)


def test_attributes_and_conversions(pair):
    array, host = pair
    for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes"):
        assert getattr(array.T, name) == getattr(host.T, name)
    assert [row.tolist() for row in array] == host.tolist()
    element = array[1, 2, 3]
    assert (len(array), element.item(), float(element), int(element), f"{element:.1f}") == (
        3,
        33,
        33,
        33,
        "33.0",
    )
    assert not array[0, 0, 0]
    same(array.view(sb.u32), host.view(np.uint32))
    assert_array_equal(np.asarray(array, np.float64), host.astype(np.float64), strict=True)
    assert repr(array[0, 0, :2]) == f"sb.Array([0., 1.], dtype=float32, device='{array.device}')"


def test_copies_are_independent(pair):
    array, host = pair
    copies = [array.copy(), copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array))]
    snapshot = array.numpy()
    array.fill(0)
    assert_array_equal(snapshot, host)
    for each in copies:
        same(each, host)
        assert each.device == array.device


def test_asarray_shares_on_the_host():
    host = np.zeros((4, 4))
    array = sb.asarray(host[::2, ::-1], device="cpu")
    array[0, 0] = 1
    assert host[0, 3] == 1 and np.shares_memory(np.asarray(array), host)
    assert sb.asarray(array) is array
    assert sb.asarray(array, device="reference").device.name == "reference"


def test_casts_are_those_of_kernels(device):
    array = sb.asarray([np.nan, 1e30, -1e30, -2.7], device=device)
    same(array.astype(sb.i32), np.array([0, 2**31 - 1, -(2**31), -2], np.int32))
    same(sb.asarray(array.numpy(), sb.u8, device=device), np.array([0, 255, 0, 0], np.uint8))


@pytest.mark.parametrize("dtype", [bool, "i1", "u2", "f2", "bf16", "f4", "u8"])
def test_creation(device, dtype):
    dtype = sb.bf16 if dtype == "bf16" else dtype
    dirty = sb.full((3, 500), 1, dtype, device=device)
    same(dirty, np.full((3, 500), 1, dtype))
    del dirty
    array = sb.zeros((3, 500), dtype, device=device)
    same(array, np.zeros((3, 500), dtype))
    same(sb.zeros_like(array[0, 0]), np.zeros((), dtype))
    same(sb.zeros((0, 2), dtype, device=device), np.zeros((0, 2), dtype))
    assert sb.zeros_like(array).device == array.device


def test_default_dtypes_are_numpys(device):
    same(sb.zeros(2, device=device), np.zeros(2))
    for value in (1, 1.5, True, np.float32(2), [1, 2]):
        same(sb.full(2, value, device=device), np.full(2, value))


@pytest.mark.parametrize(
    "args",
    [(5,), (0,), (3, 1), (10, -7, -3), (0.1, 9.9, 0.7), (0.1, 30, 0.1, np.float32), (250, 256, 1, np.uint8)],
)
def test_arange(device, args):
    same(sb.arange(*args, device=device), np.arange(*args))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda a: a[3], sb.BoundsError, "index 3 is out of bounds"),
        (lambda a: a[0, 0, 0, 0], sb.BoundsError, "too many indices"),
        (lambda a: a[True], sb.LaunchError, "not by a `bool`"),
        (lambda a: a[::0], sb.LaunchError, "step cannot be zero"),
        (lambda a: a.reshape(7), sb.LaunchError, "cannot reshape"),
        (lambda a: a.transpose(0, 0, 1), sb.LaunchError, "cannot transpose"),
        (lambda a: a.item(), sb.LaunchError, "is not one value"),
        (lambda a: a.fill(np.ones(4)), sb.LaunchError, r"shape \(4,\) does not broadcast"),
        (lambda a: a.astype("nonsense"), sb.LaunchError, "is not a dtype"),
        (lambda a: sb.asarray(a, sb.f64, copy=False), sb.LaunchError, "without a copy"),
        (lambda a: sb.asarray([[1], [1, 2]]), sb.LaunchError, "cannot become an array"),
        (lambda a: sb.asarray(np.frombuffer(bytes(8))).fill(1), sb.LaunchError, "read-only"),
        (lambda a: sb.full(2, 300, sb.u8, device=a.device), sb.LaunchError, "out of bounds for uint8"),
        (lambda a: sb.zeros(-1), sb.LaunchError, "-1 is not a shape"),
        (lambda a: sb.zeros(2, object), sb.LaunchError, "dtype object"),
        (lambda a: sb.zeros(2**55, device=a.device), sb.DeviceError, "out of memory"),
        (lambda a: sb.zeros((0, 2**70), device=a.device), sb.DeviceError, "out of memory"),
        (lambda a: sb.arange(0, 1, 0), sb.LaunchError, "there is no range"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(pair, action, error, message):
    array, host = pair
    with pytest.raises(error, match=message) as raised:
        action(array)
    assert raised.value.where.file == __file__
    same(array, host)
