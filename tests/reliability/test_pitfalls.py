"""Faults that kernel writers have met in other tools, and the tests that keep each out of this one."""

import ast
from pathlib import Path

import numpy as np
import pytest

import samebits as sb

# Each names a test, or a kernel of the checker's corpus, which is tested with its repaired twin.
PITFALLS = {
    "all threads add to one cell": ["testing/races/corpus.py::lost_update"],
    "a tree sum trusts lockstep": ["testing/races/corpus.py::tree_sum_trusting_lockstep"],
    "tiles at ragged sizes": [
        "testing/races/corpus.py::ragged_tile",
        "runtime/test_launch.py::test_what_no_device_could_run_is_refused",
        "backends/test_kernels.py::test_a_tiled_product_at_ragged_sizes",
    ],
    "continue skips a barrier": ["reliability/test_pitfalls.py::test_a_continue_that_skips_a_barrier"],
    "a flag is cleared across groups": [
        "testing/races/corpus.py::flag_cleared_across_groups",
        "testing/races/corpus.py::atomic_flag_cleared_across_groups",
        "testing/races/test_check.py::test_a_flag_is_safe_within_one_group",
    ],
    "a flag is cleared on the back edge": ["testing/races/corpus.py::flag_cleared_on_the_back_edge"],
    "a step writes part of the state": ["reliability/test_pitfalls.py::test_a_step_must_give_every_element"],
    "a return ends no work": ["reliability/test_pitfalls.py::test_a_return_ends_an_endless_loop"],
    "slots come from a counter": ["testing/races/corpus.py::slots_from_a_counter"],
    "exact sums have a capacity": ["passes/test_float_atomics.py::test_limbs_that_wrap"],
    "contraction, or another pow": [
        "backends/test_code.py::test_ptx_is_exact_and_assembles",
        "numerics/test_functions.py::test_bits_are_frozen_and_the_same_on_every_device",
    ],
    "each CPU thread is its own group": [
        "backends/test_pool.py::test_each_group_runs_once_at_any_worker_count"
    ],
    "the simulator lacks features": [
        "backends/test_interpreter.py::test_collectives_follow_the_tree_with_threads_absent",
        "testing/races/test_check.py::test_a_clean_report_says_what_it_covers",
    ],
    "division follows C": [
        "frontend/test_scalars.py::test_integer_operators_follow_numpy",
        "frontend/test_scalars.py::test_folding_agrees_with_run_time",
    ],
    "offsets wrap, or an index turns float": [
        "backends/test_kernels.py::test_ids_and_offsets_past_32_bits",
        "frontend/test_scalars.py::test_result_type",
    ],
    "the edge reads its neighbour": ["testing/races/corpus.py::left_neighbour_at_the_edge"],
    "an edited helper stays cached": [
        "reliability/test_disk_cache.py::test_a_helper_edited_in_another_module_takes_effect"
    ],
    "a forked child hangs": [
        "reliability/test_processes.py::test_a_fork_while_other_threads_compile_and_launch",
        "runtime/test_cuda.py::test_fork_and_exit",
    ],
    "a later copy is blamed": ["runtime/test_cuda.py::test_the_first_fault_is_raised_once_at_the_next_wait"],
    "a barrier between launches is forgotten": [
        "plans/test_replay.py::test_random_plans_give_the_bytes_of_their_calls",
        "plans/test_replay.py::test_the_reference_shows_a_missing_edge",
    ],
    "accumulating changes a product": ["ops/test_matmul.py::test_accumulate_is_multiply_then_add"],
    "a gate skips its failures": [
        "testing/verify/test_verify.py::test_it_fails_on_a_device_that_raises_at_one_size",
        "testing/verify/test_verify.py::test_any_part_of_a_result_counts",
        "ir/test_devices.py::test_one_wrong_nan_is_reported",
    ],
    "a misspelt setting is ignored": [
        "runtime/test_devices.py::test_a_bad_variable_is_named_even_after_a_good_launch"
    ],
    "false alarms": [
        "testing/races/test_check.py::test_a_finding_has_a_witness",
        "testing/races/test_shadow.py::test_a_race_is_reported_exactly_when_there_is_one",
    ],
}


def test_each_pitfall_still_has_its_tests():
    for places in PITFALLS.values():
        for file, name in (place.split("::") for place in places):
            tree = ast.parse((Path(__file__).parents[1] / file).read_text(encoding="utf-8"))
            assert name in [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]


def test_a_continue_that_skips_a_barrier():
    @sb.kernel
    def skip(x):
        for turn in range(4):
            if x[sb.global_id()] < turn:
                continue
            sb.barrier()

    with pytest.raises(sb.CompileError) as caught:
        skip.launch(np.zeros(8), threads=8)
    assert "if x[sb.global_id()] < turn" in str(caught.value) and "sb.barrier()" in str(caught.value)


def test_a_step_must_give_every_element():
    @sb.func
    def step(i, current):
        if i > 0:
            return current[i - 1]

    with pytest.raises(sb.CompileError, match="end every path with a `return`"):
        sb.fixpoint(step, np.zeros(8))


def test_a_return_ends_an_endless_loop(device):
    @sb.kernel
    def settle(passes):
        for _ in range(10**18):
            passes[sb.global_id()] += 1
            if sb.grid_reduce(passes[sb.global_id()], "min") == 2:
                return

    settle.launch(passes := np.zeros(300, np.int32), threads=300, device=device)
    assert set(passes) == {2}
