"""pandas' and xarray's arrays under `sb.jit`, against the libraries themselves."""

import numpy as np
import pytest

import samebits as sb

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

pytestmark = pytest.mark.filterwarnings("error:.*was traced")


def series(seed=0, name="t", dtype=float):
    values = np.random.default_rng(seed).normal(size=6) * 4
    if np.dtype(dtype).kind == "f":
        values[2] = np.nan
    return pd.Series(values.astype(dtype), index=pd.Index(list("fbcdea"), name="site"), name=name)


def field(seed=0, name="t", dims=("y", "x"), dtype=float):
    sizes = {"y": 3, "x": 4}
    values = np.random.default_rng(seed).normal(size=[sizes[each] for each in dims]) * 4
    if np.dtype(dtype).kind == "f":
        values.flat[1] = np.nan
    coords = {each: (each, np.arange(sizes[each]) * 0.5, {"units": "m"}) for each in dims}
    attrs = {"units": "K", "source": name, "range": np.array([0, 9])}
    return xr.DataArray(values.astype(dtype), coords | {"time": seed}, dims, name, attrs)


def assert_alike(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair)
    elif isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(got, wanted, check_index_type=True, rtol=1e-6)
        assert got.attrs == wanted.attrs
    elif isinstance(wanted, xr.DataArray):
        assert_alike(got.values, wanted.values)
        xr.testing.assert_identical(got.copy(data=wanted.values), wanted)
    elif isinstance(wanted, np.ndarray | np.generic | float):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)
    else:
        assert got == wanted


def agrees(function, make):
    jitted = sb.jit(function, device="reference")
    for _ in range(2):
        ours, theirs = make(), make()
        with np.errstate(all="ignore"):
            assert_alike((jitted(*ours), ours), (function(*theirs), theirs))


def accumulates(a, b):
    total = a * 2
    before = total.values
    total += a
    total *= 0.5
    return total, before


def relaxes(a, b):
    while abs(a).max() > 0.01:
        a = a * 0.5
    for _ in range(20):
        a = a + np.sin(a)
    return a


def chooses(a, b):
    return a + 1 if (b > 100).any() else a - 1


def stores(a, b):
    out = np.zeros(a.shape)
    out[...] = a * 2
    out[(b > 0).values] = 1
    return out


FUNCTIONS = [
    lambda a, b: 6.1 * np.exp(17.6 * a / (a + 243.0)),
    lambda a, b: (a + b, b - a, -a, abs(b), a**2, 2**b, a // b, a % 3, np.maximum(a, b), np.arctan2(1, a)),
    lambda a, b: ((a > 0) & ~(b < 1), a == b, np.isnan(a), np.divmod(a, b), np.modf(a)),
    lambda a, b: (a * np.ones(a.shape), np.arange(a.shape[-1]) * a, np.float32(2) * a, a.values * b),
    lambda a, b: (a.values, (a + b).to_numpy(), np.asarray(b), np.array(a * 2, np.float32)),
    lambda a, b: (
        np.where(a > 0, a, b),
        np.zeros_like(a),
        np.stack([a, b * 2]),
        np.diff(a),
        np.isclose(a, b),
    ),
    lambda a, b: (np.nan_to_num(a), np.interp(a, [0, 1], [1, 5]), np.select([a > 0], [b]), np.gradient(a)),
    lambda a, b: (a.where(a > 0), a.where(b > 0, b), a.fillna(0), a.isnull(), a.notnull(), a.round(1)),
    lambda a, b: (a.clip(0, 1), np.clip(a, 1, 0), np.clip(a, None, b), a.astype(np.float32), a.copy()),
    lambda a, b: (
        (a - a.mean()) / a.std(),
        np.std(a),
        a.sum(),
        np.max(b),
        a.var(ddof=2),
        a.sum(skipna=False),
    ),
    lambda a, b: (float(a.min()), (a > 0).sum().item(), (a > 0).all(), a.prod()),
    lambda a, b: (
        len(a + b),
        (a + b).shape,
        (a + b).name,
        (a * 2).name,
        isinstance(a * 2, type(b)),
        f"{a * 2}",
    ),
    accumulates,
    relaxes,
    chooses,
    stores,
]


@pytest.mark.parametrize("make", [series, field])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_like_the_library(function, make):
    agrees(function, lambda: (make(0, "a"), make(1, "b")))


@pytest.mark.parametrize("make", [series, lambda *args: field(*args, dims=("x",))])
def test_a_number_is_stored_through_a_mask(make):
    def limits(a, b):
        humidity = a * 30
        humidity[humidity > 100] = 100
        humidity[b < 0] = b.values[0]
        return humidity

    agrees(limits, lambda: (make(0, "a"), make(1, "b")))


def test_the_bits_are_those_of_plain_arrays():
    formula = sb.jit(lambda t: 6.1 * np.exp(17.6 * t / (t + 243.0)))
    for array in (series(), field()):
        assert formula(array).values.tobytes() == formula(array.values).tobytes()


def test_dimensions_are_matched_by_name():
    def function(a, turned, y):
        masked = xr.where(y > 0, a, turned)
        return (
            a + turned,
            turned * a,
            y - a,
            a / y,
            masked,
            a - a.mean("x"),
            a.max(dim=["y"]),
            np.sum(a, axis=0),
        )

    agrees(function, lambda: (field(), field(1, dims=("x", "y")), field(2, dims=("y",))))


def test_a_data_array_is_updated_in_place():
    def function(a, b):
        a += b * 2
        a.values[0] = 7
        return a

    agrees(function, lambda: (field(), field(0, "b", ("x",))))
    given = field()
    assert sb.jit(function)(given, field()) is given


def test_dtypes_are_the_librarys():
    def function(f, i):
        return (
            f * np.float64(0.1),
            f * 0.1,
            i // 2,
            i % 3,
            i / 2,
            i * f,
            f > np.float64(0.1),
            i.sum(),
            i.mean(),
        )

    for make in (series, field):
        agrees(function, lambda make=make: (make(dtype=np.float32), make(dtype=np.int32)))


def test_other_labels_need_no_new_trace():
    def function(a, b):
        return a * b

    jitted = sb.jit(function)
    for k in range(12):
        one = pd.Series(np.arange(3.0) + k, index=np.arange(3) * k, name=f"column {k}")
        assert_alike(jitted(one, one + 1), one * (one + 1))
        one = field(k, "a").assign_coords(x=np.arange(4) + k)
        assert_alike(jitted(one, one + 1), one * (one + 1))


def test_attributes_and_names_are_read_at_each_call():
    jitted, a, b = sb.jit(lambda a, b: a + b), field(), field()
    for change in ({}, {"units": "C"}, {"range": np.array([0, 8])}):
        a.attrs |= change
        assert_alike(jitted(a, b), a + b)
    assert_alike(jitted(a, b.rename("u")), a + b.rename("u"))
    assert_alike(jitted(a, b.assign_coords(time=4)), a + b.assign_coords(time=4))
    with xr.set_options(keep_attrs=False):
        assert_alike(jitted(a, b), a + b)


def test_equal_indexes_of_other_kinds():
    a, b = pd.Series([1.0, 2.0]), pd.Series([3.0, 4.0], pd.Index([0, 1], name="k"))
    agrees(lambda a, b: (a + b, b + a), lambda: (a, b))
    stacked = field().stack(cell=("y", "x"))
    agrees(lambda a: a * 2, lambda: (stacked,))


def test_captured_arrays():
    table, fields = pd.DataFrame({"a": series(), "b": series(1)}), xr.Dataset({"t": field()})

    def function(x):
        return np.exp(table.a) * x + table["b"], fields.t.isel(y=0) * x, np.sqrt(fields["t"]), table.a.mean()

    jitted = sb.jit(function)
    for scale in (1.0, 0.5):
        table *= scale
        fields["t"] = abs(fields.t) * scale
        assert_alike(jitted(2.0), function(2.0))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (series(), series().sort_index()),
        (series(), series()[1:]),
        (field(), field().assign_coords(x=[4, 3, 2, 1])),
        (field().drop_vars("x"), field().drop_vars("x")[:, :1]),
    ],
)
def test_labels_that_differ_are_refused(a, b):
    add = sb.jit(lambda a, b: a + b)
    assert_alike(add(a, a.copy()), a + a)
    with pytest.raises(sb.CompileError, match="labels differ") as caught:
        add(a, b)
    assert caught.value.where.file == __file__


def updates(s):
    s += 1


@pytest.mark.parametrize(
    "function",
    [
        lambda s: (s * 2)[0],
        lambda s: s[s > 0],
        lambda s: (s * 2).cumsum(),
        lambda s: np.cumsum(s),
        lambda s: np.add.reduce(s),
        lambda s: s.shift(1),
        lambda s: s @ s,
        lambda s: s // s,
        lambda s: s % 0,
        lambda s: s.where(s > 0),
        lambda s: (s / 2).astype(int),
        lambda s: s * np.ones((1, 1)),
        lambda s: s + field(),
        lambda s: np.add(s, 1, out=np.zeros(6)),
        lambda s: list(s * 2),
        lambda s: 1 if s > 0 else 2,
        updates,
        lambda s: (s * 2).__setitem__(s > 0, 0.5),
        lambda s: (s / 2).__setitem__(0, 0.5),
    ],
)
def test_what_would_not_mean_the_same_is_refused(function):
    with pytest.raises(sb.CompileError) as caught:
        sb.jit(function)(given := series(dtype=int))
    assert caught.value.where.file == __file__
    assert_alike(given, series(dtype=int))
