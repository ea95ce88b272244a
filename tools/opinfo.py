"""Judge `sb.torch.reproducible` by PyTorch's own samples of its operators, which are called OpInfo.

    python tools/opinfo.py                                  # every operator, on the reference device
    python tools/opinfo.py --device cuda --jobs 8           # on a GPU, whose bits must also be the CPU's
    python tools/opinfo.py --compiled --samples 1 'nn.*'    # compiled, whose bits must also be eager's

Each sample runs forward, backward and in place, and is compared with plain PyTorch on the CPU. The samples
of bad input must raise. An operator passes if all of its samples do. It fails if it raises anything but a
refusal, and then the exit status is 1, as it is for a wrong answer.
"""

import argparse
import math
import multiprocessing
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, SampleInput, UnaryUfuncInfo
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import samebits as sb

PASSED, REFUSED, FAILED, WRONG = VERDICTS = "passed", "refused", "failed", "wrong"
OPERATORS = {op.full_name: op for op in op_db}

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
WIDER = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}

UNINITIALISED = "empty* new_empty* resize_ resize_as_".split()
# PyTorch leaves open which of equal elements these choose, so only their values are compared.
OPEN_TIES = "sort topk kthvalue median nanmedian mode".split()
# The statistics that these save have shapes and dtypes that differ between PyTorch's own devices.
OPEN_STATISTICS = "*native_batch_norm* native_layer_norm native_group_norm".split()
# The sign of each vector that these give is open.
OPEN_SIGNS = "svd linalg.svd linalg.eigh".split()
# PyTorch resamples bytes in fixed point, so they may be off by one.
RESAMPLED = "*interpolate* *upsample*".split()
# For huge operands, PyTorch gives NaN for these where the limit exists, or a number where the other is NaN.
FINITE_EDGES = "*polygamma* special.zeta igamma*".split()
# A cast to an integer that cannot hold the value is undefined in PyTorch.
CASTS = "byte char short int long".split()

EDGES = [0.0, -0.0, 1e-6, 0.25, -0.5, 1, -1, 2, -2.5, 3, 30.5, -100, 1e4, 1e30, math.inf, -math.inf, math.nan]
WHOLE_EDGES = [0, 1, -1, 2, -3, 7, 100, -128]


def is_among(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns)


class Draws(TorchDispatchMode):
    """Notes whether random numbers are drawn. Those differ by design, so only their forms are compared."""

    happened = False

    def __torch_dispatch__(self, op, types, args=(), keywords=None):
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        made = op(*args, **keywords or {})
        self.happened |= before is not None and not torch.equal(before, torch.get_rng_state())
        return made


def arguments(sample, place="cpu", retype=None):
    """A copy, with the same strides and offsets."""

    def copied(value):
        if isinstance(value, torch.dtype):
            return (retype or {}).get(value, value)
        if isinstance(value, torch.device | str) and str(value) == "cpu":
            return place
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return value
        if value.is_conj() or value.is_neg():
            return (
                value.detach().to(place, copied(value.dtype), copy=True).requires_grad_(value.requires_grad)
            )
        memory = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage())
        memory = memory.to(place, copied(value.dtype), copy=True)
        view = memory.as_strided(value.shape, value.stride(), value.storage_offset())
        return view.detach().requires_grad_(value.requires_grad)

    return tree_map(copied, ((sample.input, *sample.args), sample.kwargs))


def forward(function, sample, args, keywords):
    return function(*args, **keywords)


def in_place(function, sample, args, keywords):
    function(*args, **keywords)
    return args[0]


def backward(function, sample, args, keywords):
    def differentiable(values):
        return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.requires_grad]

    outputs = differentiable(sample.output_process_fn_grad(function(*args, **keywords)))
    weights = [torch.tensor([(1 + k * 7 % 5) / 4 for k in range(y.numel())]) for y in outputs]
    weights = [weight.view(y.shape).to(y) for weight, y in zip(weights, outputs, strict=True)]
    return torch.autograd.grad(outputs, differentiable((args, keywords)), weights, allow_unused=True)


def ours(run, function, sample, device):
    given = arguments(sample, "cuda" if device == "cuda" else "cpu")
    with sb.device("cpu" if device == "cuda" else device), sb.torch.reproducible(seed=0):
        made = run(function, sample, *given)
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), made)


def forms(values):
    return [(x.dtype, x.shape) if isinstance(x, torch.Tensor) else type(x) for x in tree_leaves(values)]


def bits(values):
    tensors = [torch.as_tensor(x) for x in tree_leaves(values) if isinstance(x, torch.Tensor | float | int)]
    return [x.clone().flatten().contiguous().view(torch.uint8).tolist() for x in tensors if x.numel()]


def comparable(name, run, values):
    values = [x.detach().to_dense() if isinstance(x, torch.Tensor) else x for x in tree_leaves(values)]
    if run is forward and is_among(name, OPEN_TIES + OPEN_STATISTICS):
        return values[:1]
    return [x.abs() for x in values] if run is forward and is_among(name, OPEN_SIGNS) else values


def disagreement(name, found, expected):
    """None if they agree within rounding. Where terms cancel, that is relative to the other elements."""
    for one, other in zip(found, expected, strict=True):
        options = {}
        if isinstance(one, torch.Tensor) and (tolerance := TOLERANCES.get(one.dtype.to_real())):
            other = other.to(one.dtype)
            sizes = torch.cat([other.abs().flatten().nan_to_num(0, 0, 0).double(), torch.zeros(1)])
            scale = sizes.max() if one.element_size() == 2 else sizes.median()
            options = {"rtol": tolerance, "atol": tolerance * min(max(scale.item(), 1), 1e3)}
        elif getattr(one, "dtype", None) == torch.uint8 and is_among(name, RESAMPLED):
            options = {"rtol": 0, "atol": 1}
        try:
            if isinstance(one, torch.Tensor | float | complex):
                torch.testing.assert_close(one, other, equal_nan=True, **options)
            elif one != other:
                return f"{one!r} is not {other!r}"
        except AssertionError as error:
            return " ".join(str(error).split())
    return None


def wrongness(op, run, function, sample, options):
    """What is wrong with our answer, or None. It is not judged if PyTorch has none."""
    try:
        with Draws() as draws:
            run(function, sample, *arguments(sample))
        expected = run(function, sample, *arguments(sample))
    except Exception:
        return None
    name, found = op.full_name, ours(run, function, sample, options.device)
    own, wanted = (forms(comparable(name, run, each)) for each in (found, expected))
    if own != wanted:
        return f"gives {own}, not {wanted}"
    if is_among(name, UNINITIALISED):
        return None
    if options.device == "cuda" and bits(found) != bits(ours(run, function, sample, "reference")):
        return "has other bits on the CPU"
    if options.compiled:
        torch.compiler.reset()
        compiled = torch.compile(lambda *args, **keywords: function(*args, **keywords), backend="samebits")
        if bits(found) != bits(ours(run, compiled, sample, options.device)):
            return "has other bits when compiled"
    found = comparable(name, run, found)
    problem = None if draws.happened else disagreement(name, found, comparable(name, run, expected))
    if problem:  # it may be PyTorch that rounded more
        precise = run(function, sample, *arguments(sample, retype=WIDER))
        return disagreement(name, found, comparable(name, run, precise)) and problem
    return None


def acceptance(op, sample, options):
    """What is wrong with our handling of bad input, or None."""
    with suppress(Exception):
        forward(op, sample, *arguments(sample))
        return None  # the sample was meant for another way of calling it
    try:
        ours(forward, op, sample, options.device)
    except Exception:
        return None
    return "accepts bad input"


def spread(samples, most):
    samples = list(samples)
    if len(samples) <= most:
        return samples
    return [samples[(2 * k + 1) * len(samples) // (2 * most)] for k in range(most)]


def edge_sample(op, dtype):
    """For an elementwise operator: each of the values at which it may have a rule, or each pair of them."""
    values = (
        torch.tensor(EDGES, dtype=dtype) if dtype.is_floating_point else torch.tensor(WHOLE_EDGES).to(dtype)
    )
    values = values[values.double().abs() < 1e20] if is_among(op.full_name, FINITE_EDGES) else values
    if isinstance(op, UnaryUfuncInfo):
        return SampleInput(values, kwargs=op.sample_kwargs("cpu", dtype, values)[0])
    return SampleInput(values[:, None], args=(values,))


def trials(op, options):
    """Each as a description, and a function that says what is wrong."""
    for dtype in (each for each in options.dtypes if op.supports_dtype(each, "cpu")):
        runs = [(forward, op), *([(in_place, op.inplace_variant)] if op.inplace_variant else [])]
        if op.supports_autograd and dtype in op.supported_backward_dtypes("cpu"):
            runs.append((backward, op))
        for run, function in runs:
            torch.manual_seed(0)
            samples = op.sample_inputs("cpu", dtype, requires_grad=run is backward)
            for sample in spread(samples, min(options.samples, 1) if run is in_place else options.samples):
                if run is not in_place or not sample.broadcasts_input:
                    trial = partial(wrongness, op, run, function, sample, options)
                    yield f"{run.__name__} of {dtype} {sample.summary()}", trial
        if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) and not (dtype.is_complex or op.name in CASTS):
            yield f"edges of {dtype}", partial(wrongness, op, forward, op, edge_sample(op, dtype), options)
    if options.bad_input and op.error_inputs_func:
        # A result is copied to `out` when it is complete, so that may overlap an input or be of a wider type.
        for bad in (each for each in op.error_inputs("cpu") if "out" not in each.sample_input.kwargs):
            description = f"{bad.error_regex!r} {bad.sample_input.summary()}"
            yield description, partial(acceptance, op, bad.sample_input, options)


def judge(name, options):
    """The operator's name, its worst verdict, the number of trials, and a note on each verdict but a pass."""
    notes, count = {PASSED: ""}, 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for description, trial in trials(OPERATORS[name], options):
            count += 1
            try:
                if problem := trial():
                    notes.setdefault(WRONG, f"{problem}\n      in {description}")
            except Exception as error:
                if isinstance(error, sb.CompileError) and "support" in error.why:
                    notes.setdefault(REFUSED, error.why)
                else:
                    frames = traceback.extract_tb(error.__traceback__)
                    frame = ([each for each in frames if "lowerings" in each.filename] or frames)[-1]
                    place = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
                    notes.setdefault(FAILED, f"{error!r} at {place}\n      in {description}")
    verdict = max(notes, key=VERDICTS.index)
    return name, verdict, count, notes[verdict]


def parsed(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of operators, with wildcards")
    parser.add_argument("--device", default="reference", choices=["reference", "cpu", "cuda"])
    parser.add_argument(
        "--dtypes", default="float32", type=lambda text: [getattr(torch, name) for name in text.split(",")]
    )
    parser.add_argument("--samples", default=4, type=int, help="the most for each operator and dtype")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--no-bad-input", dest="bad_input", action="store_false")
    parser.add_argument("--but", default=[], nargs="*", help="names to leave out")
    parser.add_argument("--jobs", default=1, type=int)
    return parser.parse_args(argv)


def main():
    options, tally, samples = parsed(), Counter(), 0
    names = [
        name for name in OPERATORS if is_among(name, options.patterns) and not is_among(name, options.but)
    ]
    each = (
        map if options.jobs == 1 else multiprocessing.get_context("spawn").Pool(options.jobs).imap_unordered
    )
    for name, verdict, count, note in each(partial(judge, options=options), names):
        tally[verdict] += count > 0
        samples += count
        if count:
            print(f"{verdict} {name} {note}", flush=True)
    print(f"PyTorch {torch.__version__}, {samples} samples:", ", ".join(f"{tally[v]} {v}" for v in VERDICTS))
    return int(tally[WRONG] + tally[FAILED] > 0)


if __name__ == "__main__":
    sys.exit(main())
