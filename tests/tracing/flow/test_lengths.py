"""NumPy's functions on arrays of run-time length give NumPy's results, and the bits of fixed arrays."""

import math
import re
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.special
from device_names import COMPILED
from tracing.agreement import assert_same
from tracing.rules import test_functions

import samebits as sb
from samebits.tape import oracle
from samebits.tape.ir.validate import validate
from samebits.tracing import running

compiled = pytest.mark.parametrize("device", COMPILED, indirect=True)  # the reference is slow

MORE = """
np.unique(k, True, True, True); np.unique(np.where(m, a.round(), np.nan), return_counts=True); np.unique(k[m])
np.unique(np.where(m, 1, np.nan), equal_nan=False); tuple(np.unique_all(i)); np.union1d(k, v)
np.unique(np.stack([i // 2, i // 4], 1), True, True, True, 0); np.intersect1d(k, i, return_indices=True)
np.setdiff1d(k, i)
np.setxor1d(k, i); np.isin(np.tile(k, 9), np.tile(i, 20)); np.argwhere(m); np.where(m); np.flatnonzero(k)
np.trim_zeros(i * (v > 0)); a[m][::-1]; np.diff(a[m]); np.median(a[m[:, 0]], 0); np.append(a[m], a[~m])
a[m][:, None] - a[~m]; a[m] + a[a == a.max()]; np.percentile(a[m], 30); np.pad(a[m], (0, 20 - m.sum()))
t[:, m].argmax(); a[np.ix_(m[:, 0], m[0])]; a[a == a.max()].item(); np.zeros(a[m].shape) + a[m]
np.array([a[m], f[m]]); np.cov(a[m], f[m]); np.histogram(a[m], 3); np.digitize(a, np.sort(v)[::-1])
np.histogram(k[m], [0, 1, 3], weights=a[m]); bool(np.array_equal(a[m], a[a > 0])); np.extract(m, a)
np.interp(v, np.sort(a[m]), a[m]); np.correlate(a[m], v, "same"); np.convolve(a[m], v, "valid")
np.arange(k[0, 0], k[1, 1], i[1]); np.arange(v[0], v[1], v[2] / 9); np.arange(0, 3, abs(v[0]), dtype="f4")
np.zeros(k.max()); np.zeros(k.min()); np.eye(len(v), len(a), 1); np.linspace(v, 1, len(a), False)
np.geomspace(1, 9, len(v)); np.mgrid[: len(a), : len(v)]; np.triu_indices(len(v), 1); np.hanning(len(v))
np.fft.fftfreq(len(v)); np.repeat(a, abs(i), 1); np.repeat(v, i); np.repeat(v, k.max()); np.tile(v, len(a))
np.resize(v, len(a) * 3); np.bincount(abs(i)); np.bincount(i); np.delete(v, v.argmax()); np.delete(v, v > 0)
np.delete(a, i[:2], 1); np.insert(v, v.argmax(), 9); np.insert(v, i, v * 2); np.insert(a, [0, 1], 5, 1)
np.pad(a, ((len(v), 0), (1, 2)), "reflect"); np.diagonal(a, k[0, 0]); a.reshape(len(v), -1); a.reshape(-1, 2)
v[:: i[0]]; v[:: i[1]]; v[:: i[2]]; v[i[0] : i[0] + 3]; v[i[1] : i[1] - 2 : -1]; v[i[2] : i[2] - 1]
np.histogram(a, 3, (v.min(), 2)); np.histogram(k, 4, (-s, abs(v[0]) + 1), weights=a)
v[: -len(a)]; np.vstack(a); np.hstack(t); np.stack(a, 1); np.concatenate(t, 1); bool(3 in i); min(a[m])
"""

# Each needs Python to know a length, or a number of axes that the length decides.
_NEEDS_A_LENGTH = r"unstack|cross|strides|fromiter|chebval|polynomial.polyval|squeeze|cov\(a\)|corrcoef"
# Whether these store into a view or into a copy depends on the lengths.
_MAY_BE_A_VIEW = r"reshape\(-1\)\[[01]|ravel\(\)\[0"
# NumPy's types or errors for these change where an extent is 0 or 1.
_DIFFERS_WHEN_SHORT = r"^return sum\(|vectorize|along_axis|einsum\(.ii"
# Their results are made in Python after the run.
_OF_PYTHON = r"tolist|ndenumerate|isinstance|isscalar|dtype ==|result_type"

ARRAYS = {name: value for name, value in test_functions.arguments().items() if name != "s"}
STATEMENTS = [
    statement
    for table, start in (
        (test_functions.EXACT + test_functions.CLOSE + MORE, "return "),
        (test_functions.STORES, ""),
    )
    for case in test_functions.cases(table)
    if set(re.findall(r"\w+", statement := start + case)) & ARRAYS.keys()
    and not re.search(f"{_NEEDS_A_LENGTH}|{_MAY_BE_A_VIEW}|{_OF_PYTHON}", statement)
]


def functions_of(statement):
    """The statement on whole arrays, and on the corners of larger ones. Each gives a flat list."""
    used = [name for name in ARRAYS if re.search(rf"\b{name}\b", statement)]
    corners = [f"{name}[{', '.join(f':n[{n - 2}]' for n in ARRAYS[name].shape)}].copy()" for name in used]
    names = {"np": np, "math": math, "scipy": scipy, "flat": flat, "s": 0.7}
    source = f"""
def work({", ".join(used)}):
    {statement}
def whole({", ".join(used)}):
    return flat([work({", ".join(used)}), {", ".join(used)}])
def corner({", ".join(used)}, n):
    return whole({", ".join(corners)})"""
    exec(source, names)
    return names["whole"], names["corner"], used


def flat(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in flat(item)]
    return [] if value is None else [np.array(value)]


def corner_of(array, lengths):
    """A copy of the corner, and a larger array that has poison around it."""
    corner = array[tuple(slice(lengths[extent - 2]) for extent in array.shape)].copy()
    larger = np.full(np.add(array.shape, 2), np.nan if array.dtype.kind == "f" else 99).astype(array.dtype)
    larger[tuple(map(slice, corner.shape))] = corner
    return corner, larger


class OnTheOracle:
    """Stands for an executable. It takes a hundredth of the time that compiling would."""

    def __init__(self, tape, device, samples, updates, *rooms, fused):
        validate(tape)
        self.tape, self.updates = tape, updates

    def run(self, arguments, origin):
        outputs = list(map(np.array, oracle.evaluate(self.tape, arguments)))
        for position, argument in self.updates.items():
            arguments[argument][...] = outputs[position]
        return [output for position, output in enumerate(outputs) if position not in self.updates]


def on_the_oracle(function):
    jitted = sb.jit(function, device="reference")

    def run(*args):
        with mock.patch.multiple(running, Executable=OnTheOracle, GrowingExecutable=OnTheOracle):
            return jitted(*args)

    return run


def compare(statement, jit):
    """With the arrays' own extents, and with two seeded choices of shorter ones."""
    whole, corner, used = functions_of(statement)
    run, choices = jit(corner), [(2, 3, 4)]
    if not re.search(_DIFFERS_WHEN_SHORT, statement):
        choices += np.random.default_rng(list(statement.encode())).integers(0, (3, 4, 5), (2, 3)).tolist()
    for lengths in choices:
        small, large = zip(*(corner_of(ARRAYS[name], lengths) for name in used), strict=True)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                wanted = whole(*(each.copy() for each in small))
        except (ValueError, IndexError, TypeError, ZeroDivisionError):
            with pytest.raises(sb.Error):
                run(*large, np.array(lengths))
            continue
        try:
            got = run(*large, np.array(lengths))
        except sb.LaunchError as error:
            assert re.search("length 1 is paired", error.why)  # the manual says so of slices
            continue
        assert_same(got, wanted, exact=False)
        assert_same(got, on_the_oracle(whole)(*small))


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.slow
def test_a_rule(statement):
    compare(statement, on_the_oracle)


@pytest.mark.parametrize("statement", STATEMENTS[::41])
@compiled
def test_a_compiled_rule(statement, device):
    compare(statement, lambda function: sb.jit(function, device=device))


def test_a_store_into_what_may_be_a_view_is_refused():
    def function(a, n):
        a[:, :n].reshape(-1)[0] = 1

    with pytest.raises(sb.CompileError):
        sb.jit(function)(np.zeros((2, 3)), np.int64(3))


@pytest.mark.parametrize(
    "operation",
    [
        lambda whole, part: sb.ops.scatter_add(whole.astype(int), part, 4),
        lambda whole, part: sb.ops.dot(whole, part, order="serial"),
        lambda whole, part: np.histogram(whole, 2, weights=part)[0],
        lambda whole, part: sb.ops.segment_reduce(whole, np.array([0, 4]), mask=part > 1),
        lambda whole, part: sb.ops.segment_reduce(part, np.array([0, 4])),
    ],
)
def test_a_primitive_checks_a_run_time_length_against_its_other_operands(operation):
    jitted, x = sb.jit(lambda x, n: operation(x[:4], x[:n]), device="reference"), np.arange(6.0)
    assert jitted(x, np.int64(4)).tolist() == operation(x[:4], x[:4]).tolist()
    with pytest.raises(sb.Error, match=r"length|past the values"):
        jitted(x, np.int64(3))
