"""The programs of `benchmarks.untuned`. Every contender runs the same source, with its own `np`."""

from functools import partial
from types import FunctionType

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.untuned import PROGRAMS
from benchmarks.untuned.registry import Data

SCALES = {"cpu": 1, "cuda": 16}


def moved(arguments, move):
    return [move(each) if isinstance(each, np.ndarray) else each for each in arguments]


def jax_peer(program, arguments):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    function = FunctionType(
        program.function.__code__, program.function.__globals__ | {"np": jax.numpy, "f32": jax.numpy.float32}
    )
    compiled, given, last = jax.jit(function), moved(arguments, jax.numpy.asarray), [None]

    def run():
        last[0] = compiled(*given)
        return last[0]

    return Contender("JAX", run, wait=lambda: jax.block_until_ready(last[0]), tolerance=program.tolerance)


def numba_peer(program, arguments):
    import numba

    return Contender("Numba", partial(numba.njit(program.function), *arguments), tolerance=program.tolerance)


def contenders(program, device):
    arguments = program.make(Data(SCALES[device]))
    given = arguments if device == "cpu" else moved(arguments, partial(sb.asarray, device=device))
    yield Contender(OURS, partial(sb.jit(program.function), *given))
    if program.has_loops:
        yield partial(numba_peer, program, arguments)
        return
    yield partial(jax_peer, program, arguments)
    if device == "cpu":
        yield Contender("NumPy", partial(program.function, *arguments), tolerance=program.tolerance)


for name, program in PROGRAMS.items():
    for device in SCALES:
        if device == "cpu" or not program.has_loops:
            title = name.replace("_", " ").capitalize()
            workload(f"{program.half.replace('_', '-')}-{name}", device, title, None)(
                partial(contenders, program, device)
            )
