"""The PTX of fused plans and of a graph's own kernels."""

import re

import numpy as np
from backends.test_code import INEXACT, assemble, launch_of
from plans.plan_kernels import add_groups, mix, rotate, tally

from samebits.backends.cuda.compiler import compile_launch, control_ptx
from samebits.backends.cuda.fused_table import Ready, teams_for
from samebits.backends.cuda.fusion import fuse, runs_of_one_block_size
from samebits.backends.script import Step, Straight

x = np.zeros(100, np.int64)


def ready(kernel, *args, **options):
    return Ready(compile_launch(*launch_of(kernel, *args, threads=100, **options), 80), b"")


def test_a_fused_plan_is_one_kernel_with_a_function_for_each_distinct_launch(tmp_path):
    plain, grouped = ready(mix, x, x, 1), ready(add_groups, x, x, group_size=64)
    phases = [[plain, grouped], [ready(rotate, x)], [ready(tally, x, np.zeros(3))], *[[plain]] * 50]
    [(size, run)] = runs_of_one_block_size(phases)
    ptx = fuse(run, size, 80).ptx
    assert (size, ptx.count(".entry"), len(set(re.findall(r"part\d+(?=\()", ptx)))) == (64, 1, 4)
    assert not INEXACT.search(ptx)
    assemble(ptx, tmp_path)


def test_groups_of_another_size_start_another_kernel():
    plain, small, large = ready(mix, x, x, 1), *(ready(add_groups, x, x, group_size=n) for n in (32, 64))
    runs = runs_of_one_block_size([[plain], [small, large], [plain]])
    assert list(runs) == [(32, [[plain], [small]]), (64, [[large], [plain]])]


def test_strands_get_teams_of_their_own_while_the_blocks_suffice():
    steps = [Step(*[None] * 7, after) for after in [(), (), (0,), (), (1, 3), ()]]
    assert Straight(steps).strands() == [0, 3, 0, 3, 3, 5]
    assert len(set(Straight(steps).strands(tied=[2, 5]))) == 2
    a, b = (ready(add_groups, x, x, group_size=32)._replace(strand=strand) for strand in (0, 1))
    phases = [[a, b, b], [a]]
    assert teams_for(phases, 32, 12) == [(range(4), [[a], [a]]), (range(4, 12), [[b, b]])]
    assert teams_for(phases, 32, 11) == [(range(11), phases)]


def test_conditions_are_set_by_the_drivers_function():
    assert ".extern .func cudaGraphSetConditional" in control_ptx(80)
