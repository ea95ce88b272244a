"""The SPIR-V emitter and the passes before it. The fuzzer in `tests/fuzz` covers the language as a whole."""

import random
import re
import runpy
import shutil
import subprocess
from collections import Counter
from functools import partial

import numpy as np
import pytest
from fuzz.harness import complaint_about

import samebits as sb
from samebits.backends.spirv.emitter import emit_shader
from samebits.backends.spirv.listing import disassemble
from samebits.backends.vulkan import compiler
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.evaluate import fold
from samebits.ir.nodes import Const, Value
from samebits.ir.types import I8, I32, I64, U32
from samebits.passes.analysis.congruences import Congruences

needs_tools = pytest.mark.skipif(not shutil.which("spirv-val"), reason="spirv-tools is not installed")


@sb.kernel(bounds="unchecked")
def reverse_quads(x, y, shift: sb.Const):
    first = 4 * sb.global_id() + shift
    a, b, c, d = x[first], x[first + 1], x[first + 2], x[first + 3]
    y[first], y[first + 1], y[first + 2], y[first + 3] = d, c, b, a


@sb.kernel(bounds="unchecked")
def shift_quads(x, y):
    first = 4 * sb.global_id()
    for k in sb.unroll(range(3)):
        y[first + k + 1] = x[first + k]
    y[first] = x[first + 3]


@sb.func
def first_pair(row, wanted):
    for i in range(len(row)):
        for j in range(i):
            if row[j] < 0:
                break
            for sign in range(-1, row[j] % 3):
                if row[i] + sign * row[j] == wanted:
                    return 100 * i + j
    return -1


@sb.kernel
def find_pairs(rows, found):
    i = sb.global_id()
    found[i] = first_pair(rows[i], 17)


def aligned(count, dtype):
    room = np.zeros(count + 16, dtype)
    return room[-room.ctypes.data % 16 // room.itemsize :][:count]


def accesses(code):
    """How many loads and stores of global memory have each alignment."""
    return Counter((op, int(size)) for op, size in re.findall(r"Op(Load|Store) .* Aligned (\d+)", code))


@pytest.mark.parametrize(
    ("dtype", "start", "shift", "sizes"),
    [
        (np.float32, 0, 0, {16: 1}),
        (np.float64, 0, 0, {16: 2}),
        (np.uint8, 0, 4, {4: 1}),
        (np.float32, 0, 1, {4: 2, 8: 1}),
        (np.float32, 2, 0, {8: 2}),
        (np.float32, 1, 0, {4: 4}),
    ],
)
def test_neighbours_are_moved_as_widely_as_their_alignment_allows(dtype, start, shift, sizes):
    x, y = aligned(64, dtype)[start:], aligned(64, dtype)[start:]
    code = reverse_quads.source(x, y, shift, threads=8, form="spirv")
    assert accesses(code) == {(op, size): count for size, count in sizes.items() for op in ("Load", "Store")}


def test_merged_accesses_keep_their_order_in_overlapping_arguments(vulkan):
    numbers = np.arange(64, dtype=np.int32)
    x = sb.asarray(numbers, device=vulkan)
    reverse_quads.launch(x, x, 0, threads=16)
    assert np.array_equal(x.numpy(), numbers.reshape(16, 4)[:, ::-1].ravel())
    shift_quads.launch(x, x, threads=16)
    assert np.array_equal(x.numpy(), np.repeat(numbers[3::4], 4))


def test_a_return_leaves_nested_loops(vulkan):
    rows, found = np.random.default_rng(0).integers(-4, 30, (70, 6)), np.zeros((2, 70), np.int64)
    for device, out in zip(("reference", vulkan), found, strict=True):
        find_pairs.launch(rows, out, threads=70, device=device)
    assert np.array_equal(*found)
    assert len(set(found[0])) > 5


@needs_tools
def test_the_listing_assembles_to_the_module(monkeypatch):
    shaders = []
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "0")
    monkeypatch.setattr(compiler, "emit_shader", lambda *a: shaders.append(emit_shader(*a)) or shaders[-1])
    code = find_pairs.source(np.zeros((3, 9), np.int16), np.zeros(3, np.float64), threads=3, form="spirv")
    assert code == disassemble(shaders[0].spirv)
    command = ["spirv-as", "--target-env", "vulkan1.2", "--preserve-numeric-ids", "-o", "-", "-"]
    assembled = subprocess.run(command, input=code.encode(), capture_output=True, check=True).stdout
    assert assembled[20:] == shaders[0].spirv[20:]  # the header names the tool
    assert complaint_about(code, "spirv") is None
    assert "spirv-val refuses" in complaint_about(code.replace("OpCapability Int64\n", ""), "spirv")


def random_integers(rng, inputs):
    b, values = Builder(), list(inputs)
    for _ in range(40):
        value, op = (
            rng.choice(values[-6:]),
            rng.choice(("add", "add", "sub", "mul", "shl", "shr", "and", "min", "")),
        )
        others = [other for other in values if other.type is value.type]
        operand = (
            rng.choice(others) if rng.random() < 0.2 else rng.choice((1, 2, 3, 4, 8, -4, 127, 2**31 - 4))
        )
        type_ = rng.choice((I8, I32, U32, I64))
        for given in (value, b.op("add", value, rng.randrange(4))):
            values.append(b.op(op, given, operand) if op else b.cast(given, type_))
    return b.finish()


def test_congruences_hold_for_every_input():
    rng, related = random.Random(0), 0
    for _ in range(30):
        inputs = [Value(I32), Value(I64)]
        body = random_integers(rng, inputs)
        analysis = Congruences(body)
        for number in (0, -1, 2**29 - 1, rng.getrandbits(64)):
            known, by_terms = {value: Const.of(value.type, number) for value in inputs}, {}
            for each in nodes.find(body, nodes.Apply):
                type_, (terms, constant) = each.result.type, analysis.sum_of(each.result)
                result = known[each.result] = fold(each.op, [known.get(arg, arg) for arg in each.args], type_)
                rest = (result.bits - constant) % (1 << type_.bits)
                related += (type_, terms) in by_terms
                assert by_terms.setdefault((type_, terms), rest) == rest
                assert rest % (1 << analysis.zeros_of_terms(analysis.sum_of(each.result))) == 0
                assert result.bits % (1 << analysis.zeros(each.result)) == 0
    assert related > 1000


@sb.kernel(bounds="zero")
def read_far_away(x, k, out):
    t, tile, own = sb.local_id(), sb.shared(8, sb.f32), sb.local(300, sb.f32)
    tile[t] = own[t] = x[0]
    sb.barrier()
    out[t] = x[k] + tile[k] + own[k]


def test_a_load_that_no_thread_makes_is_not_made(vulkan):
    out = np.ones(5, np.float32)
    read_far_away.launch(np.ones(3, np.float32), 2**44 + 2**28, out, threads=5, group_size=5, device=vulkan)
    assert not out.any()


def nested_kernel(folder, levels, after_each):
    """Where `x` is k, it gives `x` from k places on. `after_each` is a statement that ends each `else`."""
    lines = ["i = sb.global_id()", "found = -1"]
    for k in range(levels):
        lines += [" " * k + line for line in (f"if x[i] == {k}: found = x[(i + {k}) % len(x)]", "else:")]
    lines += [" " * k + after_each for k in range(levels, 0, -1)] + ["y[i] = found"]
    path = folder / "nested.py"
    path.write_text('@sb.kernel(bounds="unchecked")\ndef nested(x, y):\n' + "".join(f" {n}\n" for n in lines))
    return runpy.run_path(str(path), {"sb": sb})["nested"]


@pytest.mark.slow
def test_a_long_chain_of_branches(vulkan, tmp_path):
    x, y = np.arange(100)[::-1].copy(), np.zeros(100, np.int64)
    nested_kernel(tmp_path, 90, "pass").launch(x, y, threads=100, device=vulkan)
    assert np.array_equal(y, np.where(x < 90, x[(np.arange(100) + x) % 100], -1))


def test_nesting_that_the_driver_does_not_take_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "GpuFeatures", partial(compiler.GpuFeatures, deepest_nesting=32))
    x = np.arange(4)
    assert nested_kernel(tmp_path, 40, "pass").source(x, x.copy(), threads=4, form="spirv")
    with pytest.raises(sb.LaunchError, match=r"nest 4\d deep here, and this driver takes 32"):
        nested_kernel(tmp_path, 40, "y[i] += 1").source(x, x.copy(), threads=4, form="spirv")
