"""Whatever is written, the frontend gives valid IR or a `CompileError`."""

import random
import warnings

import numpy as np
import pytest
from frontend.snippets import define, kernel_of

import samebits as sb
from samebits import frontend
from samebits.frontend import ArrayArg, ScalarArg
from samebits.frontend.builtins import intrinsics, standard
from samebits.ir.types import BOOL, F16, F32, I8, I32, I64, U64

PARAMETERS = {
    "x": ArrayArg(F32, 1),
    "m": ArrayArg(I32, 2),
    "z": ArrayArg(BOOL, 0),
    "n": ScalarArg(I64),
    "u": ScalarArg(U64),
    "s": ScalarArg(I8),
    "h": ScalarArg(F16),
    "b": ScalarArg(BOOL),
}
FUNCTIONS = [*intrinsics.LOWERINGS, *standard.LOWERINGS, int, bool, sb.u8, sb.f16, sb.f64, np.floating, print]
ATOMS = [
    *PARAMETERS,
    *"nusbhvw",
    *"0 1 2 -1 0.5 2**63 2**70 1e999 True None 'min' () x[0] sb.f32 ... D".split(),
]
OPERATORS = [*"+ - * / // % ** << >> & | ^ < == != and or is in".split()]
FORMS = "(-@) (~@) (not@) (@,@) (*@,) @[@] @[@:@] (@if@else@) (@).dtype (@).shape H(@) range(@,@,@)".split()
STATEMENTS = ["v = @", "v, w = @", "w += @", "x[@] = @", "m[@] += @", "for v in @: w = @", "while @: v = @"]
STATEMENTS += ["if @: v = @", "assert @", "w: @ = @", "@"]


def fill(rng, form, depth):
    first, *rest = form.split("@")
    return first + "".join(f"({expression(rng, depth)}){text}" for text in rest)


def expression(rng, depth):
    if not depth or rng.random() < 0.4:
        return rng.choice(ATOMS)
    call = f"F[{rng.randrange(len(FUNCTIONS))}]({', '.join('@' * rng.choice([0, 1, 1, 2, 2, 3]))})"
    return fill(rng, rng.choice([call, f"@ {rng.choice(OPERATORS)} @", rng.choice(FORMS)]), depth - 1)


@pytest.mark.parametrize("seed", range(2))
def test_random_statements(seed):
    rng, compiled = random.Random(seed), 0
    helper = define("@sb.func\ndef f(v):\n    if v is None:\n        return\n    return v")["f"]
    for _ in range(400):
        body = f"v = w = 0\n{fill(rng, rng.choice(STATEMENTS), rng.choice([1, 1, 2]))}"
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            kernel = kernel_of(", ".join(PARAMETERS), body, F=FUNCTIONS, H=helper, D={0: 1})
        try:
            frontend.compile_kernel(kernel._definition, tuple(PARAMETERS.values()), 1, (32,), "raise")
            compiled += 1
        except sb.CompileError as error:
            assert error.where and error.fix, body
    assert 40 < compiled < 360
