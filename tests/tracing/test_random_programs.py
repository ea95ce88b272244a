"""Random programs equal NumPy bit for bit."""

import pytest
from tracing.agreement import agrees
from tracing.random_programs import generate

from samebits.device_kinds import GPU_KINDS

SEEDS = {"reference": 60, "cpu": 5} | dict.fromkeys(GPU_KINDS, 12)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.slow
def test_random_programs(fused, device):
    for seed in range(SEEDS[device] if fused else SEEDS[device] // 2):
        function, args, source = generate(seed)
        try:
            agrees(function, *args, device=device, fused=fused)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise
