"""Compare the primitives on distributed arrays with those on plain ones, for random shapes and options.

`mpiexec -n 3 python sweep.py DEVICE SEED COUNT`
"""

import random
import sys

import numpy as np

import samebits as sb

REDUCTIONS = ("sum", "prod", "min", "max", "any", "all", "count_nonzero", "argmin", "argmax", "fsum")
DTYPES = (np.float32, np.float64, np.float16, sb.bf16, np.int16, np.uint64, np.bool_)


def values(choose, shape, dtype):
    numbers = np.random.default_rng(choose.getrandbits(32))
    if np.dtype(dtype).kind in "biu":
        return numbers.integers(-3, 4, shape).astype(dtype)
    x = np.ldexp(numbers.uniform(-1, 1, shape), numbers.integers(-3, 6, shape))
    if choose.random() < 0.3:
        x = np.where(numbers.random(shape) < 0.1, choose.choice([-np.nan, np.inf, -0.0, 1.0]), x.round())
    return x.astype(dtype)


def random_call(choose):
    shape = (choose.choice([0, 1, 2, 7, 16, 45]), *choose.choices([1, 3, 8], k=choose.randrange(3)))
    operands = [values(choose, shape, choose.choice(DTYPES))]
    name = choose.choice([*REDUCTIONS, "sum", "cumsum", "scan", "scan", "dot", "dot"])
    options = {"axis": choose.choice([None, 0, 0, -1])}
    if name != "fsum":
        options["order"] = choose.choice(["tree", "tree", "serial"])
    if name == "scan":
        flags = {key: choose.random() < 0.5 for key in ("exclusive", "reverse")}
        options |= flags | {"op": choose.choice(["sum", "sum", "prod", "max"])}
    elif name != "cumsum":
        options["keepdims"] = choose.random() < 0.3
        if choose.random() < 0.3:
            options["axis"] = tuple(choose.sample(range(len(shape)), choose.randint(0, len(shape))))
    if name == "dot":
        paired = choose.choice([shape[-1:], (shape[-1], 3)])
        other = paired if options["axis"] is None else choose.choice([shape, shape[-1:]])
        operands.append(values(choose, other, operands[0].dtype))
    return name, operands, options


def outcome(name, operands, options):
    try:
        return sb.fingerprint(getattr(sb.ops, name)(*operands, **options))
    except sb.LaunchError as error:
        return error.why


def sweep(seed, count):
    for number in range(seed, seed + count):
        choose = random.Random(number)
        name, operands, options = random_call(choose)
        spread = [sb.dist.distribute(operands[0])]
        spread += [sb.dist.distribute(x) if choose.random() < 0.6 else x for x in operands[1:]]
        found = outcome(name, spread, options)
        if number % sb.dist.size() == sb.dist.rank():
            call = number, name, [(x.dtype, x.shape) for x in operands], options
            assert found == outcome(name, operands, options), (call, found)


if __name__ == "__main__":
    with sb.device(sys.argv[1]):
        sweep(*map(int, sys.argv[2:]))
