import dataclasses
import json
import threading
from collections import deque, namedtuple
from itertools import count

import numpy as np
import pytest

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS, TYPICAL
from samebits.backends.reference import ReferenceDevice
from samebits.system.limits import available_cores
from samebits.testing.verify.report import Configuration

HOST = ["reference", "cpu"]
SIZES = [1, 8, 32, 64, 128, 256, 1024]


@sb.kernel
def scale(x, out, factor):
    i = sb.global_id()
    out[i] = x[i] * factor


@sb.kernel
def take_slots(counter, order):
    order[sb.atomic_add(counter, 0, 1)] = sb.global_id()


@sb.kernel
def running_sum(x, out):
    out[sb.global_id()] = sb.group_scan(x[sb.global_id()])


class Faulty(ReferenceDevice):
    """The reference, but for what `meddle(geometry, values)` does after each launch."""

    name = "faulty"
    capabilities = TYPICAL[SIMT_GROUPS]  # like a GPU, it may differ from run to run

    def __init__(self, meddle):
        super().__init__()
        self.meddle = meddle

    def prepare(self, program, geometry, layouts):
        runner = super().prepare(program, geometry, layouts)
        return lambda values, origin: (runner(values, origin), self.meddle(geometry, values))


def data(n=100):
    return np.linspace(-1, 1, n, dtype=np.float32), np.zeros(n, np.float32)


def test_a_sound_kernel_passes_everywhere_and_its_arguments_stay():
    x, out = data()
    report = sb.verify(scale, x, out, 3.0, threads=100)
    assert report.ok and report.divergences == report.skipped == []
    assert report.digest == sb.fingerprint(x, x * np.float32(3))
    assert not out.any()
    workers = {"1 worker", f"{available_cores()} workers".replace("1 workers", "1 worker")}
    for size in SIZES:
        assert [report.runs["reference", order, size] for order in ("forward", "reversed")] == [1, 1]
        assert all(report.runs["cpu", variant, size] == 10 for variant in workers)
    assert {configuration.device for configuration in report.runs} == set(map(str, sb.devices()))
    assert report.baseline == ("reference", "forward", 1)
    assert report.digest in str(report)


def test_it_fails_on_an_order_dependent_kernel():
    report = sb.verify(take_slots, np.zeros(1, np.int32), np.zeros(64, np.int64), threads=64, devices=HOST)
    first = report.divergences[0]
    assert not report.ok and not report
    assert (first.configuration, first.run) == (("reference", "reversed", 1), 1)
    assert (first.array, first.index, first.expected, first.actual) == ("order", (0,), 0, 63)
    assert "order[0] is 63, not 0" in str(report) and "sb.check" in str(report)


def test_it_fails_on_a_kernel_that_depends_on_its_group_size():
    arguments = np.ones(128, np.int32), np.zeros(128, np.int32)
    own = sb.verify(running_sum, *arguments, threads=128, group_size=32, devices=HOST)
    assert own.ok and {configuration.group_size for configuration in own.runs} == {32}
    report = sb.verify(running_sum, *arguments, threads=128, group_sizes=[32, 64], devices=HOST)
    assert {(d.group_size, d.index, d.expected, d.actual, d.count) for d in report.divergences} == {
        (64, (32,), 1, 33, 64)
    }
    assert {d.device for d in report.divergences} == set(HOST)
    assert "follows the group size" in str(report)


def test_it_fails_on_a_device_that_raises_at_one_size():
    def refuse(geometry, values):
        if geometry.group_size == (128,):
            raise sb.DeviceError("out of registers")

    report = sb.verify(scale, *data(), 3.0, threads=100, devices=[Faulty(refuse)])
    (divergence,) = report.divergences
    assert (divergence.device, divergence.group_size, divergence.error.why) == (
        "faulty",
        128,
        "out of registers",
    )
    assert not report.ok and not report.skipped
    assert json.loads(json.dumps(report.to_json()))["divergences"][0]["message"].endswith("out of registers")


def test_one_bit_of_an_input_in_a_late_run_is_found():
    runs = count(1)

    def flip(geometry, values):
        values[0].view(np.uint32)[7] ^= next(runs) == 12

    x, out = data()
    x[7] = np.nan
    report = sb.verify(scale, x, out, 3.0, threads=100, devices=Faulty(flip), group_sizes=8, repeats=12)
    (divergence,) = report.divergences
    assert (divergence.run, divergence.array, divergence.index) == (12, "x", (7,))
    assert divergence.message == "x[7] is nan [0x7fc00001], not nan [0x7fc00000]"


def test_an_absent_device_and_a_fault_are_divergences():
    (absent,) = sb.verify(scale, *data(), 3.0, threads=100, devices=["cuda:99"]).divergences
    assert absent.device == "cuda:99" and isinstance(absent.error, sb.DeviceError)
    report = sb.verify(scale, *data(), 3.0, threads=101, devices=HOST, group_sizes=[32])
    assert report.digest is None and len(report.divergences) == len(report.runs)
    assert all(isinstance(divergence.error, sb.BoundsError) for divergence in report.divergences)


def test_only_sizes_past_a_limit_are_skipped():
    @sb.kernel
    def roomy(out):
        tile = sb.shared((sb.group_size(), 64), sb.f64)
        out[sb.global_id()] = tile[sb.local_id(), 0] + 1

    report = sb.verify(
        roomy, np.zeros(128), threads=128, group_sizes=[2048, 32, 48, 128], devices="reference"
    )
    assert [skipped.group_size for skipped in report.skipped] == [(2048,), (128,)]
    assert "at most 1024" in report.skipped[0].reason and "shared memory" in str(report.skipped[1])
    assert {divergence.group_size for divergence in report.divergences} == {48}  # a short group
    assert report.baseline.group_size == 32


def test_sizes_keep_the_launchs_rank_and_thread_count():
    @sb.kernel
    def number(out):
        i, j = sb.global_id()
        out[i, j] = 10 * i + j

    report = sb.verify(number, np.zeros((4, 6), int), groups=(2, 2), group_size=(2, 3), devices="reference")
    assert report.ok and report.digest == sb.fingerprint(np.add.outer([0, 10, 20, 30], range(6)))
    assert {(1, 8), (8, 32), (32, 32), (2, 3)} < {configuration.group_size for configuration in report.runs}


def test_overlapping_arguments_still_overlap():
    x = np.arange(10.0)
    report = sb.verify(scale, x, x, 2.0, threads=10, devices=HOST)
    assert report.ok and report.digest == sb.fingerprint(2 * x, 2 * x)


def test_a_launch_of_no_threads_changes_nothing():
    assert sb.verify(scale, *data(), 2.0, threads=0).digest == sb.fingerprint(*data())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repeats": 9}, "at least 10"),
        ({"repeats": 10.0}, "not valid"),
        ({"devices": []}, "nothing would run"),
        ({"group_sizes": []}, "nothing would run"),
        ({"group_sizes": [0]}, "not valid"),
        ({"group_sizes": [(2, 2)]}, "not valid"),
        ({"group_sizes": [4096]}, "no group size is left"),
        ({"thread": 1}, "no parameter `thread`"),
    ],
)
def test_misuse_is_refused_at_the_users_line(options, words):
    with pytest.raises(sb.LaunchError, match=words) as caught:
        sb.verify(scale, *data(), 3.0, threads=100, **options)
    assert caught.value.where.file == __file__


# Functions


@dataclasses.dataclass
class Model:
    state: object
    steps: int = 0


Result = namedtuple("Result", "copy label")


def advance(model, extras, factor=1.0):
    scale.launch(model.state, extras["out"], factor, threads=len(model.state))
    model.steps += 1
    return Result(sb.asarray(extras["out"], copy=True), f"step {model.steps}")


@pytest.mark.parametrize("place", [np.asarray, sb.asarray])
def test_a_function_runs_on_copies_of_nested_arguments(place):
    x, out = data()
    model, extras = Model(place(x)), {"out": place(out)}
    report = sb.verify(advance, model, extras, factor=2.0)
    assert report.ok, report
    assert report.digest == sb.fingerprint((2 * x, "step 1"), x, 2 * x)
    assert model.steps == 0 and not out.any()


def test_a_functions_launches_move_to_each_device():
    def pinned(x, out):
        scale.launch(x, out, 2.0, threads=len(x), device="cpu")

    def spoil(geometry, values):
        values[1][3] = 9

    (divergence,) = sb.verify(pinned, *data(), devices=[Faulty(spoil)]).divergences
    assert (divergence.array, divergence.index, divergence.actual) == ("out", (3,), 9)


def test_a_functions_order_dependence_is_found():
    def slots(n):
        order = sb.zeros(n, sb.i64)
        take_slots.launch(sb.zeros(1, sb.i32), order, threads=n)
        return {"order": order}

    first = sb.verify(slots, 64, devices=HOST).divergences[0]
    assert (first.configuration, first.array) == (Configuration("reference", "reversed"), "return['order']")


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (0.0, -0.0, "return is -0.0 [0x8000000000000000], not 0.0 [0x0]"),
        (np.zeros(2), np.zeros(3), "return is float64 of shape (3,), not float64 of shape (2,)"),
        (1, True, "return is bool of shape (), not int64 of shape ()"),
        ("a", "b", "return is 'b', not 'a'"),
        ((1, None), (1,), "return[1] is absent, not None"),
        (Model(1), Model(2), "return['state'] is 2, not 1"),
        (2**70, 2**71, "return is '0x800000000000000000', not '0x400000000000000000'"),
        (1j, 2j, f"return is 2j [0x4{'0' * 31}], not 1j [0x3ff{'0' * 29}]"),
    ],
)
def test_any_part_of_a_result_counts(first, later, message):
    results = iter([first, later])
    (divergence,) = sb.verify(lambda: next(results), devices="reference").divergences
    assert divergence.message == message


def test_a_generator_is_copied_and_a_read_only_array_stays_so():
    assert sb.verify(lambda rng: sb.ops.sum(rng.random(3)), np.random.default_rng(1), devices=HOST).ok
    x, out = data()
    out.flags.writeable = False
    assert "read-only" in str(sb.verify(advance, Model(x), {"out": out}, devices="reference"))
    assert "read-only" in str(sb.verify(scale, x, out, 1.0, threads=100, devices="reference"))


def test_a_tensor_stays_a_tensor():
    torch = pytest.importorskip("torch")
    x = torch.arange(4.0)
    report = sb.verify(lambda tensor: tensor.add_(1).sum(), x, devices=HOST)
    assert report.digest == sb.fingerprint(np.float32(10), np.float32([1, 2, 3, 4]))
    assert not report.divergences and x[0] == 0


def test_what_cannot_be_compared_is_refused():
    circle = []
    circle.append(circle)
    for call, words in [
        (lambda: sb.verify(3), "takes a kernel or a function"),
        (lambda: sb.verify(object), "has no bytes to compare"),
        (lambda: sb.verify(lambda: circle), "holds itself"),
        (lambda: sb.verify(repr, threading.Lock()), "cannot be copied"),
        (lambda: sb.verify(len, [], group_sizes=[8]), "applies to a kernel"),
    ]:
        with pytest.raises(sb.LaunchError, match=words):
            call()


def test_gpu_arrays_are_verified_on_every_device(cuda):
    x, out = (sb.asarray(array, device=cuda) for array in data())

    def on_the_gpu():
        result = sb.zeros(100, sb.f32, device=cuda)
        scale.launch(x, result, 2.0, threads=100)
        return result

    doubled = 2 * x.numpy()
    for report, results in [
        (sb.verify(scale, x, out, 2.0, threads=100), (x, doubled)),
        (sb.verify(advance, Model(x), {"out": out}, 2.0), ((doubled, "step 1"), x, doubled)),
        (sb.verify(on_the_gpu), (doubled,)),
    ]:
        assert report.ok and report.digest == sb.fingerprint(*results), report


def test_a_solution_is_compared_with_its_observed_values():
    def solve(k):
        model = sb.ode.Model(lambda t, y, params, forcing: (k, {"twice": 2 * y}), np.zeros(1))
        return sb.ode.solve(model, (0, 1), "rk4", dt=1.0)

    report = sb.verify(solve, 6, devices="reference")
    y = np.array([[0.0], [6.0]])
    wanted = {"t": np.arange(2.0), "y": y, "steps": 1, "rejected": 0, "observed": {"twice": 2 * y}}
    assert (report.ok, report.digest) == (True, sb.fingerprint(wanted))


def test_the_insides_of_models_graphs_and_jitted_functions_are_not_compared():
    class Simulation:
        def __init__(self):
            self.u = np.ones(2)
            self.double = sb.jit(lambda u: u * 2)
            self.model = sb.ode.Model(self.rhs, self.u, params={"k": 1.0})
            self.graph = sb.graph.from_edges([0], [1])

        def rhs(self, t, y, params, forcing):
            return params["k"] * self.u

    def run(simulation):
        simulation.u += 1
        simulation.model.set_params(k=3.0)
        return simulation.double(simulation.model.rhs(0.0, simulation.u)), simulation.graph.nodes

    simulation = Simulation()
    report = sb.verify(run, simulation)
    assert report.ok, report
    assert report.digest == sb.fingerprint((np.full(2, 12.0), np.arange(2)), np.full(2, 2.0))
    assert simulation.model.rhs(0.0, simulation.u).tolist() == [1, 1]


def test_a_plan_is_no_argument():
    with sb.record() as plan:
        sb.zeros(1)
    with pytest.raises(sb.LaunchError, match="record it inside the function"):
        sb.verify(lambda plan: plan.run(), plan)


def test_arrays_in_slots_and_deques_are_compared():
    class State:
        __slots__ = ("history", "unset")

    state, runs = State(), count()
    state.history = deque([np.zeros(2)])
    report = sb.verify(lambda state: state.history[0].fill(next(runs)), state, devices="reference")
    assert [each.array for each in report.divergences] == ["state.history[0]"]
