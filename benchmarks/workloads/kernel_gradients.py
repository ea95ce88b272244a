"""Gradients of particle kernels, in f32: beside Warp's and JAX's, and beside the function alone."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks import kernel_gradients as programs
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.simulation import edges, lattice, noise, warp_kernels

RADIUS = np.float32(2)


def pairs(side):
    """Each particle has the 26 around it, in a box that wraps."""
    places = np.indices((side,) * 3).reshape(3, -1, 1)
    steps = np.delete(np.indices((3, 3, 3)).reshape(3, 1, -1) - 1, 13, -1)
    neighbors = np.ravel_multi_index(tuple(places + steps), (side,) * 3, mode="wrap")
    return lattice(side), noise(side**3), neighbors.astype(np.int32)


def cloth(side):
    ends, lengths = edges(side, [(0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)])
    return lattice(side, 2), noise(side * side, 3), ends, lengths.astype(np.float32)


def fluid(side):
    return lattice(side), RADIUS


def jax_peer(function, arguments, varied):
    import jax

    compiled, given, last = jax.jit(jax.value_and_grad(function, varied)), jax.device_put(arguments), [None]

    def run():
        last[0] = compiled(*given)

    return Contender("JAX", run, lambda: np.array(last[0][1][0]), lambda: jax.block_until_ready(last))


def warp_peer(name, arguments):
    """The loss is the sum of the output's squares, so the output's adjoint is twice the output."""
    wp, _ = warp_kernels()
    from benchmarks import kernel_gradients_warp as theirs

    x, count, grid = wp.array(arguments[0], wp.vec3, requires_grad=True), len(arguments[0]), None
    out = wp.zeros(count, float if name == "density" else wp.vec3, requires_grad=True)
    if name == "pairs":
        kernel, given = (
            theirs.pair_forces,
            [x, wp.array(arguments[1], requires_grad=True), wp.array(arguments[2])],
        )
    elif name == "springs":
        v, ends = wp.array(arguments[1], wp.vec3, requires_grad=True), wp.array(arguments[2], wp.vec2i)
        kernel, given, count = theirs.springs, [x, v, ends, wp.array(arguments[3])], len(ends)
    else:
        grid = wp.HashGrid(*[int(arguments[0].max() / RADIUS) + 4] * 3)
        kernel, given = theirs.densities, [grid.id, x, RADIUS]

    def run():
        if grid:
            grid.build(x, RADIUS)
        out.zero_()
        with wp.Tape() as tape:
            wp.launch(kernel, count, [*given, out])
        tape.zero()
        x.grad.zero_()
        np.multiply(out.numpy(), 2, out=out.grad.numpy())
        tape.backward()

    return Contender("Warp", run, x.grad.numpy)


def placed(arguments, device):
    return [x if device == "cpu" or not x.ndim else sb.asarray(x, device=device) for x in arguments]


def against_peers(device, name, function, in_jax, make_arguments, varied):
    arguments = make_arguments()
    run = partial(sb.value_and_grad(function, varied), *placed(arguments, device))
    yield Contender(OURS, run, lambda: run()[1][0])
    if in_jax:
        yield partial(jax_peer, in_jax, arguments, varied)
    if device == "cpu":
        yield partial(warp_peer, name, arguments)


def against_itself(device, function, make_arguments, varied):
    arguments = placed(make_arguments(), device)
    run = partial(sb.value_and_grad(function, varied), *arguments)
    yield Contender(OURS, run, lambda: run()[0])
    yield Contender("the function", partial(sb.jit(function), *arguments))


for device, side, width in ("cpu", 48, 256), ("cuda", 128, 1024):
    for name, title, function, in_jax, arguments, varied in [
        (
            "pairs",
            f"Forces from 26 listed neighbours, {side}³ particles",
            programs.pair_loss,
            programs.pair_loss_in_jax,
            partial(pairs, side),
            (0, 1),
        ),
        (
            "springs",
            f"The springs of a cloth, {width:,}²",
            programs.spring_loss,
            programs.spring_loss_in_jax,
            partial(cloth, width),
            (0, 1),
        ),
        (
            "density",
            f"SPH densities, {side}³ particles",
            programs.density_loss,
            None,
            partial(fluid, side),
            (0,),
        ),
    ]:
        if in_jax or device == "cpu":
            workload(f"adjoint-{name}", device, title, 1)(
                partial(against_peers, device, name, function, in_jax, arguments, varied)
            )
        workload(f"adjoint-{name}-cost", device, f"{title}, against its value alone", 0.25)(
            partial(against_itself, device, function, arguments, varied)
        )
