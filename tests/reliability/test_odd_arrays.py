"""Arrays of every odd layout work wherever an array goes, and those of a foreign type are refused by name."""

import numpy as np
import pytest

import samebits as sb


@sb.kernel
def double(x, out):
    i = sb.global_id()
    out[i] = 2 * x[i]


@sb.func
def keep(i, current):
    return current[i]


def planned(x):
    with sb.record() as plan:
        double.launch(x, out := np.zeros(len(x)), threads=len(x))
    plan.run()
    return out


def launched(x):
    double.launch(x, out := np.zeros(len(x)), threads=len(x))
    return out


# Each use of a vector, and the same in NumPy.
USES = [
    (launched, lambda x: 2 * x),
    (planned, lambda x: 2 * x),
    (lambda x: sb.asarray(x).copy().numpy(), np.array),
    (sb.ops.sum, np.sum),
    (lambda x: sb.fixpoint(keep, x).state, np.array),
]
# Too many kernels to compile for each layout.
REFERENCE_USES = [
    (sb.ops.cumsum, np.cumsum),
    (sb.ops.sort, np.sort),
    (lambda x: sb.ops.matmul(x, x), lambda x: x @ x),
    (lambda x: sb.check(double, x, np.zeros(len(x)), threads=len(x)).ok, lambda x: True),
]


def unaligned(values, _):
    records = np.zeros(len(values), [("flag", "u1"), ("value", "f8")])
    records["value"] = values
    return records["value"]


def mapped(values, directory):
    np.save(directory / "values.npy", values)
    return np.load(directory / "values.npy", mmap_mode="r")


LAYOUTS = {
    "empty": lambda values, _: values[:0],
    "reversed": lambda values, _: values[::-3],
    "broadcast": lambda values, _: np.broadcast_to(values[5], 50),
    "unaligned": unaligned,
    "mapped": mapped,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, device, tmp_path):
    x = LAYOUTS[layout](np.arange(100.0) * 7 % 31, tmp_path)
    with sb.device(device):
        for ours, numpys in USES + REFERENCE_USES * (device == "reference"):
            assert np.array_equal(ours(x), numpys(x))


def test_a_0d_array_is_read_as_its_number(device):
    @sb.kernel
    def scale(x, total):
        x[sb.global_id()] /= max(total, 1)

    @sb.kernel
    def add_one(total):
        total += 1

    x = sb.asarray([1.0, 3.0], device=device)
    scale.launch(x, total := sb.ops.sum(x), threads=2)
    assert x.tolist() == [0.25, 0.75]
    with pytest.raises(sb.CompileError, match=r"update `total\[\(\)\]`"):
        add_one.launch(total, threads=1)


@pytest.mark.parametrize(
    ("x", "name"),
    [
        (np.ones(3, np.dtype("f8").newbyteorder()), "byte"),
        (np.ma.masked_less(np.arange(3.0), 1), "masked"),
        (np.ones(3, object), "object"),
        (np.zeros(3, "M8[s]"), "datetime"),
    ],
)
def test_refusals(x, name):
    launched(np.ones(3))  # a warm launch must not let it through
    for ours, _ in USES + REFERENCE_USES:
        with pytest.raises(sb.LaunchError) as caught:
            ours(x)
        assert name in caught.value.why and caught.value.where.file == __file__ and caught.value.fix


class Ring(np.ndarray):
    def __getitem__(self, index):
        return super().__getitem__(index % len(self))


class Tagged(np.ndarray):
    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", None)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "use", [launched, planned, sb.ops.cumsum, sb.ops.sort, lambda x: sb.fixpoint(keep, x).state]
)
def test_a_subclass_is_refused_if_it_changes_what_an_array_does(use):
    x = np.arange(4.0)
    assert np.array_equal(use(x), use(x.view(Tagged)))
    for kind in (Ring, np.matrix):
        with pytest.raises(sb.LaunchError, match=rf"(?s){kind.__name__}`.*np.asarray"):
            use(x.view(kind))
