"""The public names and signatures. Programs rely on them, so one may be added but never removed or changed.

After an addition, `python tests/test_public_names.py` writes public_api.txt anew.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import pytest
import typer

import pytest_samebits
import samebits as sb
from samebits import cli, settings

PINNED = Path(__file__).with_name("public_api.txt")

NAMES = {
    "": """
        Array BoundsError CheckError CompileError Const ConvergenceWarning DeviceError Error FormatError
        LaunchError add_sat arange asarray atomic_add atomic_and atomic_cas atomic_exchange atomic_load
        atomic_max atomic_min atomic_or atomic_sub atomic_xor barrier bf16 bitcast c128 c64 calendar
        cdiv check
        checking clz cond ctz custom_vjp
        device devices dist f16 f32 f64 fingerprint fixpoint fma full func global_id
        grad graph grid_reduce grid_scan grid_sync group_id group_reduce group_scan group_size i16 i32 i64 i8
        interp interp2 jacobian jit jvp kernel lane_id local local_id loop mulhi neighbors
        num_groups num_threads ode ops
        overlap_area popcount random record reverse_bits rotl rotr shared shift stop_gradient
        sub_sat subgroup_ballot
        subgroup_barrier subgroup_id subgroup_reduce subgroup_scan subgroup_shuffle sweep synchronize take
        torch u16 u32 u64 u8 unroll value_and_grad verify vjp vmap while_loop zeros zeros_like
    """,
    "ops": """
        all any argmax argmin argsort bincount bitset_count compress count_nonzero cumsum dot fsum histogram
        matmul max min neighbor_grid nonzero pack_bits prod
        scan scatter_add searchsorted segment_reduce sort spmv sum
        top_k unique unpack_bits
    """,
    "random": """
        bits normal uniform
    """,
    "graph": """
        Graph bfs components dataflow from_edges from_scipy pagerank read shortest_paths
    """,
    "ode": """
        Model Solution read solve
    """,
    "calendar": """
        day day_of_year hour is_leap_year julian_day minute month second year
    """,
    "torch": """
        function reproducible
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


# The classes of what calls return, which have no public names of their own.
RESULTS = {
    "kernel": "runtime.kernel.Kernel",
    "helper": "frontend.Func",
    "jitted": "tracing.function.Jit",
    "with_rule": "tracing.derivatives.custom.CustomVjp",
    "plan": "plans.plan.Plan",
    "call_time": "plans.profile.CallTime",
    "check_report": "testing.races.report.CheckReport",
    "finding": "testing.races.report.Finding",
    "verify_report": "testing.verify.report.VerifyReport",
    "divergence": "testing.verify.report.Divergence",
    "configuration": "testing.verify.report.Configuration",
    "skipped": "testing.verify.report.Skipped",
    "fixpoint_result": "fixpoints.api.Fixpoint",
    "distributed": "dist.array.DistributedArray",
}


def result_classes():
    for name, path in RESULTS.items():
        module, _, kind = f"samebits.{path}".rpartition(".")
        yield name, getattr(import_module(module), kind)


def described(name, value):
    if not callable(value) or (inspect.isclass(value) and not value.__module__.startswith("samebits")):
        return name
    signature = inspect.signature(value)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return name + re.sub(r"<class '([\w.]+)'>", r"\1", str(inspect.Signature(parameters)))


def members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("samebits")]
    names = {each for base in own for each in (*vars(base), *vars(base).get("__annotations__", ()))}
    for base in own:
        if "__init__" in vars(base) and not dataclasses.is_dataclass(base):
            tree = ast.parse(textwrap.dedent(inspect.getsource(base.__init__)))
            stores = (node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store))
            names.update(
                node.attr
                for node in stores
                if ast.unparse(node).startswith("self.") and hasattr(node, "attr")
            )
    for member in sorted(each for each in names if not each.startswith("_")):
        yield described(f"{name}.{member}", getattr(kind, member, None))


def commands(name, command):
    words = [
        "/".join([*each.opts, *each.secondary_opts]) if each.opts[0][0] == "-" else each.name.upper()
        for each in command.params
    ]
    yield " ".join([name, *words])
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands(f"{name} {word}", inner)


def public_api():
    for package, names in NAMES.items():
        for name in names.split():
            path = ".".join(filter(None, ("sb", package, name)))
            value = getattr(getattr(sb, package) if package else sb, name)
            is_ours = inspect.isclass(value) and value.__module__.startswith("samebits")
            yield described(path, value) if not is_ours or path == "sb.ode.Model" else path
            if is_ours and sb.Error not in value.__bases__:
                yield from members(path, value)
    for name, kind in result_classes():
        yield from members(name, kind)
    yield described("neighbor_grid.order", import_module("samebits.ops.neighbors.grid").NeighborGrid.order)
    for name in ("describe", "name", "synchronize", "target", "workers"):
        yield described(f"device.{name}", getattr(sb.device("cpu"), name))
    yield from commands("samebits", typer.main.get_command(cli.app))
    flags = re.findall(r'"(--samebits-\w+)"', inspect.getsource(pytest_samebits))
    yield from (f"pytest {flag}" for flag in sorted(set(flags)))
    yield from (f"${setting.variable}" for setting in settings.ALL)


def test_signatures_members_and_flags_are_those_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()))
