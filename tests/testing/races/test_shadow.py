"""The race detector against a search of all pairs of accesses, on random programs."""

import itertools
import sys
from typing import NamedTuple

import numpy as np
import pytest

import samebits as sb
from samebits.backends.protocol import Geometry
from samebits.backends.reference import interpreter
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program, Scope, Space
from samebits.ir.types import F32, I32, I64, U8
from samebits.runtime.launch import Launch
from samebits.source import Span
from samebits.testing.races import check_launch

CELLS = 2
SYNCS = {"subgroup": Scope.SUBGROUP, "group": Scope.GROUP, "grid": Scope.GRID}


class Touch(NamedTuple):
    line: int
    thread: int
    kind: str
    bytes: dict  # the value that a store gives each byte


class Scenario:
    """Line n does `kinds[n]`, in the threads whose `table[n, thread, 0]` is not negative."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.size, self.groups = int(random.choice([3, 64, 70])), int(random.integers(1, 4))
        self.threads = self.size * self.groups
        self.space = random.choice([Space.SHARED, Space.GLOBAL])
        menu = [["load", "store"], ["store"], ["load", "store", "max", "atomic load"]][seed % 3]
        if self.space is Space.GLOBAL and seed % 4 == 0:
            menu = [*menu, "byte store", "sum"]
        self.kinds = random.choice([*menu, *menu, "subgroup", "group", "group", "grid"], 9).tolist()
        self.table = np.full((len(self.kinds), self.threads, 2), -1)
        near = np.array([0, 1, 2, 33, 34, self.size, self.size + 1]) % self.threads
        cast = random.choice(near, random.integers(2, 5))
        for kind, row in zip(self.kinds, self.table, strict=True):
            if kind in SYNCS:
                units = [self.unit(thread, SYNCS[kind]) for thread in range(self.threads)]
                joins = {unit: random.random() < 0.8 for unit in units}
                row[:, 0] = [joins[unit] - 1 for unit in units]
                continue
            for thread in random.choice(cast, random.integers(1, 3)):
                row[thread] = (
                    random.integers(CELLS * (4 if kind == "byte store" else 1)),
                    random.random() < 0.8,
                )

    def unit(self, thread, scope):
        group, local = divmod(thread, self.size)
        return {Scope.SUBGROUP: (group, local // 32), Scope.GROUP: group, Scope.GRID: 0}[scope]

    def launch(self):
        table = Buffer("table", I64, (None,) * 3)
        words, octets, floats = (Buffer(str(type_), type_, (None,)) for type_ in (I32, U8, F32))
        target = words if self.space is Space.GLOBAL else Buffer("tile", I32, (CELLS,), Space.SHARED)
        build = Builder()
        thread = build.query("global_id")
        for line, kind in enumerate(self.kinds):
            build.span = Span("scenario", line)
            index, value = (build.load(table, [line, thread, column]) for column in range(2))
            with build.when(build.op("le", 0, index)):
                if kind in SYNCS:
                    build.add(nodes.Barrier(SYNCS[kind]))
                elif kind == "load":
                    build.load(target, [index])
                elif kind == "atomic load":
                    build.atomic("load", target, [index])
                elif kind == "max":
                    build.atomic("max", target, [index], 0)
                elif kind == "sum":
                    build.atomic("add", floats, [index], 1.0)
                else:
                    buffer = target if kind == "store" else octets
                    build.store(buffer, [index], build.cast(value, buffer.type))
        program = Program("scenario", (table, words, octets, floats), build.finish(), 1, (self.size,))
        memory = np.zeros(CELLS, np.int32)
        arguments = self.table, memory, memory.view(np.uint8), memory.view(np.float32)
        geometry = Geometry((self.threads,), (self.size,))
        return Launch(program, arguments, geometry, sb.device("reference"), (sys._getframe().f_code, 0))

    def touches(self):
        for line, kind in enumerate(self.kinds):
            for thread, (index, value) in enumerate(self.table[line].tolist()):
                if kind not in SYNCS and index >= 0:
                    owner = thread // self.size if self.space is Space.SHARED else 0
                    content = [value] if kind == "byte store" else [value, 0, 0, 0]
                    places = {(owner, index * len(content) + at): byte for at, byte in enumerate(content)}
                    yield Touch(line, thread, kind.removeprefix("byte "), places)

    def syncs_between(self, first_line, b):
        return [
            SYNCS[kind]
            for line, kind in enumerate(self.kinds)
            if kind in SYNCS and first_line < line < b.line and self.table[line, b.thread, 0] >= 0
        ]

    def is_before(self, a, b):
        scopes = self.syncs_between(a.line, b)
        is_related = a.thread == b.thread or any(
            self.unit(a.thread, s) == self.unit(b.thread, s) for s in scopes
        )
        return a.line < b.line and is_related

    def conflict(self, a, b):
        """Whether they would race if every store changed what a load finds."""
        common, kinds = a.bytes.keys() & b.bytes.keys(), {a.kind, b.kind}
        if "sum" in kinds:
            return bool(common) and Scope.GRID not in self.syncs_between(a.line, b) and len(kinds) == 2
        if not common or self.is_before(a, b) or a.thread == b.thread:
            return False
        if kinds == {"store"}:
            return any(a.bytes[place] != b.bytes[place] for place in common)
        return "store" in kinds or kinds == {"load", "max"}

    def is_race(self, a, b):
        if not self.conflict(a, b):
            return False
        load, store = (a, b) if b.kind == "store" else (b, a)
        if store.kind != "store" or load.kind not in ("load", "atomic load"):
            return True
        found = self.memory_before(load)
        return any(
            found.get(place, 0) != store.bytes[place] for place in load.bytes.keys() & store.bytes.keys()
        )

    def memory_before(self, load):
        """What it finds if only the accesses that are ordered before it have been made."""
        memory = {}
        for touch in self.touches():
            is_past = Scope.GRID in self.syncs_between(touch.line, load)
            if self.is_before(touch, load) and not (is_past and self.space is Space.SHARED):
                if touch.kind == "store":
                    memory |= touch.bytes
                elif touch.kind == "sum" and is_past:
                    total = np.uint8([memory.get(place, 0) for place in touch.bytes]).view(np.float32) + 1
                    memory |= dict(zip(touch.bytes, total.view(np.uint8).tolist(), strict=True))
        return memory


@pytest.mark.parametrize("batch_lanes", [1, interpreter.BATCH_LANES])
def test_a_race_is_reported_exactly_when_there_is_one(monkeypatch, batch_lanes):
    monkeypatch.setattr(interpreter, "BATCH_LANES", batch_lanes)
    racy = 0
    for seed in range(batch_lanes, batch_lanes + 150):
        scenario = Scenario(seed)
        pairs = [pair for pair in itertools.combinations(scenario.touches(), 2) if scenario.conflict(*pair)]
        races = [pair for pair in pairs if scenario.is_race(*pair)]
        findings = check_launch(scenario.launch()).findings
        assert bool(findings) == bool(races), seed
        for finding in findings:
            witness = zip((span.line for _, span in finding._places), finding.threads, strict=True)
            assert frozenset(witness) in {
                frozenset((each.line, each.thread) for each in pair) for pair in pairs
            }, seed
        racy += bool(races)
    assert 30 < racy < 120
