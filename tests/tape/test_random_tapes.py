"""Whatever is fused, stored or overwritten, a compiled tape gives the oracle's bytes."""

import pytest
from tape.random_tapes import Writer, arguments_for, check_seed, outcome

from samebits.tape import oracle, placement, rewriting

SEEDS = {"reference": 120, "cpu": 12, "cuda": 40}
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_compiled_tapes_agree_with_the_oracle(device, part, monkeypatch):
    if part % 2:  # take the ways that are meant for large arrays
        monkeypatch.setattr(placement, "_FEW_ELEMENTS", 0)
    for seed in range(part, SEEDS[device], PARTS):
        check_seed(seed, device)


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
    assert in_halves == whole
    if whole != "fault":
        assert outcome(lambda: oracle.evaluate(rewriting.keep_outputs(tape, [-1]), arguments)) == whole[-1:]
