import csv
import math
from pathlib import Path

import numpy as np
import pytest
from ode.esm_files import EXAMPLE, component, decay, inline_test, op, write
from typer.testing import CliRunner

import samebits as sb
from samebits.cli import app
from samebits.ode.esm.simulation import Simulation

PUBLISHED = Path(__file__).parents[2] / "../shared/data/esm"
FORMULAS = "cos_solar_zenith_angle", "nei_diurnal_itp", "rural"


def simulate(*arguments):
    result = CliRunner().invoke(app, ["simulate", *map(str, arguments)], env={"COLUMNS": "200"})
    if not isinstance(result.exception, sb.Error | SystemExit | None):
        raise result.exception
    return result


def verdicts(path, *arguments):
    lines = simulate(path, "--test", "--device", "reference", *arguments).stdout.splitlines()
    return [line[:4] == "pass" for line in lines if line[:4] in ("pass", "FAIL")]


def test_a_run_writes_its_table_and_prints_its_digest(tmp_path):
    path, out = write(tmp_path / "m.esm", decay(defines={"flux": op("*", "k", "x")})), tmp_path / "run.csv"
    result = simulate(path, "--start", 1, "--until", 3, "--set", "k=2", "--set", "x=1e-12", "--out", out)
    assert result.exit_code == 0 and out.read_text().startswith("t,x,flux\n1.0,1e-12,2e-12\n")
    table = np.loadtxt(out, delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, 1], 1e-12 * np.exp(-2 * (np.linspace(1, 3, 201) - 1)), rtol=1e-4)
    assert f"digest          {sb.fingerprint(table)}\n" in result.stdout

    overrides = [(3, {}), (4, {"parameter_overrides": {"k": 4}})]
    tests = [inline_test(("x", 1, 2 * math.exp(-k)), ("flux", 0, 2 * k), **more) for k, more in overrides]
    path = write(tmp_path / "m.esm", decay(defines={"flux": op("*", "k", "x")}, tests=tests))
    assert simulate(path, "--test", "--set", "k=3").exit_code == 0
    result = simulate(path, "--test")
    assert (
        result.exit_code == 1
        and "x at time 1 is 1.21306" in result.stdout
        and "1 of 2 tests" in result.stdout
    )
    assert "`y['x']` is -inf" in str(simulate(path, "--until", 1, "--set", "k=1e308").exception)


def test_names_stay_text(tmp_path):
    pytest.importorskip("matplotlib")
    names = ["=1+1", r"$\nonsense{$", "[red]a[/blue]", "b\x1b[2J\ud800", "_温度,\n"]
    model = component(
        defines=dict.fromkeys(names, "t") | {"huge": op("*", "t", 1e308), "none": op("log", -1)}
    )
    model["variables"]["huge"]["units"] = r"$\bad$"
    path, out, plot = write(tmp_path / "m.esm", model, "$x_$\x07"), tmp_path / "o.csv", tmp_path / "p.png"
    result = simulate(path, "--until", 2, "--rows", 3, "--device", "reference", "--out", out, "--plot", plot)
    assert result.exit_code == 0 and "[red]a[/blue]" in result.stdout
    assert result.stdout.replace("\n", "").isprintable() and plot.read_bytes().startswith(b"\x89PNG")
    header, *rows = csv.reader(out.read_text(encoding="utf-8").splitlines())
    assert header[:5] == ["t", "'=1+1", *names[1:3], r"b\x1b[2J\ud800"] and rows[2][:2] == ["2.0", "2.0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "pass --until T"),
        ("--until nan", "two finite times"),
        ("--until 1 --rtol -1", "an --rtol and an --atol of 0 or more"),
        ("--test --out a.csv", "--out has no meaning"),
        ("--test", "has no tests"),
        ("--until 1 --set k", "NAME=VALUE"),
        ("--until 1 --set k=1,5", "NAME=VALUE"),
        ("--until 1 --set K=1", "did you mean 'k'"),
        ("--until 1 --show xx", "did you mean 'x'"),
        ("--until 1 --component m", "did you mean 'M'"),
        ("--until 1 --method euler", "rodas4"),
        ("--until 1 --method rk4", "pass --dt"),
        ("--until 1 --device tpu", "tpu"),
        ("--until 1 --out absent/a.csv", "cannot write"),
        ("--until 1 --out old.csv --plot absent/a.png", "cannot write"),
        ("--until 1 --out old.csv --plot a.docx", "cannot draw"),
        ("--until 1 --out a.png --plot ./a.png", "are both"),
        ("--until 1 --out m.esm", "destroy the model"),
        ("--until 1 --out part.esm", "destroy the model"),
    ],
)
def test_a_bad_option_stops_the_run_before_it_starts(tmp_path, monkeypatch, arguments, message):
    if "--plot" in arguments:
        pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(Simulation, "run")
    write(tmp_path / "part.esm", component({"p": 1}))
    write(tmp_path / "m.esm", decay(subsystems={"part": {"ref": "part.esm"}}))
    Path("old.csv").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in str(simulate("m.esm", *arguments.split()).exception)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_rules_of_tolerances(tmp_path):
    def passes(version, cases, **more):
        tests = [inline_test(("y", 1, expected, own), tolerance=outer) for expected, own, outer, _ in cases]
        model = component(defines={"y": op("*", 100, "t")}, tests=tests, **more)
        assert verdicts(write(tmp_path / "m.esm", model, version=version)) == [case[-1] for case in cases]

    passes(
        "1.0.0",
        [
            (100.00009, None, None, True),
            (100.00011, None, None, False),
            (100.00009, {"abs": 1e-9}, None, False),
            (101, {"abs": 1, "rel": 0}, None, True),
            (101, {"abs": 0}, {"rel": 0.01}, True),
            (101, {"rel": 0.001}, {"rel": 0.01}, False),
            (50, {"rel": 0.5}, None, False),
        ],
    )
    passes("1.3.0", [(50, {"rel": 0.5}, None, True), (49, {"rel": 0.5}, None, False)])
    passes("0.4.0", [(102, {"rel": 0}, None, True), (102, None, {"abs": 1}, False)], tolerance={"abs": 2})
    endless = component(defines={"y": op("/", 1, "t")}, tests=[inline_test(("y", 0, 1, {"rel": 2}))])
    assert verdicts(write(tmp_path / "m.esm", endless, version="1.3.0")) == [False]


def test_the_rules_of_overrides(tmp_path):
    subsystems = {"a": component({"k": 10, "p": 100, "q": 0}), "b": component({"q": 0, "spare": None})}
    total = {"y": op("+", "k", "a.k", "a.p"), "z": "b.spare"}
    cases = [({"k": 2}, 112), ({"M.k": 2}, 112), ({"a.k": 20}, 121), ({"M.a.k": 20}, 121)]
    cases += [({"Old.k": 2}, 112), ({"p": 200}, 211)]
    tests = [inline_test(("y", 0, expected), parameter_overrides=given) for given, expected in cases]
    tests += [inline_test(("z", 0, 5), ("a.p", 0, 100), parameter_overrides={"spare": 5})]
    tests += [inline_test(("y", 0, 111), initial_conditions={"y": 3})]
    flawed = {
        "could be any of 'a.q', 'b.q'": inline_test(("y", 0, 111), parameter_overrides={"q": 1}),
        "'Old.p' is not a variable": inline_test(("y", 0, 111), parameter_overrides={"Old.p": 1}),
        "'y' is defined by an equation": inline_test(("y", 0, 111), parameter_overrides={"y": 1}),
        "no value for 'b.spare'": inline_test(("z", 0, 0)),
        "outside the test's span": inline_test(("y", 2, 111)),
        "asserts nothing": inline_test(),
    }
    for key in ("coords", "reduce", "reference"):
        flawed[f"'{key}' is not supported"] = inline_test(("y", 0, 111))
        flawed[f"'{key}' is not supported"]["assertions"][0][key] = "mean"
    model = component({"k": 1}, defines=total, subsystems=subsystems, tests=[*flawed.values(), *tests])
    path = write(tmp_path / "m.esm", model)
    assert verdicts(path) == [False] * len(flawed) + [True] * len(tests)
    report = simulate(path, "--test", "--device", "reference").stdout
    assert [message for message in flawed if message not in report] == []


def test_a_full_name_beats_the_end_of_a_path(tmp_path):
    inner = component({"p": 1}, {"x": 2}, [(op("D", "x"), 0)])
    given = {"initial_conditions": {"x": 7}, "parameter_overrides": {"p": 9}}
    tests = [inline_test(("a.x", 0, 2), ("a.p", 0, 1), ("p", 0, 9), ("x", 0, 3), end=0, **given)]
    model = component({}, {"p": 0}, [(op("D", "p"), 0)], defines={"x": 3}, subsystems={"a": inner})
    model["variables"]["p"] |= {"expression_note": "none", "_expression": "none"}
    model |= {"tests": tests, "tolerance": {"abs": None, "rel": 0, "description": "exact"}}
    assert verdicts(write(tmp_path / "m.esm", model)) == [True]


def test_every_component_and_inline_subsystem_is_tested(tmp_path):
    inner = component(
        {"k": 1}, defines={"y": "M.a.k"}, tests=[inline_test(("y", 0, 2), parameter_overrides={"k": 2})]
    )
    other = {"N": component({"n": 1}, defines={"y": "n"}, tests=[inline_test(("y", 0, 4))])}
    path = write(
        tmp_path / "m.esm", component(equations=[("a.k", 9)], subsystems={"a": inner}), reaction_systems=other
    )
    assert verdicts(path) == [True, False]
    assert verdicts(path, "--set", "n=4") == [True, True]
    assert verdicts(path, "--component", "M") == [True]
    assert "no parameter or state" in str(simulate(path, "--test", "--set", "none=1").exception)


def test_a_jump_in_a_rate_and_the_bar(tmp_path):
    rate = op("ifelse", op(">", "t", 1e9), 5, 0)
    model = component(
        {}, {"x": 0}, [(op("D", "x"), rate)], tests=[inline_test(("x", 2e9, 5e9), end=2e9, id="[b]")]
    )
    arguments = ["simulate", str(write(tmp_path / "m.esm", model)), "--test"]
    result = CliRunner().invoke(app, arguments, env={"FORCE_COLOR": "1", "TERM": "xterm"})
    assert result.exit_code == 0 and "M: [b], t = 2000000000" in result.stderr
    assert "(1 assertion)" in result.stdout
    result = simulate(arguments[1], "--test", "--max-steps", 2)
    assert result.exit_code == 1 and "2 steps only reached" in result.stdout


@pytest.mark.slow
def test_a_test_that_needed_looser_tolerances_says_so(tmp_path):
    model = decay(tests=[inline_test(("x", 4, 2 * math.exp(-2), {"rel": 1e-4}), end=4)])
    arguments = write(tmp_path / "m.esm", model), "--test", "--max-steps", 30
    assert "pass  M: 1 (1 assertion, solved at looser tolerances)" in simulate(*arguments).stdout
    assert simulate(*arguments, "--rtol", 1e-10).exit_code == 1


@pytest.mark.slow
def test_the_example_passes_its_test_and_sees_every_noon(tmp_path):
    assert simulate(EXAMPLE, "--test").exit_code == 0
    assert simulate(EXAMPLE, "--until", 20 * 86_400, "--rows", 41, "--out", tmp_path / "o.csv").exit_code == 0
    noons = np.genfromtxt(tmp_path / "o.csv", delimiter=",", names=True)["NO"][1::2]
    balance = np.roots([1, 25 + (ratio := 0.008 / (0.075 * math.exp(-1500 / 290))), -25 * ratio]).max()
    np.testing.assert_allclose(noons, np.full(20, balance), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*FORMULAS, "failing_decay", "geoschem_fullchem", "hox_cycle", "pollu", "superfast", "tomas"]
)
def test_a_published_model_passes_its_own_tests(name):
    if not (path := PUBLISHED / f"{name}.esm").exists():
        pytest.skip(f"{path} is absent")
    seeds = [f"--set={species}=0.001" for species in ("SO2", "SALAAL", "SALCAL") if "geoschem" in name]
    result = simulate(path, "--test", *seeds)
    assert result.exit_code == (name == "failing_decay") and " passed" in result.stdout, result.stdout
