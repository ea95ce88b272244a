"""Whatever is fused, stored or overwritten, a compiled tape gives the oracle's bytes."""

import pytest
from tape.random_products import check_products
from tape.random_tapes import Writer, arguments_for, check_seed, outcome

from samebits.backends.capabilities import SIMD_WORKERS, Capabilities
from samebits.device_kinds import GPU_KINDS
from samebits.tape import oracle, planning
from samebits.tape.buffers import overwriting, placement, places, templates
from samebits.tape.fusion import tasks
from samebits.tape.fusion.options import Options
from samebits.tape.ir import nodes, rewriting
from samebits.tape.transforms import expansion, store_forwarding

SEEDS = {"reference": 120, "cpu": 12} | dict.fromkeys(GPU_KINDS, 40)
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.slow
def test_compiled_tapes_agree_with_the_oracle(device, part, monkeypatch):
    if part % 2:  # take the ways that are meant for large arrays
        monkeypatch.setattr(overwriting, "FEW_ELEMENTS", 0)
        monkeypatch.setattr(placement, "FEW_ELEMENTS", 0)
    for seed in range(part, SEEDS[device], PARTS):
        check_seed(seed, device)


def test_a_cpus_ways_with_large_arrays_agree_with_the_oracle(monkeypatch):
    monkeypatch.setattr(planning, "Options", lambda _, *rest: Options(Capabilities(SIMD_WORKERS, 1), *rest))
    for module, names in {
        tasks: "_FEWEST_WHOLE_ROWS",
        store_forwarding: "_FEWEST_ELEMENTS",
        places: "_FEWEST_THREADS _FEWEST_LANES _LEAST_REUSE",
        expansion: "_BLOCK_ROWS _FEWEST_BLOCKS _SHORTEST_SLICE",
        overwriting: "_PIECE_BYTES _UNCACHED_BYTES",
        templates: "_LEAST_CROSSED_ROW _LEAST_TILED",
    }.items():
        for name in names.split():
            monkeypatch.setattr(module, name, 2)
    for seed in range(500, 525):
        check_seed(seed, "reference")


def test_tapes_agree_when_every_fold_goes_to_the_primitives(monkeypatch):
    monkeypatch.setattr(Options, "folds_in_thread", is_left_to_threads)
    for seed in range(400, 408):
        check_seed(seed, "reference")


def test_tapes_agree_when_every_product_fuses():
    for seed in range(1, 17):
        check_products(seed, "reference")


def is_left_to_threads(options, node):
    return node.operands[0].size == node.size or (isinstance(node, nodes.MatMul) and not node.type.is_float)


def test_unfused_tapes_agree_with_the_oracle():
    for seed in range(200, 212):
        check_seed(seed, "reference", fused=False)


@pytest.mark.parametrize("seed", range(300, 330))
def test_the_halves_of_a_split_tape_give_what_it_gave(seed):
    tape, _ = Writer(seed).tape()
    arguments = arguments_for(tape, seed)
    first, rest = rewriting.split(tape, [0])
    in_halves = outcome(lambda: oracle.evaluate(rest, [*arguments, *oracle.evaluate(first, arguments[:1])]))
    whole = outcome(lambda: oracle.evaluate(tape, arguments))
    assert in_halves == whole or type(in_halves) is type(whole) is str
    if type(whole) is list:
        assert outcome(lambda: oracle.evaluate(rewriting.keep_outputs(tape, [-1]), arguments)) == whole[-1:]
