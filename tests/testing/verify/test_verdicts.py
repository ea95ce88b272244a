"""`sb.verify` sees all that a function changes, and passes a sound one whatever it keeps its state in."""

import dataclasses
import datetime
import functools
import itertools
import logging
import multiprocessing
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from systems import needs_fork

import samebits as sb

verify = functools.partial(sb.verify, devices="reference")


@sb.kernel
def grow(u, amount):
    u[sb.global_id()] += amount


@sb.kernel
def put(u, value):
    u[sb.global_id()] = value


@sb.kernel
def overwrite(out):
    out[0] = sb.global_id()


def race():
    overwrite.launch(out := np.zeros(1), threads=4)
    return out[0]


def unsteady():
    """Gives a function whose number is new in each run, though all its launches are sound."""
    runs = itertools.count()
    return lambda: sb.ops.sum(np.full(1, float(next(runs))))


@dataclasses.dataclass
class Declared:
    size: int = 1


class Slotted:
    __slots__ = ("__secret", "late")

    def keep(self, value):
        self.__secret = value


class Table(dict):
    pass


@pytest.mark.parametrize(
    ("argument", "store", "path"),
    [
        ({}, lambda a, v: a.update(energy=float(v)), "a['energy']"),
        ([[0], [0]], lambda a, v: a[1].append(f"{v}"), "a[1][1]"),
        ([0.0] * 50, lambda a, v: a.__setitem__(7, float(v)), "a"),
        (Declared(), lambda a, v: setattr(a, "extra", [np.full(2, v)]), "a.extra[0]"),
        (Slotted(), Slotted.keep, "a._Slotted__secret"),
        (Table(), lambda a, v: setattr(a, "note", int(v) << 70), "a.note"),
        (types.SimpleNamespace(seen=set()), lambda a, v: a.seen.add(int(v)), "a.seen"),
        ({Slotted(): 0}, lambda a, v: a.update(dict.fromkeys(a, v)), "a[#0]"),
        (bytearray(1), lambda a, v: a.__setitem__(0, int(v)), "a"),
        (Declared(np.zeros(1, object)), lambda a, v: a.size.fill(float(v)), "a.size"),
        ([], lambda a, v: a.append(datetime.timedelta(v)), "a[0]"),
    ],
)
def test_all_of_an_argument_is_compared(argument, store, path):
    number = unsteady()
    first, *_ = verify(lambda a: store(a, number()), argument).divergences
    assert first.array.startswith(path)
    assert verify(lambda a: store(a, sb.ops.sum(np.ones(1))), argument).ok


class Simulation:
    def __init__(self, source=lambda: 1.0):
        self.u, self.v, self.t, self.history = np.zeros(4), sb.zeros(4), 0.0, []
        self.interior, self.source = self.u[1:-1], source
        self.random, self.ids = np.random.default_rng(1), iter(range(999))
        self.lock, self.pool, self.log = threading.Lock(), ThreadPoolExecutor(1), logging.getLogger("sim")
        self.total = lambda: sb.ops.sum(self.u)
        with sb.record() as self.plan:
            grow.launch(self.u, 2.0, threads=4)

    def __call__(self):
        with self.lock:
            self.plan.run()
            grow.launch(self.interior, self.random.random() + next(self.ids), threads=2)
            self.pool.submit(grow.launch, self.v, self.t, threads=4).result()
        self.log.debug("stepped")
        self.t += self.source()
        self.history.append(self.total() + (self.v + sb.zeros(4)).numpy()[0])

    step = __call__


@pytest.mark.parametrize(
    "subject_of",
    [lambda s: s, lambda s: s.step, lambda s: functools.partial(Simulation.step, s)],
    ids=["callable", "method", "partial"],
)
def test_self_starts_each_run_alike_and_is_compared(subject_of):
    simulation, twin = Simulation(), Simulation()
    report = sb.verify(subject_of(simulation), devices=["reference", "cpu"])
    assert report.ok and report.digest == sb.fingerprint(), report
    simulation(), twin()
    assert sb.fingerprint(simulation.history, simulation.u) == sb.fingerprint(twin.history, twin.u)
    (divergence,) = verify(subject_of(Simulation(unsteady()))).divergences
    assert divergence.array.endswith(".t")


def test_an_iterator_that_cannot_be_put_back_is_named():
    simulation = Simulation()
    simulation.ids = (each for each in range(999))
    assert "`generator`" in verify(simulation.step).inconclusive


def test_views_among_attributes_that_are_no_fields_still_overlap():
    state = Declared(np.zeros(4))
    state.interior = state.size[1:-1]
    report = verify(lambda state: grow.launch(state.interior, 1.0, threads=2), state)
    assert report.ok and report.digest == sb.fingerprint(np.array([0.0, 1, 1, 0]))


FIELD, SPARE, STEPS = np.zeros(4), np.zeros(4), 0


@sb.jit
def add_to_the_field(amount):
    FIELD[:] += amount


def swap(amount):
    global FIELD, SPARE, STEPS
    grow.launch(SPARE, amount + STEPS, threads=4)
    FIELD, SPARE, STEPS = SPARE, FIELD, STEPS + 1


def rebind(amount):
    global FIELD
    FIELD = sb.ops.cumsum(FIELD + amount)


@pytest.mark.parametrize(
    "change",
    [
        lambda amount: grow.launch(FIELD, amount, threads=4),
        lambda amount: len(sb.ops.cumsum(FIELD + amount, out=FIELD)),
        add_to_the_field,
        swap,
        rebind,
    ],
    ids=["kernel", "primitive", "jit", "swap", "rebind"],
)
def test_globals_are_put_back_and_compared(change):
    number = unsteady()
    for _ in range(70):  # the quickest paths too
        change(0.0)
    field, steps = FIELD, STEPS
    before = sb.fingerprint(FIELD, SPARE)
    assert sb.verify(change, 1.0, devices=["reference", "cpu"]).ok
    assert {"FIELD", "SPARE"} & {each.array for each in verify(lambda: change(number())).divergences}
    assert FIELD is field and STEPS == steps and sb.fingerprint(FIELD, SPARE) == before


def test_a_plans_arrays_are_put_back():
    with sb.record() as plan:
        grow.launch(u := np.zeros(4), 1.0, threads=4)
    assert verify(plan.run, 3).ok and not u.any()


def test_a_captured_log_is_left_alone_but_its_arrays_are_compared():
    log, number = [], unsteady()
    assert verify(lambda: log.append((sb.device().name, sb.ops.cumsum(np.ones(2))))).ok and len(log) == 2
    assert [each.array for each in verify(lambda: log.append(number())).divergences] == ["log[-1]"]


def test_a_race_whose_result_goes_nowhere_is_found():
    cached = functools.cache(race)
    for subject in (lambda: race() * 0, lambda: sb.ops.sum(np.full(1, cached()))):
        (divergence,) = verify(subject).divergences
        assert divergence.message.startswith(__file__) and "in kernel `overwrite`, out[0] is 0.0" in str(
            divergence
        )


def test_what_a_launch_does_not_write_is_not_compared():
    runs = itertools.count()

    def first_half():
        put.launch(u := np.full(8, float(next(runs))), 1.0, threads=4)
        grow.launch(u, 1.0, threads=4)
        return u[:4]

    assert verify(first_half).ok


def test_threads_are_moved_and_may_share_an_array():
    def in_parts(u):
        def part(first):
            u[first : first + 2] = first
            fill_from.launch(u, first, sb.zeros(1), threads=2)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(part, range(0, len(u), 2)))

    assert sb.verify(in_parts, sb.zeros(16), devices=["reference", "cpu"]).ok
    with ThreadPoolExecutor(1) as pool:
        pool.submit(race).result()
        assert verify(lambda: pool.submit(race).result()).divergences


@sb.kernel
def fill_from(u, first, zero):
    u[first + sb.global_id()] += zero[0] + 1


def forking():
    child = multiprocessing.get_context("fork").Process(target=race)
    child.start()
    child.join()
    return sb.zeros(1)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: verify(np.exp, np.ones(3)), "ran nothing"),
        (lambda: verify(functools.cache(lambda: sb.zeros(1))), "ran nothing"),
        (lambda: verify(grow, np.ones(3), 1.0, threads=0), "ran nothing"),
        (lambda: verify(lambda x: sb.ops.sum(x) and None, np.ones(3)), "nothing was compared"),
        pytest.param(lambda: verify(forking), "child process", marks=needs_fork),
    ],
)
def test_runs_that_show_nothing_give_no_verdict(call, words):
    report = call()
    assert not report.ok and not report.divergences and words in report.inconclusive
    assert "no verdict" in str(report) and report.to_json()["inconclusive"] == report.inconclusive


def test_a_result_that_was_there_already_is_still_compared():
    assert verify(lambda x, out: sb.ops.cumsum(x, out=out) is None or None, np.zeros(3), np.zeros(3)).ok


def test_captured_gpu_arrays_are_put_back(cuda):
    u = sb.zeros(4, device=cuda)

    def step():
        grow.launch(u, 1.0, threads=4)
        return u + sb.zeros(4)

    report = sb.verify(step)
    assert report.ok and report.digest == sb.fingerprint(np.ones(4)) and not u.numpy().any()


def test_a_captured_file_is_put_back(tmp_path, monkeypatch):
    state = np.memmap(tmp_path / "state", np.float64, "w+", shape=4)

    def step():
        grow.launch(state, 1.0, threads=4)

    assert verify(step).ok and not state.any()
    monkeypatch.setattr("samebits.testing.verify.reach._MOST_MAPPED_BYTES", 8)
    with pytest.raises(sb.LaunchError, match="`state` maps a file that is too large"):
        verify(step)


@pytest.mark.parametrize(
    ("library", "make", "array_of"),
    [
        ("scipy.sparse", lambda sparse: sparse.csr_array(np.eye(4)), lambda matrix: matrix.data),
        ("xarray", lambda xarray: xarray.DataArray(np.ones(4)), lambda field: field.values),
        ("torch.nn", lambda nn: nn.LayerNorm(4), lambda layer: layer.weight.detach()),
    ],
)
def test_the_arrays_in_a_captured_object_of_a_library_are_put_back(library, make, array_of):
    captured = make(pytest.importorskip(library))

    def step():
        grow.launch(array_of(captured), 1.0, threads=4)
        return sb.ops.sum(array_of(captured))

    assert verify(step).ok and array_of(captured).tolist() == [1] * 4


def test_every_place_that_holds_captured_state_is_put_back():
    class Slotted:
        __slots__ = ("late", "steps")
        made = 0

    u, table, slotted, plain, calls = np.zeros(4), {"dt": 1.0}, Slotted(), types.SimpleNamespace(), 0
    slotted.steps = 0

    def step():
        nonlocal calls
        is_first = not (
            hasattr(slotted, "late") or hasattr(Slotted, "extra") or vars(plain) or "new" in table
        )
        grow.launch(u, table["dt"] + slotted.steps + Slotted.made + calls + is_first, threads=4)
        table["dt"], slotted.steps, Slotted.made, calls = 2.0, 1, 1, 1
        table["new"] = slotted.late = Slotted.extra = plain.late = True
        return u

    report = sb.verify(step, devices=["reference", "cpu"])
    assert report.ok and not u.any(), report
    assert report.digest == sb.fingerprint(step())
