"""`torch.compile` gives the bits of eager code, fused."""

import logging
import random

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import samebits as sb
from samebits.runtime.launch import intercept
from samebits.tape import oracle
from samebits.torch import programs
from samebits.torch.graphs import pieces
from samebits.torch.graphs.strided import strided
from samebits.torch.layouts import Layout
from samebits.tracing import trace


@pytest.fixture(autouse=True)
def _afresh(caplog):
    torch.compiler.reset()
    caplog.set_level(logging.INFO, "samebits.torch")
    with sb.device("reference"):
        yield


def compiled(function, **options):
    return torch.compile(function, backend="samebits", **options)


def outcome(function, place="cpu", rows=3):
    """The weight has a gradient from outside the function too, which meets the others in a certain order."""
    with sb.torch.reproducible():
        x, w, unused = (torch.randn(rows, 4, device=place, requires_grad=True) for _ in range(3))
        state = torch.zeros(rows, 4, device=place)
        y, *others = function(x, w, unused, state)
        (y * w.sin()).backward(torch.rand_like(y))
        return sb.fingerprint(y, others, x.grad, w.grad, unused.grad, state, torch.rand(2))


def with_views(x, w, unused, state):
    y = x * w + 1
    y[:, 1::2] *= w.t()[:2].t()
    state[1:].add_(y.detach()[:-1])
    first, second = y.split(2, 1)
    return torch.cat([second, first.tanh()], 1) * torch.tensor(0.3), y.view(-1)[1::5], state[0], x, len(x)


def with_a_break(x, w, unused, state):
    y = x * w / (w + 3)
    torch._dynamo.graph_break()
    return (y * w + w * w * x,)


def with_an_output_that_has_no_gradient(x, w, unused, state):
    y = x * w
    first, second = y.chunk(2, 1)
    return y.tanh(), y * unused, first * 2, second.exp()


def with_draws(x, w, unused, state):
    torch.rand_like(x)  # which still counts
    y = checkpoint(lambda x: F.dropout(x * w, 0.5).tanh(), x, use_reentrant=False)
    return (F.dropout(y, 0.25),)


@pytest.mark.parametrize("function", [with_a_break, with_an_output_that_has_no_gradient, with_draws])
def test_the_bits_are_those_of_eager_code(function, caplog):
    assert outcome(compiled(function)) == outcome(function)
    assert not caplog.records


@pytest.mark.slow
def test_views_and_stores_keep_their_bits_on_every_device(place, caplog):
    with sb.device("reference"):
        expected = outcome(with_views)
    assert outcome(compiled(with_views, fullgraph=True), place) == expected
    assert not caplog.records


@pytest.mark.slow
def test_operations_share_a_kernel_whichever_backend_is_asked_for():
    launches = []
    with sb.torch.reproducible():
        x = torch.ones(2, 3)
        with intercept(launches.append):
            torch.compile(lambda x: (x.t() * 2 + 1).tanh().half())(x)
    assert len(launches) == 1


def test_what_cannot_be_recorded_runs_unfused(caplog):
    def changes_its_argument(y):
        return y.mul_(2).tanh()

    def through(inner):
        return lambda x, w, *_: (inner(x * w),)

    assert outcome(through(compiled(changes_its_argument))) == outcome(through(changes_its_argument))
    assert "changed in place" in caplog.text or "in-place" in caplog.text


def test_forward_mode_keeps_its_tangents():
    with sb.torch.reproducible(), forward_ad.dual_level():
        y = compiled(lambda x: x * x)(forward_ad.make_dual(torch.tensor(3.0), torch.tensor(2.0)))
        assert forward_ad.unpack_dual(y).tangent == 12


def test_a_gradient_without_memory_counts_as_zeros():
    def gradient(function):
        x = torch.tensor([-1.0, 2.0], requires_grad=True)
        return torch.autograd.grad(function(x).sgn(), x, torch.ones(2))[0]

    square = compiled(lambda x: x * x)
    assert gradient(square).tolist() == [0, 0]
    zeros = torch._efficientzerotensor(2)
    with sb.torch.reproducible():
        assert sb.fingerprint(gradient(square)) == sb.fingerprint(gradient(lambda x: x * x))
        assert square(zeros).clone().tolist() == torch.ops.aten.mul.Scalar(zeros, 2).tolist() == [0, 0]


def test_the_stores_of_batch_norm_are_seen_in_both_passes():
    def outcome_of(prepare):
        norm, x = torch.nn.BatchNorm1d(2), torch.tensor([[1.0, 2], [4, 8]], requires_grad=True)
        shifted = prepare(lambda x: norm(x) + norm.running_mean[1:])
        repeated = prepare(lambda x: checkpoint(norm, x, use_reentrant=False))
        y = shifted(x) * shifted(x) * repeated(x)
        y.backward(x.detach())
        return sb.fingerprint(y, x.grad, norm)

    with sb.torch.reproducible():
        assert outcome_of(compiled) == outcome_of(lambda function: function)


def test_a_result_may_be_changed_in_place():
    def changed(inner):
        return lambda x, w, *_: (inner(y := x * w).mul_(3).view_as(y) + y,)

    for function in (lambda y: y.view(-1), lambda y: (y + 1).view(-1)):
        assert outcome(changed(compiled(function))) == outcome(changed(function))


def test_arguments_that_overlap_see_each_others_stores():
    @compiled
    def both(one, other):
        one.add_(1)
        return other * 2

    with sb.torch.reproducible():
        x = torch.zeros(4)
        assert both(x[:2], x[2:]).tolist() == [0, 0]
        assert both(x[:2], x[1:3]).tolist() == [4, 0]


def test_an_error_names_the_operation_and_the_line():
    def function(x):
        return torch.special.airy_ai(x + 1)

    with pytest.raises(sb.CompileError, match="airy_ai") as caught, sb.torch.reproducible():
        compiled(function)(torch.ones(2))
    assert "airy_ai(x + 1)" in caught.value.where.text()


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_float_that_changes_keeps_the_sign_of_its_zero(dynamic, caplog):
    scaled, scales = compiled(lambda x, scale: x * scale, dynamic=dynamic), [-0.0, 0.0, -0.0]
    assert repr([scaled(torch.ones(()), scale).item() for scale in scales]) == repr(scales)
    assert not caplog.records


def test_each_row_of_a_foreach_operation_sees_what_earlier_rows_stored():
    def function(a, b):
        c, d = a + 1, b + 1
        torch._foreach_add_([a, b], [b, a])
        torch._foreach_mul_([c, d, c], [d, c, c])
        torch._foreach_add_([d[:2], d[1:]], 1)
        return c, d

    def outcome_of(function):
        a, b = torch.tensor([1.0, 2, 3]), torch.tensor([2.0, 0, 1])
        made = function(a, b)
        torch._foreach_addcmul_([a, b], [b, a], [b, a], torch.tensor([2.0, 3]))
        torch._foreach_mul_([a[0], b[0]], a[0])
        with pytest.raises(RuntimeError, match="single memory location"):
            torch._foreach_add_([a[1:]], [a[:2]])
        return [each.tolist() for each in (a, b, *made)]

    expected = outcome_of(function)
    with sb.torch.reproducible():
        assert outcome_of(function) == outcome_of(compiled(function)) == expected


@pytest.mark.parametrize("wrapped", [compiled, sb.torch.function])
def test_a_batch_of_gradients_is_refused(wrapped):
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(sb.CompileError, match="is_grads_batched") as caught:
        torch.autograd.grad(wrapped(lambda x: x * x)(x), x, torch.eye(2), is_grads_batched=True)
    assert "is_grads_batched=True" in caught.value.where.text()


def test_a_second_derivative_is_refused():
    with sb.torch.reproducible(), pytest.raises(sb.CompileError, match="second derivative"):
        x = torch.ones((), requires_grad=True)
        torch.autograd.grad(compiled(lambda x: x * x)(x), x, create_graph=True)


@pytest.mark.slow
def test_equal_layers_share_the_plan_for_a_new_length(monkeypatch):
    def layers(x, weight, *caches):
        for each in caches:
            x = torch.cat([each, x @ weight]).tanh().sum(0, keepdim=True)
        return x

    def run(function, length):
        with sb.device("cpu"), sb.torch.reproducible():
            return sb.fingerprint(function(ones[:1], ones[:8], *(ones[:length] for _ in range(4))))

    ones, fast = torch.full((64, 8), 0.1), compiled(layers)
    expected = run(layers, 37)
    run(fast, 33), run(fast, 35)
    plans, fill = [], pieces._fill
    monkeypatch.setattr(pieces, "_fill", lambda *args: plans.append(args) or fill(*args))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert run(fast, 37) == expected
    assert len(plans) == 1


def test_any_strides_become_a_view_of_the_tape():
    rng, whole = random.Random(0), np.arange(120).reshape(4, 5, 6)
    layouts = []
    while len(layouts) < 200:
        shape = tuple(rng.choices([1, 2, 3, 5], k=rng.randrange(4)))
        layout = Layout(torch.int64, shape, tuple(rng.choices([0, 1, 2, 3, 6, 7, 12, 30, 60], k=len(shape))))
        layouts += [(layout, rng.randint(0, 120 - layout.span))] if layout.span <= 120 else []
    tape = trace(lambda x: [strided(x, *each) for each in layouts], [whole]).tape
    for ((_, shape, strides), offset), view in zip(layouts, oracle.evaluate(tape, [whole]), strict=True):
        assert np.asarray(view).tolist() == torch.arange(120).as_strided(shape, strides, offset).tolist()


@pytest.mark.slow
def test_a_growing_cache_needs_no_plan_for_each_token_and_keeps_its_bits(place, monkeypatch):
    def attend(q, k, padding):
        rows, keys = (torch.arange(n, device=place) for n in (2, k.shape[-2]))
        mask = (padding.bool()[rows[:, None], -1 - keys] | (keys == 3))[:, None, None]
        return F.scaled_dot_product_attention(q + k.shape[-2], k, k, mask)

    with sb.torch.reproducible(), torch.no_grad():
        q, k = (torch.randn(2, 1, length, 4, device=place) for length in (1, 9))
        mask = torch.randint(2, (2, 12), device=place)
        fast, calls = (
            compiled(attend, dynamic=True),
            [(q, k[:, :, :n].clone(), mask[:, : n + 3].clone()) for n in (6, 7, 8, 9)],
        )
        expected = sb.fingerprint(compiled(lambda *given: attend(*given), dynamic=False)(*calls[3]))
        for call in calls[:3]:
            attend(*call), fast(*call)
        monkeypatch.setattr(programs, "Traced", lambda *args, **options: pytest.fail("it was traced again"))
        assert sb.fingerprint(attend(*calls[3])) == sb.fingerprint(fast(*calls[3])) == expected
        with pytest.raises(sb.BoundsError, match="index -9"):
            fast(q, k, mask[:, :8].clone()).cpu()


def test_results_and_gradients_alias_no_more_than_in_eager_code():
    def function(a, b):
        y = torch.cat([a + b, a.new_ones(2)]) * 2
        return y, y.detach(), a.detach()[1:]

    with sb.torch.reproducible():
        a, b = (torch.ones(2, requires_grad=True) for _ in range(2))
        y, *detached = compiled(function)(a, b)
        y.mul_(3).sum().backward()
        a.grad += 1
        detached.append(compiled(lambda a: a.detach()[1:])(a))
    assert (a.grad.tolist(), b.grad.tolist(), detached[0].tolist()) == ([7, 7], [6, 6], [12, 12, 6, 6])
    assert not any(each.requires_grad for each in detached)


def test_a_gradient_reaches_a_tensor_through_a_view_that_a_graph_made():
    def rows(given):
        own = given + 1
        return given[0], own[1], own

    with sb.torch.reproducible():
        given, x = torch.zeros(2), torch.ones((), requires_grad=True)
        first, second, own = compiled(rows)(given)
        first.add_(x), second.add_(x * 2)
        (given + own).sum().backward()
    assert x.grad.item() == 3


def test_numpy_in_a_compiled_function_is_still_computed_by_numpy():
    def table(x):
        return x + torch.from_numpy(np.exp(np.sin(np.arange(64, dtype=np.float32) / 3)))

    with sb.torch.reproducible():
        assert compiled(table)(torch.zeros(64)).tolist() == table(torch.zeros(64)).tolist()


def test_what_only_the_cpus_autocast_lists_can_be_compiled():
    def joined(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.stack([torch.cat([x, x]).trace(), x.sum()])

    with sb.torch.reproducible():
        x = torch.ones(2, 2, dtype=torch.bfloat16)
        assert compiled(joined)(x).tolist() == joined(x).tolist() == [2, 4]
