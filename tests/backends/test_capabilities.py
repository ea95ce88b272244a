"""Code outside a back end asks what a device can do, and never what it is called."""

import ast
from pathlib import Path

import numpy as np
import pytest

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS, Capabilities
from samebits.backends.reference import ReferenceDevice
from samebits.device_kinds import KINDS
from samebits.ir.validate import PORTABLE_LIMITS

PACKAGE = Path(sb.__file__).parent
MAY_TEST_NAMES = {PACKAGE / "device_kinds.py", PACKAGE / "runtime" / "devices.py"}
MAY_TEST_NAMES.add(PACKAGE / "torch" / "layouts.py")  # which reads PyTorch's names for devices


def is_a_name(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(is_a_name, node.elts))
    text = node.value if isinstance(node, ast.Constant) else None
    return isinstance(text, str) and text.partition(":")[0] in (*KINDS, "gpu")


def is_a_test_of_a_name(node):
    match node:
        case ast.Compare(left=left, comparators=others):
            return any(map(is_a_name, [left, *others]))
        case ast.Dict(keys=keys) | ast.Call(func=ast.Attribute(attr="startswith" | "get"), args=keys):
            return any(map(is_a_name, keys))
        case ast.Subscript(slice=key) | ast.MatchValue(value=key):
            return is_a_name(key)
        case ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(value="workers"), *_]):
            return True
    return False


def lines_that_test_a_name(source):
    if not any(quote + word in source for quote in "\"'" for word in (*KINDS, "gpu", "workers")):
        return []  # which saves parsing most files
    return [node.lineno for node in ast.walk(ast.parse(source)) if is_a_test_of_a_name(node)]


def test_names_are_tested_only_where_devices_are_opened():
    files = {*PACKAGE.rglob("*.py"), PACKAGE.parent / "pytest_samebits.py"} - MAY_TEST_NAMES
    found = [f"{file}:{line}" for file in files for line in lines_that_test_a_name(file.read_text("utf-8"))]
    assert not found, "ask device.capabilities instead"


@pytest.mark.parametrize(
    "source",
    [
        'device.name == "cpu"',
        'name in ("reference", "cuda:0")',
        'place.startswith("cuda")',
        '{"gpu": 128}',
        'SIZES["cpu"]',
        'getattr(device, "workers", 1)',
        'match name:\n case "cuda": pass',
    ],
)
def test_each_way_to_test_a_name_is_seen(source):
    assert lines_that_test_a_name(source)


@pytest.mark.parametrize(("units", "threads"), [(1, 1 << 10), (40, 1 << 15), (108, 1 << 17), (132, 1 << 17)])
def test_the_threads_that_fill_a_gpu_follow_its_size(units, threads):
    assert Capabilities(SIMT_GROUPS, units).saturating_threads == threads


class Cramped(ReferenceDevice):
    capabilities = ReferenceDevice.capabilities._replace(limits=PORTABLE_LIMITS._replace(shared_bytes=256))


@sb.kernel
def reverse(x):
    tile = sb.shared(64, x.dtype)
    tile[sb.local_id()] = x[sb.global_id()]
    sb.barrier()
    x[sb.global_id()] = tile[63 - sb.local_id()]


def test_a_launch_is_held_to_its_devices_limits():
    x = np.arange(64, dtype=np.float32)
    reverse.launch(x, groups=1, group_size=64, device=Cramped())
    assert x.tolist() == list(range(63, -1, -1))
    with pytest.raises(sb.CompileError, match=r"512 bytes of shared memory .* on this device is 256"):
        reverse.launch(np.zeros(64), groups=1, group_size=64, device=Cramped())
