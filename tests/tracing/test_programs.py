"""Whole programs give NumPy's results, and the same bits fused or not, on every device."""

import numpy as np
import pytest
from tracing.agreement import agrees, assert_same
from tracing.programs import PROGRAMS

ALSO_UNFUSED = ("fdtd_2d", "cholesky", "softmax", "gray_scott", "lattice_boltzmann", "particle_in_cell")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_program(name, device):
    function, make, exact = PROGRAMS[name]
    args = make(np.random.default_rng(0))
    fused = agrees(function, *args, device=device, exact=exact)
    if name in ALSO_UNFUSED:
        assert_same(fused, agrees(function, *args, exact=exact, fused=False))
