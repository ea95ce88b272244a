"""Scans and sorts whose groups wait for each other, against the tree of each prefix and NumPy."""

import numpy as np
import pytest
from ops.conftest import cut_finely
from ops.fold_definitions import assert_same, sample, tree_scan

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS
from samebits.ops.calls import Call, kernels_for
from samebits.ops.fold import lines
from samebits.ops.fold.kernels.look_back import scan_looking_back
from samebits.ops.fold.kernels.tiles import tiling_of
from samebits.ops.sorting import radix
from samebits.ops.sorting.kernels.radix_gpu import count_all_digits, scatter_looking_back


@pytest.fixture
def launched(monkeypatch):
    """The kernels that are launched, where every device takes those for a GPU."""
    kernels, launch = [], Call.launch

    def note(call, kernel, *args, **sizes):
        kernels.append(kernel)
        launch(call, kernel, *args, **sizes)

    monkeypatch.setattr(Call, "launch", note)
    monkeypatch.setattr(lines, "_team_tiling", lambda *_: tiling_of(32, 1, 1))  # chunks of 256 terms
    monkeypatch.setattr(radix, "_LEAST_LOOKING_BACK", 512)
    monkeypatch.setattr(radix, "_TILES", (512,))
    cut_finely(monkeypatch)
    with kernels_for(SIMT_GROUPS):
        yield kernels


@pytest.fixture
def waiting(compiled, launched):
    if sb.device().capabilities.may_stall:
        pytest.skip("this device's groups may not wait")
    return launched


def test_three_levels_give_the_tree_of_each_prefix(waiting):
    x = sample((2, 256 * (1024 + 33) + 45))
    assert_same(sb.ops.cumsum(x, 1), tree_scan(x.T).T)
    assert set(waiting) == {scan_looking_back}


@pytest.mark.slow
def test_totals_of_two_words_in_place(waiting):
    x = sample(256 * 64, np.int64)
    expected = np.cumsum(x) - x
    assert_same(sb.ops.scan(x, exclusive=True, out=x), expected)
    assert set(waiting) == {scan_looking_back}


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_sort_that_looks_back_is_stable(waiting, dtype):
    if sb.device().capabilities.execution is not SIMT_GROUPS:
        pytest.skip("a CPU compiles this kernel slowly, and the checker runs it below")
    x = sample((2, 512 * 23 + 5), np.uint8).astype(dtype)
    assert_same(sb.ops.argsort(x), np.argsort(x, kind="stable"))
    assert set(waiting) == {count_all_digits, scatter_looking_back}


def test_the_checker_finds_no_race_and_no_hang(launched, monkeypatch):
    reference = sb.device("reference")
    monkeypatch.setattr(reference, "capabilities", reference.capabilities._replace(may_stall=False))
    x, keys = sample(256 * 33 + 1), sample(512 * 6, np.uint8)
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.cumsum(x), tree_scan(x))
        assert_same(sb.ops.sort(keys), np.sort(keys))
    assert launched == [scan_looking_back, count_all_digits, scatter_looking_back]


def test_groups_wait_only_where_the_device_allows_it(launched):
    x = sample(2100)
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.cumsum(x), tree_scan(x))
    assert launched and scan_looking_back not in launched
