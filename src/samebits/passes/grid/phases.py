"""Kernel fission at grid syncs: split a kernel into stages, and write the driver that runs them.

Needs: bounds lowered, and the body simplified.

    v = x[i]                stage 0:  saved[i] = x[i]; next_phase = 1
    grid_sync()     =>      stage 1:  y[i] = saved[i]
    y[i] = v                driver:   run stage 0, and then each stage that the last one names

Threads save their own values in the working memory, so no thread count is too large. What is uniform goes
to the worker's mailbox, and from there once to the state that the next phase reads. There are three states
in rotation: a turn reads one, fills the next and clears the last. Helper stages climb the trees of grid
collectives, and round exact sums.
"""

from __future__ import annotations

from functools import partial, reduce

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand
from samebits.ir.nodes import Body, Buffer, Const, Program, Scope, Space, Value
from samebits.ir.types import BOOL, I64, REAL_TYPES, U64, Type
from samebits.passes.core.facts import Facts
from samebits.passes.core.ledger_layout import PAGE, Count, Word
from samebits.passes.core.lowered import from_word, is_float_add, to_word
from samebits.passes.core.rewriter import answer_queries
from samebits.passes.core.stages import (
    WORK,
    RunStage,
    Scratch,
    Stage,
    StageSchedule,
    SweepBound,
    WorkSize,
    thread_count,
)
from samebits.passes.grid import repeating
from samebits.passes.grid.collectives import TALLY_OPS, TREE_SPARE_ELEMENTS, Tree, decode, encode, tally_op
from samebits.passes.grid.continuations import Cuts, Phase, Sync
from samebits.passes.grid.ledgers import Ledger, SummedArray
from samebits.passes.grid.settling import settling

# Words of the working memory. The first cache lines are left to the machine's barrier.
_ANY_RETURNED = 16
_FIRST_STATE = 32
# Words of a state; then come the ledgers' counts and the uniform values. Phase 0 is next only at the end.
_NEXT_PHASE = 0
_FIRST_TALLY = 1
_FIRST_COUNT = _FIRST_TALLY + len(TALLY_OPS)

_WORDS = Scratch("state", U64, (None,))
_COUNTS = Scratch("state", I64, (None,))


def split_at_grid_syncs(
    body: Body, program: Program, facts: Facts, summed: dict[Buffer, SummedArray]
) -> StageSchedule:
    return _Grid(body, program, facts, summed).schedule()


class _Grid:
    def __init__(self, body: Body, program: Program, facts: Facts, summed: dict[Buffer, SummedArray]) -> None:
        self._rank = program.rank
        self._group_size = program.group_size
        self._facts = facts
        self._summed = summed
        self.cuts = Cuts(body, Scope.GRID)
        self.uniforms = {
            sync: list(filter(self.cuts.is_uniform, self.cuts.saved(sync))) for sync in self.cuts.paths
        }
        most_uniforms = max(map(len, self.uniforms.values()), default=0)
        self.mailbox = Scratch("mailbox", U64, (1 + most_uniforms,), Space.SHARED)
        self.first_uniform = _FIRST_COUNT + len(Count) * len(summed)
        self._state_words = (self.first_uniform + most_uniforms | 15) + 1
        self._head_bytes = 8 * (_FIRST_STATE + 3 * self._state_words)
        self._columns: dict[object, tuple[int, int]] = {}
        self._fixed_bytes, self._bytes_per_thread = self._head_bytes, 0
        self._trees: dict[tuple[str, str, Type], Tree] = {}

    def state(self, b: Builder, turn: Value, ahead: int, word: Operand) -> Value:
        which = b.cast(b.op("mod", b.cast(b.op("add", turn, ahead), U64), 3), I64)
        return b.op("add", b.op("add", b.op("mul", which, self._state_words), _FIRST_STATE), word)

    def counts(self, b: Builder, turn: Value, ledger_number: Value) -> Value:
        return self.state(b, turn, 1, b.op("add", b.op("mul", ledger_number, len(Count)), _FIRST_COUNT))

    def thread(self, b: Builder) -> Value:
        """The thread's number in the order of the launch's own axes."""
        number: Value = Const.of(I64, 0)
        for axis in map(self._facts.axis_order.index, range(self._rank)):
            number = b.op("add", b.op("mul", number, b.query("num_threads", axis)), self._global_id(b, axis))
        return number

    def _global_id(self, b: Builder, axis: int) -> Value:
        if not self._group_size:
            return b.query("global_id", axis)
        return b.op(
            "add", b.op("mul", b.query("group_id", axis), self._group_size[axis]), b.query("local_id", axis)
        )

    def padded_count(self, b: Builder) -> Value:
        return b.op("and", b.op("add", thread_count(b, self._rank), 63), -64)

    def column(
        self, b: Builder, owner: object, type_: Type, rows: int = 1, spare: int = 0
    ) -> tuple[Buffer, Value]:
        """Room for `rows` elements per thread: a buffer, and the index at which they start."""
        if owner not in self._columns:
            self._columns[owner] = self._fixed_bytes, self._bytes_per_thread
            self._fixed_bytes += spare * type_.size
            self._bytes_per_thread += rows * type_.size
        fixed, per_thread = self._columns[owner]
        start = b.op("add", b.op("mul", self.padded_count(b), per_thread), fixed)
        return _VIEWS[type_], b.op("floordiv", start, type_.size)

    def tally_op(self, collective: nodes.Collective) -> str | None:
        op = tally_op(collective)
        return None if op == "max" and self._facts.narrow_atomics else op  # which cannot be taken in halves

    def tree(self, collective: nodes.Collective) -> Tree:
        type_ = collective.result.type
        key = (collective.kind, collective.combiner, type_)
        if key not in self._trees:
            memory = partial(
                self.column, owner=("tree", type_), type_=type_, rows=2, spare=TREE_SPARE_ELEMENTS
            )
            absent = self._has_returned if self.cuts.tracks_returns else None
            self._trees[key] = Tree(collective, memory, partial(thread_count, rank=self._rank), absent)
        return self._trees[key]

    def returned_flag(self, b: Builder, thread: Value) -> tuple[Buffer, Value]:
        flags, start = self.column(b, "returned", BOOL)
        return flags, b.op("add", start, thread)

    def _has_returned(self, b: Builder, thread: Value) -> Value:
        # Above the leaves `thread` is no thread's number, but still in range.
        flags, position = self.returned_flag(b, thread)
        return b.load(flags, [position])

    def schedule(self) -> StageSchedule:
        starts = [None, *self.cuts.paths]
        phases = [_GridPhase(self, start).stage() for start in starts]
        settlings = [
            settling(each, self._facts.settling_lanes, self.counts) for each in self._summed.values()
        ]
        b = Builder()
        turn, phase = b.variable(Const.of(I64, 0)), b.variable(Const.of(U64, 0))
        with b.loop(turn, phase) as done:
            now = b.read(turn)
            for number, start in enumerate(starts):
                if isinstance(start, nodes.Collective) and not self.tally_op(start):
                    with b.when(b.op("eq", b.read(phase), number)):
                        self.tree(start).run(b)
            run = self._run_until_settled if self._facts.repeats_phases else self._run_once
            run(b, phases, settlings, b.read(phase), now)
            b.write(phase, b.load(_WORDS, [self.state(b, now, 1, _NEXT_PHASE)]))
            with b.when(b.op("eq", b.read(phase), 0)):
                b.jump(done)
            b.write(turn, b.op("add", now, 1))
        driver = b.finish()
        stages = list(dict.fromkeys(run.stage for run in nodes.find(driver, RunStage)))
        work = WorkSize(self._head_bytes, self._fixed_bytes, self._bytes_per_thread)
        return StageSchedule(stages, driver, self.mailbox, work, self._bound(len(settlings)))

    def _bound(self, settlings: int) -> SweepBound | None:
        syncs = self.cuts.paths
        is_in_loop = (isinstance(body[at], nodes.Loop) for path in syncs.values() for body, at in path)
        if self._facts.repeats_phases or any(is_in_loop):
            return None
        trees = [self.tree(s) for s in syncs if isinstance(s, nodes.Collective) and not self.tally_op(s)]
        descents = sum(len(tree.stages) - 1 for tree in trees)
        return SweepBound((1 + len(syncs)) * (1 + settlings) + descents, len(trees))

    def _run_once(
        self, b: Builder, phases: list[Stage], settlings: list[Stage], phase: Value, turn: Value
    ) -> None:
        _run_chosen(b, phases, phase, turn)
        self._settle(b, settlings, turn)

    def _settle(self, b: Builder, settlings: list[Stage], turn: Value) -> None:
        for number, stage in enumerate(settlings):
            pages = b.load(_COUNTS, [b.op("add", self.counts(b, turn, Const.of(I64, number)), Count.PAGES)])
            with b.when(b.op("ne", pages, 0)):
                b.add(RunStage(stage, (b.op("mul", pages, PAGE // stage.lanes), turn)))

    def _run_until_settled(
        self, b: Builder, phases: list[Stage], settlings: list[Stage], phase: Value, turn: Value
    ) -> None:
        """See `repeating.py`."""
        checkpoints = {}
        for number, stage in enumerate(phases):
            if any(map(is_float_add, nodes.walk(stage.thread))) and (spans := self._changed_by(b, stage)):
                most = b.op("max", reduce(partial(b.op, "max"), (span.size for span in spans)), 1)
                own, word = Builder(), WORK + 1 + len(Word) * len(self._summed)
                checkpoints[number] = repeating.checkpointing(own, self._changed_by(own, stage), word), most

        def run_checkpoint(*, restores: bool) -> None:
            for number, (stage, count) in checkpoints.items():
                with b.when(b.op("eq", phase, number)):
                    b.add(RunStage(stage, (count, Const.of(I64, restores))))

        with b.loop() as settled:
            run_checkpoint(restores=False)
            _run_chosen(b, phases, phase, turn)
            goes_on = reduce(partial(b.op, "or"), map(repeating.has_more_to_do, self._ledgers(b, turn)))
            with b.when(goes_on):
                run_checkpoint(restores=True)
            self._settle(b, settlings, turn)
            with b.unless(goes_on):
                b.jump(settled)
            b.add(RunStage(self._advancing(), (Const.of(I64, 1), turn)))

    def _ledgers(self, b: Builder, turn: Value) -> list[Ledger]:
        return [
            array.ledger(b, lambda b, owner: self.counts(b, turn, owner)) for array in self._summed.values()
        ]

    def _changed_by(self, b: Builder, phase: Stage) -> list[repeating.Span]:
        changed = repeating.changed_arrays(phase.thread)
        spans = [repeating.Span.whole(b, buffer) for buffer in changed if not isinstance(buffer, Scratch)]
        if any(buffer in _VIEWS.values() for buffer in changed):
            columns = b.op("mul", self.padded_count(b), self._bytes_per_thread)
            nbytes = b.op("add", columns, self._fixed_bytes - self._head_bytes)
            spans.append(
                repeating.Span(_WORDS, Const.of(I64, self._head_bytes // 8), b.op("floordiv", nbytes, 8))
            )
        return spans

    def _advancing(self) -> Stage:
        b, turn = Builder(), Value(I64)
        for array, ledger in zip(self._summed.values(), self._ledgers(b, turn), strict=True):
            with b.when(b.op("eq", array.word(b, Word.OWNER), array.number)):
                repeating.advance(ledger)
        for word in range(_FIRST_TALLY, _FIRST_COUNT):
            b.store(_WORDS, [self.state(b, turn, 1, word)], 0)
        return Stage(b.finish(), is_helper=True, argument=turn)


def _run_chosen(b: Builder, phases: list[Stage], phase: Value, turn: Value) -> None:
    for number, stage in enumerate(phases):
        with b.when(b.op("eq", phase, number)):
            b.add(RunStage(stage, (Const.of(I64, 0), turn)))


_VIEWS = {type_: Scratch("saved", type_, (None,)) for type_ in REAL_TYPES}


class _GridPhase(Phase):
    def __init__(self, grid: _Grid, start: Sync | None) -> None:
        super().__init__(grid.cuts, start)
        self._grid = grid
        self._before = Builder()
        self._turn = Value(I64)
        self._thread = grid.thread(self.b)
        self._tallies: dict[str, Buffer] = {}

    def stage(self) -> Stage:
        start = self.start
        if start is None and self.cuts.tracks_returns:
            self._set_returned(False)
        if isinstance(start, nodes.Collective):
            self.bound[start.result] = self._outcome(start)
        thread = answer_queries(self.build(), lambda _, name, axis: self._turn if name == "turn" else None)
        return Stage(thread, False, self._turn, self._before.body, self._tallies, self._publish, self._counts)

    def _read_state(self, word: int) -> Value:
        return self._before.load(_WORDS, [self._grid.state(self._before, self._turn, 0, word)])

    def _counts(self, b: Builder, ledger_number: Value) -> Value:
        return self._grid.counts(b, self._turn, ledger_number)

    def _outcome(self, collective: nodes.Collective) -> Value:
        if op := self._grid.tally_op(collective):
            code = self._read_state(_FIRST_TALLY + TALLY_OPS.index(op))
            return decode(self.b, collective.combiner, code, collective.result.type)
        return self._grid.tree(collective).result(
            self._before if collective.kind == "reduce" else self.b, self._thread
        )

    def _own(self, old: Value) -> tuple[Buffer, list[Value]]:
        column, start = self._grid.column(self.b, old, old.type)
        return column, [self.b.op("add", start, self._thread)]

    def save(self, sync: Sync, old: Value, value: Value) -> None:
        if self.cuts.is_uniform(old):
            self.b.store(
                self._grid.mailbox, [1 + self._grid.uniforms[sync].index(old)], to_word(self.b, value)
            )
        elif not self.is_unchanged(old):
            self.b.store(*self._own(old), value)

    def restore(self, sync: Sync, old: Value) -> Value:
        if not self.cuts.is_uniform(old):
            return self.b.load(*self._own(old))
        word = self._read_state(self._grid.first_uniform + self._grid.uniforms[sync].index(old))
        return from_word(self.b, word, old.type)

    def reach(self, sync: Sync) -> None:
        b = self.b
        b.store(self._grid.mailbox, [0], self.cuts.numbers[sync])
        if isinstance(sync, nodes.Collective):
            value = self.value(sync.args[0])
            if op := self._grid.tally_op(sync):
                tally = self._tallies.setdefault(op, Buffer("tally", U64, (1,), Space.LOCAL))
                b.store(tally, [0], b.op(op, b.load(tally, [0]), encode(b, sync.combiner, value)))
            else:
                b.store(*self._grid.tree(sync).leaf(b, self._thread), value)

    def _set_returned(self, has_returned: bool) -> None:
        flags, position = self._grid.returned_flag(self.b, self._thread)
        self.b.store(flags, [position], has_returned)

    def mark_returned(self) -> None:
        self._set_returned(True)
        with self.b.when(self.b.op("eq", self.b.load(_WORDS, [_ANY_RETURNED]), 0)):
            self.b.store(_WORDS, [_ANY_RETURNED], 1)

    def returned(self) -> tuple[Value, Buffer, Value]:
        # Threads of this very phase may set the word, which only makes others look at their own flags.
        anyone = self.b.op("ne", self._before.load(_WORDS, [_ANY_RETURNED]), 0)
        return anyone, *self._grid.returned_flag(self.b, self._thread)

    def local_element(self, buffer: Buffer, row: Value) -> tuple[Buffer, Value]:
        b, grid = self.b, self._grid
        columns, start = grid.column(b, buffer, buffer.type, buffer.fixed_shape[0])
        return columns, b.op("add", b.op("add", start, b.op("mul", row, grid.padded_count(b))), self._thread)

    def _publish(self, b: Builder, tallies: dict[str, Value]) -> None:
        grid, turn = self._grid, self._turn
        with b.when(b.op("ne", next_phase := b.load(grid.mailbox, [0]), 0)):
            b.store(grid.mailbox, [0], 0)
            b.store(_WORDS, [grid.state(b, turn, 1, _NEXT_PHASE)], next_phase)
            for number in range(grid.mailbox.fixed_shape[0] - 1):
                b.store(
                    _WORDS,
                    [grid.state(b, turn, 1, grid.first_uniform + number)],
                    b.load(grid.mailbox, [1 + number]),
                )
            for op, code in tallies.items():
                with b.when(b.op("ne", code, 0)):
                    b.atomic(op, _WORDS, [grid.state(b, turn, 1, _FIRST_TALLY + TALLY_OPS.index(op))], code)
        with b.when(b.op("eq", b.query("task_begin"), 0)):
            for word in range(grid.first_uniform):
                b.store(_WORDS, [grid.state(b, turn, 2, word)], 0)
