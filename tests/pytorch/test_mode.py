"""The block: views, stores, random state, errors, and what it leaves behind."""

import gc
import inspect
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import samebits as sb
from samebits.torch import programs
from samebits.torch.patches import switches


@pytest.fixture(autouse=True)
def _on_the_reference():
    """It compiles nothing. A test that takes `place` chooses for itself."""
    with sb.device("reference"):
        yield


def views_and_stores(place):
    """Its numbers are small integers, so that PyTorch's arithmetic is exact too."""
    x = torch.arange(24.0, device=place).reshape(2, 3, 4)
    turned = x.permute(2, 0, 1)
    total = turned + torch.tensor(2.0)
    x[:, 1, ::2] *= 3
    turned[0].add_(turned[3], alpha=2)
    x.add_(x)
    row = torch.empty(0, device=place)
    torch.mul(x[0, 0], x[1, :1].expand(2, 4), out=row)
    x[x > 100] = -1
    counts = torch.zeros(4, dtype=torch.int32, device=place).copy_(x[0, 2] / 4)
    return (
        x,
        total,
        row,
        counts,
        x[x < 0],
        x.nonzero(),
        x.cpu().double().to(place),
        x[:, torch.tensor([2, 0])],
    )


def test_views_stores_and_strides_are_pytorchs(place):
    expected = views_and_stores(place)
    with sb.torch.reproducible():
        actual = views_and_stores(place)
    assert sb.fingerprint(actual) == sb.fingerprint(expected)
    assert actual[1].stride() == expected[1].stride() == (1, 12, 4)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: x[:1].expand(4).add_(x), "more than one element"),
        (lambda x: x[1:].add_(x[:-1]), "refer to a single memory location"),
        (lambda x: x[:1].clone().add_(x), "doesn't match the broadcast shape"),
        (lambda x: x.long().add_(x), "can't be cast"),
    ],
)
def test_a_store_that_pytorch_refuses_is_refused(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(torch.ones(4))
    with sb.torch.reproducible(), pytest.raises(RuntimeError, match=words):
        call(torch.ones(4))


def uniform(seed, count):
    return sb.random.uniform(seed, (np.arange(5), count, 0), np.float32).tolist()


def test_random_numbers_follow_the_seed_and_the_count_of_draws(place):
    def draw(**options):
        return torch.rand(5, device=place, **options).tolist()

    with sb.torch.reproducible(seed=7):
        assert [torch.rand(5).tolist(), draw()] == [uniform(7, 0), uniform(7, 1)]
        state = torch.get_rng_state()
        own = torch.Generator(place).manual_seed(3)
        assert [draw(generator=own), draw(), draw(generator=own)] == [
            uniform(3, 0),
            uniform(7, 2),
            uniform(3, 1),
        ]
        torch.set_rng_state(state)
        with sb.torch.reproducible(seed=1):
            assert draw() == uniform(1, 0)
        with sb.torch.reproducible(seed=None):
            assert draw() == uniform(7, 2)
        assert draw() == uniform(7, 3)
        torch.manual_seed(2**63 + 5)
        assert draw() == uniform(2**63 + 5, 0)


def test_a_data_loader_shuffles_by_the_seed():
    def order(seed):
        with sb.torch.reproducible(seed):
            return torch.cat(list(torch.utils.data.DataLoader(range(8), batch_size=4, shuffle=True))).tolist()

    assert order(0) == order(0) != order(1)
    assert sorted(order(0)) == list(range(8))


@pytest.mark.slow
def test_checkpointing_and_inference_mode_change_no_bit(place):
    def layer(x):
        return torch.nn.functional.dropout(x.tanh(), 0.5).reshape(-1).square()

    def run(call):
        with sb.torch.reproducible():
            x = torch.randn(2, 4, device=place, requires_grad=True)
            y = call(x)
            if y.requires_grad:
                y.backward(torch.rand_like(y))
            return sb.fingerprint(y), sb.fingerprint(x.grad, torch.rand(2))

    plain = run(layer)
    assert run(lambda x: checkpoint(layer, x, use_reentrant=False)) == plain
    assert run(torch.inference_mode()(layer))[0] == plain[0]


def test_a_changing_number_is_traced_once(monkeypatch):
    traces, trace = [], programs.Traced
    monkeypatch.setattr(
        programs, "Traced", lambda *args, **options: traces.append(1) or trace(*args, **options)
    )
    x = torch.zeros(11)
    with sb.torch.reproducible():
        for rate in (0.5, 0.25, 2.0):
            x.add_(1.0, alpha=rate)
        assert len(traces) == 1
        assert [(x**power)[0].item() for power in (2, 3, 2)] == [2.75**2, 2.75**3, 2.75**2]


def test_autocast_narrows_the_same_operations_on_every_device(place):
    with sb.torch.reproducible(), torch.autocast(place, torch.bfloat16):
        wide = torch.ones(2, 2, device=place)
        narrow = wide.bfloat16()
        results = narrow.exp(), narrow.sum(), narrow.tanh(), narrow.trace(), torch.atan2(narrow, wide)
    assert [each.dtype == torch.float32 for each in results] == [True, True, False, False, True]


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: torch.special.airy_ai(torch.ones(2)), "`aten.special_airy_ai.default`"),
        (lambda: torch.ones(2).to(torch.float8_e5m2), "the dtype torch.float8_e5m2 in `aten._to_copy"),
        (lambda: torch.ones(2, device="mps"), "the device 'mps' in `aten.ones"),
        (lambda: torch.cond(torch.tensor(True), torch.sin, torch.cos, (torch.ones(2),)), "`cond`"),
        (lambda: SPARSE * 2, "the layout torch.sparse_coo in `aten.mul"),
        (lambda: torch.ones(2)[torch.tensor([2])], "out of"),
    ],
)
def test_an_error_names_the_operation_and_the_line(call, words):
    with pytest.raises(sb.Error, match=words) as caught, sb.torch.reproducible():
        call()
    assert (caught.value.where.file, caught.value.where.line) == (__file__, inspect.getsourcelines(call)[1])


SPARSE = torch.eye(2).to_sparse()


@pytest.mark.parametrize("seed", ["0", 0.5, True, 2**64])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(sb.LaunchError, match="seed="), sb.torch.reproducible(seed):
        pass


def state_of_pytorch():
    with torch.autocast("cpu"):
        dtype = torch.ones(1, dtype=torch.bfloat16).exp().dtype
    return (
        dtype,
        torch.get_rng_state().tolist(),
        torch._C._len_torch_dispatch_stack(),
        [torch._C._dispatch_dump(f"aten::{name}") for name in ("dropout", "linear", "exp", "cat")],
        torch.backends.cudnn.enabled,
        torch.backends.mha.get_fastpath_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.autograd.is_multithreading_enabled(),
        torch.autograd._engine_run_backward,
    )


def test_an_exception_leaves_pytorch_as_it_was():
    before = state_of_pytorch()
    with pytest.raises(KeyboardInterrupt), sb.torch.reproducible(), sb.torch.reproducible(5):
        torch.manual_seed(1)
        torch.use_deterministic_algorithms(True)
        assert not torch.are_deterministic_algorithms_enabled()
        torch.rand(5)
        assert state_of_pytorch() != before
        raise KeyboardInterrupt
    assert state_of_pytorch() == before


def test_ctrl_c_on_the_way_in_or_out_leaves_pytorch_as_it_was(monkeypatch):
    def interrupted(state):
        signal.raise_signal(signal.SIGINT)
        set_determinism(state)

    before, set_determinism = state_of_pytorch(), switches._set_determinism
    monkeypatch.setattr(switches, "_set_determinism", interrupted)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), sb.torch.reproducible():
            pytest.fail("Ctrl-C was lost")
    finally:
        signal.signal(signal.SIGINT, usual)
    assert state_of_pytorch() == before


def test_the_blocks_of_two_threads_have_their_own_random_numbers():
    def draws():
        with sb.torch.reproducible(1):
            yield torch.rand(5).tolist()
            torch.manual_seed(2)
            state = torch.get_rng_state()
            yield torch.rand(5, generator=torch.default_generator).tolist()
            torch.set_rng_state(state)
            yield torch.rand(5).tolist()
        yield None

    before, alone = state_of_pytorch(), list(draws())
    with ThreadPoolExecutor(1) as other:
        theirs = draws()
        assert [(mine, other.submit(next, theirs).result()) for mine in draws()] == [(x, x) for x in alone]
    assert state_of_pytorch() == before and torch.random.default_generator is torch.default_generator


def test_the_order_of_einsum_does_not_depend_on_an_installed_package(monkeypatch):
    def from_the_right(equation, *operands, optimize):
        return [(1, 2), (0, 1)], None

    package = SimpleNamespace(contract_path=from_the_right)
    for name, value in {
        "enabled": True,
        "is_available": lambda: True,
        "get_opt_einsum": lambda: package,
    }.items():
        monkeypatch.setattr(torch.backends.opt_einsum, name, value)
    factors = torch.tensor([[[1e-30]], [[1e30]], [[1e30]]])
    assert torch.einsum("ij,jk,kl->il", *factors).isinf()
    with sb.torch.reproducible():
        assert torch.einsum("ij,jk,kl->il", *factors).item() == pytest.approx(1e30)


def test_another_thread_may_be_inside_a_kernel_when_a_block_ends():
    def work():
        while not stop.is_set():
            assert torch.nn.functional.dropout(x, 0.0).tolist() == [1]

    x, stop = torch.ones(1), threading.Event()
    with ThreadPoolExecutor(1) as other:
        working = other.submit(work)
        for _ in range(20):
            with sb.torch.reproducible(None):
                pass
        stop.set()
        working.result()


def test_another_thread_has_pytorchs_own_operations():
    def work():
        with torch.autocast("cpu"):
            y = torch.nn.functional.linear(x, x).exp()
        made.append(sb.fingerprint(y, torch.special.airy_ai(x)))

    x, made = torch.rand(3, 3), []
    work()
    with sb.torch.reproducible():
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert made[0] == made[1]


def test_a_gpu_follows_pytorchs_stream_and_reports_a_fault_before_the_host_reads(cuda):
    with sb.torch.reproducible(), torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 22, device=cuda)
        for _ in range(50):
            x = torch.cat([x[1:], x[:1]]) + 1
        assert (x.min().item(), x.max().item()) == (50, 50)
        with pytest.raises(IndexError):
            x[torch.tensor([1 << 22], device=cuda)].tolist()
        with pytest.raises(RuntimeError, match="same device"):
            x[:2] + torch.ones(2)


def test_samebits_does_not_import_pytorch():
    code = (
        "import sys, samebits as sb; sb.torch.function; sb.fingerprint(1); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_growing_mask_needs_no_plan_for_each_length(place, monkeypatch):
    def masks(length):
        seen = torch.arange(3, 3 + length, device=place) <= torch.full((2, 1), 20, device=place)
        return torch.where(seen, torch.ones(2, length, dtype=torch.half, device=place), -2.5).to(torch.int8)

    expected = masks(43)
    with sb.torch.reproducible():
        masks(40), masks(41), masks(42)
        monkeypatch.setattr(programs, "Traced", lambda *args, **options: pytest.fail("it was traced again"))
        actual = masks(43)
    assert sb.fingerprint(actual) == sb.fingerprint(expected) and actual.stride() == expected.stride()


def test_lazy_and_meta_modules_lazy_signs_and_forward_mode_work_as_in_pytorch():
    def run():
        z = torch.complex(x := torch.arange(3.0), x + 1)
        z.conj().mul_(2j)
        with torch.device("meta"):
            shape = torch.nn.Linear(3, 2)(torch.ones(3)).shape
        lazy = torch.nn.LazyBatchNorm1d(affine=False)
        lazy.initialize_parameters(x[None])
        return z.conj().imag + 1, shape, lazy.running_var, torch.func.jvp(torch.square, (x,), (x + 1,))

    expected = run()
    with sb.torch.reproducible():
        assert sb.fingerprint(run()) == sb.fingerprint(expected)


def test_not_even_a_first_call_keeps_a_tensor_alive():
    gc.disable()
    try:
        with sb.torch.reproducible():
            x = torch.ones(13, 2)
            references = [weakref.ref(each) for each in (x, x**3, x.mul_(x))]
            del x
            assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()
