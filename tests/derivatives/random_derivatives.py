"""Derivatives of random tapes. For many: `python -m derivatives.random_derivatives 0 1000 [cpu]`."""

import sys

import numpy as np
import pytest
from tape.random_nests import NestWriter, RecurrenceWriter
from tape.random_tapes import Writer, arguments_for, run

import samebits as sb
from samebits.ir.types import F64
from samebits.tape import oracle
from samebits.tape.derivatives import checkpoints, forward, reverse
from samebits.tape.derivatives.sums import zeros_like
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.faults import OutOfRoomError
from samebits.tape.ir.rewriting import inputs_like
from samebits.tape.ir.validate import validate
from samebits.tape.transforms.capacities import reserve
from samebits.tape.transforms.pruning import prune

WRITERS = Writer, NestWriter, Writer, RecurrenceWriter


def tape_of(seed):
    writer = WRITERS[seed % len(WRITERS)](seed)
    writer.type = F64
    return writer.tape()[0]


def transformed(tape, seeds, derive):
    """A tape from the primals and then the seeds to what `derive` gives."""
    b = PartsBuilder()
    primals, given = inputs_like(b, tape.inputs), inputs_like(b, seeds)
    found, models = derive(b, primals, given)
    made = prune(b.finish([each or zeros_like(b, model) for each, model in zip(found, models, strict=True)]))
    validate(made)
    return made


def pushed(tape):
    return transformed(
        tape, tape.inputs, lambda b, primals, given: forward.jvp(b, tape, primals, given)[::-1]
    )


def pulled(tape):
    def derive(b, primals, given):
        return reverse.vjp(b, tape, primals, [True] * len(primals))[1](given), primals

    return transformed(tape, tape.outputs, derive)


def with_checkpoints_everywhere(tape):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_FEW_STATES", "_MOST_STATES", "_NEGLIGIBLE_BYTES"):
            patch.setattr(checkpoints, name, 0)
        patch.setattr(checkpoints, "_segment_length", lambda turns, ratio: 2)
        patch.setattr(checkpoints, "_FIRST_TURNS", 8)
        patch.setattr(checkpoints, "_FIRST_INNER_TURNS", 4)
        return pulled(tape)


def evaluated(tape, arguments):
    """The tape with all the room that it needs, and the oracle's results."""
    rooms = {}
    while True:
        roomy = reserve(tape, rooms, may_rerun=True).tape
        try:
            return roomy, oracle.evaluate(roomy, arguments)
        except OutOfRoomError as error:
            rooms[error.number] = 2 * error.needed


def dot(these, those):
    terms = np.concatenate([np.ravel(x * y) for x, y in zip(these, those, strict=True)])
    return terms.sum(), np.abs(terms).sum()


def check_seed(seed, device=None):
    """False if the tape itself faults or overflows. Every fifth is already a derivative."""
    tape, rng = tape_of(seed), np.random.default_rng(seed)
    primals = arguments_for(tape, seed)
    if seed % 5 == 4:
        primals += [np.asarray(rng.normal(size=each.shape)) for each in tape.outputs]
        tape = with_checkpoints_everywhere(tape) if seed % 3 else pulled(tape)
    try:
        tape, values = evaluated(tape, primals)
    except sb.BoundsError:
        return False
    if not all((np.abs(each) < 1e50).all() for each in values):
        return False
    tangents, cotangents = ([rng.normal(size=np.shape(x)) for x in each] for each in (primals, values))
    tangents, cotangents = list(map(np.asarray, tangents)), list(map(np.asarray, cotangents))
    forwards = oracle.evaluate(pushed(tape), [*primals, *tangents])
    plain, backwards = evaluated(pulled(tape), [*primals, *cotangents])
    segmented, again = evaluated(with_checkpoints_everywhere(tape), [*primals, *cotangents])
    (one, size), (other, _) = dot(forwards, cotangents), dot(tangents, backwards)
    assert abs(one - other) <= 1e-9 * (size + 1), f"seed {seed}: the modes give {one} and {other}"
    wanted = [each.tobytes() for each in backwards]
    assert [each.tobytes() for each in again] == wanted, f"seed {seed}: checkpoints change the bits"
    if device:
        found = run(segmented if seed // len(WRITERS) % 2 else plain, [*primals, *cotangents], device)[1]
        assert [each.tobytes() for each in found] == wanted, f"seed {seed}: {device} gives other bits"
    return True


if __name__ == "__main__":
    import traceback

    for each in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check_seed(each, *sys.argv[3:])
        except Exception:
            print(each, *traceback.format_exc().splitlines()[-4:], sep="\n", flush=True)
