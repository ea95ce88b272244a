"""Random kernels give the numbers of plain Python. `python tests/fuzz/against_python.py` runs many more."""

import pytest
from fuzz.against_python import campaign, judge_arrays

from samebits.frontend.registers import aliasing
from samebits.frontend.semantics import joins, overloads
from samebits.frontend.semantics.operations import arithmetic
from samebits.frontend.semantics.promotion import join_all


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_the_reference_agrees_with_python(first):
    verdicts, reports = campaign(range(first, first + 25), "reference")
    assert not reports, min(reports, key=len)
    assert verdicts["same"] >= 20


def test_each_device_agrees_with_python(device):
    verdicts, reports = campaign(range(102, 104), device)
    assert not reports, min(reports, key=len)
    assert verdicts["same"]


def test_small_arrays_agree_with_numpy():
    verdicts, reports = campaign(range(12), "reference", judge_arrays)
    assert not reports, min(reports, key=len)
    assert verdicts["same"] >= 10


def test_small_arrays_agree_with_numpy_on_each_device(device):
    verdicts, reports = campaign(range(40, 41), device, judge_arrays)
    assert not reports, min(reports, key=len)
    assert verdicts["same"]


def test_a_copy_that_misses_a_store_is_noticed(monkeypatch):
    monkeypatch.setattr(aliasing, "_after_write", lambda state, written: state)
    assert any(campaign([seed], "reference", judge_arrays)[1] for seed in range(41, 141))


@pytest.mark.parametrize(
    ("module", "name", "faulty"),
    [
        (joins, "common_kind", lambda emit, scalars: join_all(emit, scalars)),
        (overloads, "binary", lambda *args, **options: None),
        (arithmetic, "number_kind", lambda emit, scalars: join_all(emit, scalars[:1])),
    ],
)
def test_a_fault_in_the_frontend_is_noticed(module, name, faulty, monkeypatch):
    monkeypatch.setattr(module, name, faulty)
    assert any(campaign([seed], "reference")[1] for seed in range(100))
