import json
import math
from fractions import Fraction

import numpy as np
import pytest
from typer.testing import CliRunner

import samebits as sb
from samebits.backends.reference import ReferenceDevice
from samebits.cli import app
from samebits.ir.ops import OPS
from samebits.ir.types import F64
from samebits.testing.conform import certify
from samebits.testing.conform.language import grid, kernels, particles
from samebits.testing.conform.sections import GOLDEN


def assert_golden(device, section):
    certificate = certify(sb.device(device), [section])
    assert certificate.ok, str(certificate)
    assert certificate.sections[0].digest == GOLDEN[section]


# tests/ir already runs the trials of `ops` on the CPU, and they are slow to compile.
@pytest.mark.parametrize(
    "section",
    [pytest.param(name, marks=[pytest.mark.slow] * (name == "adjoints")) for name in GOLDEN if name != "ops"],
)
def test_the_cpu_gives_the_golden_digests(section):
    assert_golden("cpu", section)


@pytest.mark.parametrize("section", GOLDEN)
def test_the_gpu_gives_the_golden_digests(cuda, section):
    assert_golden(cuda, section)


def test_the_command_prints_one_certificate():
    result = CliRunner().invoke(app, ["conform", "--device", "reference", "--json"])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["format"]) == (0, "samebits conform 1")
    assert report["certificate"] == sb.fingerprint(GOLDEN)
    part = CliRunner().invoke(app, ["conform", "--device", "reference", "--section", "laws"])
    assert f"Certificate (partial): {sb.fingerprint({'laws': GOLDEN['laws']})}" in part.stdout


class FlushesSubnormals(ReferenceDevice):
    name = "flushing"

    def prepare(self, program, geometry, layouts):
        runner = super().prepare(program, geometry, layouts)

        def run(values, origin):
            runner(values, origin)
            for array in values[-2:]:
                if isinstance(array, np.ndarray) and array.dtype == np.float32:
                    bits = array.view(np.uint32)
                    bits[bits & 0x7F800000 == 0] &= 0x80000000

        return run


def test_a_device_that_flushes_subnormals_fails():
    certificate = certify(FlushesSubnormals(), ["laws", "kernels"])
    assert not any(section.ok for section in certificate.sections)
    assert certificate.exit_code == 1 and certificate.to_json()["certificate"] is None
    assert "diffusion: result[" in str(certificate) and "Certificate" not in str(certificate)


def test_agreeing_with_the_reference_is_not_enough(monkeypatch):
    monkeypatch.setitem(GOLDEN, "laws", "0" * 64)
    (section,) = certify(sb.device("reference"), ["laws"]).sections
    assert section.failures == [f"the digest is {section.digest}, not the golden {'0' * 64}"]


def test_a_false_law_is_named(monkeypatch):
    monkeypatch.setitem(OPS, "add", OPS["add"]._replace(associates="iuf"))
    (section,) = certify(sb.device("reference"), ["laws"]).sections
    assert section.failures[0].startswith("f32: `add associates` is false at (")


def test_an_unknown_section_is_refused():
    with pytest.raises(sb.Error, match="choose from ops, laws"):
        certify(sb.device("reference"), ["law"])


def test_the_frozen_kernels_are_free_of_races_and_agree_with_numpy():
    with sb.device("reference"), sb.checking():
        sums, products, (bins, _, extremes) = kernels.tree_sums(), kernels.products(), kernels.counts()
        for run in (kernels.orbits, kernels.collectives, kernels.forces, kernels.halves, kernels.indices):
            run()
    tree = np.append(kernels._uniform((100_003,), 1), np.zeros(93, np.float32)).reshape(391, 256)
    while tree.shape[1] > 1:
        tree = np.add(*np.split(tree, 2, axis=1))
    assert sums.tobytes() == tree.tobytes()
    exact = kernels._uniform((37, 53), 2, float) @ kernels._uniform((29, 53), 3, float).T
    assert np.allclose(products, exact, atol=1e-5) and (products[0] != products[1]).any()
    assert bins.sum() == 65536 and (extremes[0] < 0).any()


def test_the_frozen_grid_kernels_are_free_of_races_and_their_sums_are_exact():
    with sb.device("reference"), sb.checking():
        (_, sums), (_, slots), (_, _, passes) = grid.float_sums(), grid.collectives(), grid.relaxation()
    cells, values = grid.addends(F64)
    assert [float(sum(map(Fraction, values[cells == cell]))) for cell in range(7)] == sums[:7].tolist()
    assert math.copysign(1, sums[-1]) == -1 and np.isnan(sums).any() and np.isinf(sums).any()
    assert slots.max() > 10_000 and passes.min() == passes.max() > 10


def test_the_frozen_particles_agree_with_numpy():
    with sb.device("reference"):
        (x, counts, _), bodies = particles.searches(np.float64, 2, (2.5, 7.3)), particles.records()
    gaps = abs(x[:, None] % (2.5, 7.3) - x % (2.5, 7.3))
    assert np.array_equal(counts, ((np.minimum(gaps, (2.5, 7.3) - gaps) ** 2).sum(-1) <= 1.1**2).sum(1))
    well = particles.Well(np.float32([0.5, 1, -2]))
    pulls = [(well if body["is_drawn"] else -well).pull(body["state"]["x"]) for body in bodies]
    assert np.allclose(bodies["state"]["v"], pulls) and (bodies["kicks"] == 1).all()
