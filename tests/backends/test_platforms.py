"""Code for the platforms that this machine is not: it compiles, and needs only what their libraries have."""

import ast
import ctypes
import struct
from pathlib import Path

import numpy as np
import pytest
from backends.test_code import launch_of

import samebits as sb
from samebits import system
from samebits.backends.cpu import jobs, loader
from samebits.backends.cpu.pool import pool_object
from samebits.backends.cpu.replay import interpreter_object
from samebits.backends.cpu.targets import Cpu, runnable_targets
from samebits.backends.llvm.toolchain import Target, binding, translate
from samebits.ir.evaluate import evaluate
from samebits.ir.types import F32, F64

POSIX, WINDOWS = (
    {"clock_gettime", "sched_yield"},
    {"QueryPerformanceCounter", "QueryPerformanceFrequency", "SwitchToThread", "__chkstk"},
)
C_LIBRARY = {"memcpy", "memmove", "memset"}
PLATFORMS = {
    Target("aarch64-unknown-linux-gnu", "neoverse-n1"): POSIX,
    Target("arm64-apple-darwin21.0.0", "apple-m1"): POSIX | {"bzero"},
    Target("x86_64-apple-darwin21.0.0", "haswell"): POSIX | {"__bzero"},
    Target("x86_64-pc-windows-msvc-elf", "haswell"): WINDOWS,
    Target("aarch64-pc-windows-msvc-elf", "generic"): WINDOWS,
}


@sb.kernel
def demanding(x, cells):
    """It has a frame of several pages, a loop that looks for Ctrl-C, a fault and an exact sum."""
    table, other = sb.local(64, sb.f32), sb.local(64, sb.f32)
    while table[int(x[0])] < other[int(x[1])]:
        table[int(x[1])] = other[int(x[0])] = x[2]
    sb.atomic_add(cells, int(x[sb.global_id()]), table[0])


def needs_of_mach_o(code):
    position = 32
    while (command := struct.unpack_from("<6I", code, position))[0] != 2:  # LC_SYMTAB
        position += command[1]
    _, _, start, count, names, _ = command
    symbols = struct.iter_unpack("<IB11x", code[start : start + 16 * count])
    undefined = (names + name for name, kind in symbols if kind == 1)
    return {code[name : code.index(0, name)].decode().removeprefix("_") for name in undefined}


def needs_of_elf(code):
    return set(loader.undefined_symbols(binding().ObjectFileRef.from_data(code)))


@pytest.mark.parametrize("target", PLATFORMS, ids=lambda target: target.triple)
def test_objects_need_only_what_the_system_has(target, monkeypatch):
    monkeypatch.setattr(jobs, "cpu_for", lambda _: Cpu(target, 16, widens_f16=True))
    x = np.zeros(1000, np.float32)
    module = jobs.source(*launch_of(demanding, x, x.copy(), threads=1000), "llvm")
    objects = translate(module, target, "object"), pool_object(target), interpreter_object(target)
    needs = set().union(*map(needs_of_mach_o if target.is_macos else needs_of_elf, objects))
    assert {"must_stop", "PyErr_CheckSignals"} <= needs
    assert {name for name in needs if not name.startswith(("Py", "must_stop"))} <= PLATFORMS[
        target
    ] | C_LIBRARY
    assert ("__chkstk" in needs) == target.is_windows


@pytest.mark.skipif(not runnable_targets(), reason="it is for x86")
@pytest.mark.parametrize(
    ("name", "type_", "c_type"), [("fmaf", F32, ctypes.c_float), ("fma", F64, ctypes.c_double)]
)
def test_the_fma_that_stands_in_for_microsofts(name, type_, c_type):
    """Theirs is wrong for (1.25 + eps) * (1.25 - eps) - 52864 in f32, and for -tiny * tiny + 0."""
    fma = ctypes.CFUNCTYPE(*[c_type] * 4)(loader._address_in_process(name))
    info = np.finfo(type_.dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1.25 + info.eps, 1.25 - info.eps, 52864, info.max]
    edges = np.array([sign * size for size in sizes for sign in (1, -1)], type_.dtype)
    operands = [each.ravel() for each in np.meshgrid(edges, edges, edges)]
    actual = np.array(list(map(fma, *(each.tolist() for each in operands))), type_.dtype)
    assert actual.tobytes() == evaluate("fma", operands, type_).tobytes()


def test_every_system_defines_the_same_names():
    def public_names(file):
        body = ast.parse(Path(system.__file__).with_name(file).read_text(encoding="utf-8")).body
        names = [each.name for each in body if isinstance(each, ast.FunctionDef)]
        names += [ast.unparse(each.targets[0]) for each in body if isinstance(each, ast.Assign)]
        return {name for name in names if name[0].isalpha()}

    assert public_names("posix.py") == public_names("windows.py") > {"at_fork", "CACHES"}
