"""The scripts behind the coefficients and the error table."""

import json
import math
from pathlib import Path

import accuracy
import coefficients
import numpy as np
import pytest
from math_cases import ULP_LIMITS, ulp_error

import samebits as sb


def test_the_script_gives_the_committed_coefficients():
    """The logarithms stand for the rest, which take ten times as long to derive."""
    lines = coefficients.module_text([coefficients.logarithms]).splitlines()
    committed = iter(coefficients.MODULE.read_text(encoding="utf-8").splitlines())
    assert len(lines) > 50 and all(line in committed for line in lines)


def test_the_manual_has_the_errors_of_the_golden_sweeps():
    sweeps = json.loads(accuracy.GOLDEN.read_text())["sweeps"]
    assert len(sweeps) == 2 * len(ULP_LIMITS)
    for sweep in sweeps:
        assert sweep["is_complete"] and sweep["ulps"] < ULP_LIMITS[sweep["function"]]
        assert sweep["digests"]["cpu"] == sweep["digests"]["cuda"]
    manual = (Path(__file__).parents[2] / "docs" / "numerics.md").read_text(encoding="utf-8")
    assert all(row in manual for row in accuracy.markdown(sweeps).splitlines()[2:])


@sb.func
def spoilt_exp(x):
    """Three ULP too high at one f32."""
    return sb.fma(3, 2.0**-22, math.exp(x)) if x.dtype == sb.f32 and x == 1 else math.exp(x)


def test_the_sweep_finds_one_bad_result():
    def sweep(function):
        sums, errors, worst = (
            np.zeros(accuracy.THREADS, dtype) for dtype in (np.uint64, np.float64, np.uint32)
        )
        accuracy.sweep.launch(
            function, True, 0, 1 << 15, sums, errors, worst, threads=len(sums), device="cpu"
        )
        return sb.fingerprint(sums), errors.max(), worst.view(np.float32)[errors.argmax()]

    good_digest, good_error, at = sweep(math.exp)
    bad_digest, bad_error, bad_at = sweep(spoilt_exp)
    assert bad_at == 1 and 2 < bad_error < 4 and bad_digest != good_digest
    got = np.zeros(1, np.float32)
    accuracy.apply.launch(math.exp, (np.array([at]),), got, threads=1, device="reference")
    assert good_error == pytest.approx(ulp_error("exp", got[0], at), abs=1e-6)
