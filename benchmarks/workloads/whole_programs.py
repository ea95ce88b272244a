"""Whole programs under `sb.jit`. Each contender pays for copying the arguments that they overwrite."""

import copy
import warnings
from functools import partial
from types import FunctionType

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.whole import PROGRAMS, peers

# These spend their time in whole-array steps, so plain NumPy is a peer. It takes many seconds for the others.
OF_ARRAYS = """lu_with_pivots householder forward_substitution levinson_durbin covariance_by_columns
    divided_differences conjugate_gradients bicgstab gmres multigrid alternating_directions channel_flow
    burgers adaptive_steps power_iteration descent_with_line_search sieve dijkstra floyd_warshall k_means
    binned_means sigma_clipping convolution_by_windows decoding model_with_steps""".split()
SERIAL = """edit_distance longest_common_subsequence knapsack rna_folding crc32 forward_substitution
    back_substitution thomas gauss_seidel lu_by_dots gram_schmidt cholesky_by_scalars""".split()
INDEPENDENT = (
    "sparse_product_by_slices sparse_product_by_scalars jacobi_by_loops kepler_by_newton escape_times".split()
)
GOALS = dict.fromkeys(SERIAL, 0.8) | dict.fromkeys(INDEPENDENT, 1.3)
GOALS |= {"binned_means": 2, "conjugate_gradients": 3, "multigrid": 3}
AGAINST_NUMPY_ALONE = "binned_means", "conjugate_gradients", "multigrid"


def contender(label, function, name, arguments, **options):
    changed = peers.changed_positions(name)

    def run():
        given = [copy.deepcopy(each) if at in changed else each for at, each in enumerate(arguments)]
        result = function(*given)
        return given[0] if result is None else result[0] if isinstance(result, tuple) else result

    return Contender(label, run, **options)


def numba_peer(name, arguments):
    import numba

    peer = contender("Numba", peers.with_numba(PROGRAMS[name].function), name, arguments)
    try:
        with warnings.catch_warnings(action="ignore"):
            peer.run()
    except (numba.core.errors.NumbaError, NotImplementedError):
        raise ImportError(name="Numba") from None  # it cannot compile the program
    return peer


def jax_peer(name, arguments):
    import jax

    function = peers.with_jax(name)
    given = [jax.numpy.asarray(each) if isinstance(each, np.ndarray) else each for each in arguments]
    return Contender("JAX", lambda: jax.block_until_ready(function(*given)))


def on_cpu(name, *, with_compilers):
    function, arguments = PROGRAMS[name].function, peers.arguments(name)
    yield contender(OURS, sb.jit(function), name, arguments)
    if name in OF_ARRAYS:
        yield contender("NumPy", function, name, arguments)
    if with_compilers:
        yield partial(numba_peer, name, arguments)
        if name in peers.IN_JAX:
            yield partial(jax_peer, name, arguments)


def cupy_peer(name, arguments):
    import cupy

    function = PROGRAMS[name].function
    names = function.__globals__ | {"np": cupy}
    names |= {
        key: FunctionType(each.__code__, names) for key, each in names.items() if type(each) is FunctionType
    }
    return contender(
        "CuPy", names[name], name, list(map(cupy.asarray, arguments)), wait=cupy.cuda.Device().synchronize
    )


def on_gpu(name):
    function, arguments = PROGRAMS[name].function, peers.arguments(name)
    yield contender(OURS, sb.jit(function), name, [sb.asarray(each, device="cuda") for each in arguments])
    if name == "forward_substitution":
        yield contender("our CPU", sb.jit(function, device="cpu"), name, arguments)
    else:
        yield partial(cupy_peer, name, arguments)


for name, program in PROGRAMS.items():
    title, is_apart = f"`{name}`, {program.large:,}", name in AGAINST_NUMPY_ALONE
    workload(f"whole-{name}", "cpu", title, None if is_apart else GOALS.get(name))(
        partial(on_cpu, name, with_compilers=True)
    )
    if is_apart:
        workload(f"whole-{name}-numpy", "cpu", "The same, beside NumPy alone", GOALS[name])(
            partial(on_cpu, name, with_compilers=False)
        )
for name, goal in {"conjugate_gradients": 10, "multigrid": 10, "forward_substitution": 1}.items():
    workload(f"whole-{name}", "cuda", f"`{name}`, {PROGRAMS[name].large:,}", goal)(partial(on_gpu, name))
