"""The public names. Programs rely on them, so one may be added here but never removed."""

import pytest

import samebits as sb

NAMES = {
    "": """
        Array BoundsError CheckError CompileError Const ConvergenceWarning DeviceError Error FormatError
        LaunchError add_sat arange asarray atomic_add atomic_and atomic_cas atomic_exchange atomic_load
        atomic_max atomic_min atomic_or atomic_sub atomic_xor barrier bf16 bitcast calendar cdiv check
        checking clz cond ctz device devices dist f16 f32 f64 fingerprint fixpoint fma full func global_id
        graph grid_reduce grid_scan grid_sync group_id group_reduce group_scan group_size i16 i32 i64 i8
        interp interp2 jit kernel lane_id local local_id loop mulhi num_groups num_threads ode ops
        overlap_area popcount random record reverse_bits rotl rotr shared shift sub_sat subgroup_ballot
        subgroup_barrier subgroup_reduce subgroup_scan subgroup_shuffle sweep synchronize take u16 u32 u64
        u8 unroll verify vmap while_loop zeros zeros_like
    """,
    "ops": """
        all any argmax argmin argsort bincount bitset_count compress count_nonzero cumsum dot fsum histogram
        matmul max min nonzero pack_bits prod scan scatter_add searchsorted segment_reduce sort spmv sum
        top_k unique unpack_bits
    """,
    "random": """
        bits normal uniform
    """,
    "graph": """
        Graph bfs components dataflow from_edges from_scipy pagerank read shortest_paths
    """,
    "ode": """
        Model Solution solve
    """,
    "calendar": """
        day day_of_year hour is_leap_year julian_day minute month second year
    """,
    "dist": """
        distribute load rank save size zeros
    """,
}


@pytest.mark.parametrize("package", NAMES)
def test_the_public_names_are_these(package):
    module = getattr(sb, package) if package else sb
    public = module.__all__ if package else [name for name in dir(sb) if not name.startswith("_")]
    assert sorted(public) == NAMES[package].split()
    assert all(hasattr(module, name) for name in public)
