"""Values with gradients, in f32: beside JAX's, and beside the function alone."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks import gradient_programs as programs
from benchmarks.harness import OURS, Contender, workload


def placed(value, device):
    if isinstance(value, tuple | list):
        return tuple(placed(each, device) for each in value)
    return value if device == "cpu" else sb.asarray(value, device=device)


def flat(value):
    if isinstance(value, tuple):
        return np.concatenate(list(map(flat, value)))
    return np.ravel(np.array(value))


def jax_peer(name, make, arguments):
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    compiled, given, last = jax.jit(jax.value_and_grad(make())), jax.device_put(tuple(arguments)), [None]

    def run():
        last[0] = compiled(*given)

    return Contender(name, run, lambda: flat(last[0][1]), lambda: jax.block_until_ready(last), 1e-3)


def against_jax(device, function, make_arguments, peers):
    arguments = make_arguments()
    run = partial(sb.value_and_grad(function), *placed(arguments, device))
    yield Contender(OURS, run, lambda: flat(run()[1]))
    for name, make in peers.items():
        yield partial(jax_peer, name, make, arguments)


def against_itself(device, function, make_arguments):
    arguments = placed(make_arguments(), device)
    run = partial(sb.value_and_grad(function), *arguments)
    yield Contender(OURS, run, lambda: run()[0])
    yield Contender("the function", partial(sb.jit(function), *arguments))


def waves_in_jax(is_periodic):
    make = partial(programs.wave_in_jax, is_periodic)
    return {"JAX": partial(make, None), "JAX with checkpoints": partial(make, 20)}


def mlp_in_jax():
    import jax.numpy as jnp

    return partial(programs.mlp_loss, np=jnp)


for device, side, batch, width in [("cpu", 256, 512, 512), ("cuda", 1024, 8192, 2048)]:
    grid = partial(programs.wave_arguments, side)
    layers = partial(programs.mlp_arguments, batch, (784, width, width, 10))
    for name, title, function, arguments, peers in [
        ("wave", f"500 steps of a wave, {side}²", programs.wave_misfit, grid, waves_in_jax(False)),
        ("roll", "The same by `np.roll`", programs.periodic_wave_misfit, grid, waves_in_jax(True)),
        ("mlp", f"An MLP {width:,} wide, batch {batch:,}", programs.mlp_loss, layers, {"JAX": mlp_in_jax}),
    ]:
        workload(f"gradient-{name}", device, title, 1)(
            partial(against_jax, device, function, arguments, peers)
        )
        workload(f"gradient-{name}-cost", device, f"{title}, against its value alone", 0.25)(
            partial(against_itself, device, function, arguments)
        )
