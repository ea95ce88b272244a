"""Strip mining: take a large product, and all that consumes it, a strip at a time.

    s = q @ k.T; p = softmax(s); y = p @ v    ->    for r in strips: y[r] = softmax(q[r] @ k.T) @ v

No sum is split, so every element is computed as before. Where a product runs along the axis that is cut, each
strip continues its chains. Shapes must be static.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod

from samebits.ir.types import I64
from samebits.precedents import chosen, current, is_rehearsal, varies
from samebits.tape.fusion.options import Options
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.rewriting import Copier, inputs_like
from samebits.tape.transforms.strips.axes import is_along_lines, is_product, is_product_call, operands_of
from samebits.tape.transforms.strips.chains import (
    chain_at_any_size,
    chain_from,
    dependents,
    is_batched,
    is_made_of_pairs,
    part_of,
)
from samebits.tape.transforms.strips.cuts import Cuts, Cutter, Run
from samebits.tape.transforms.strips.hidden import Hidden, with_hidden_rows
from samebits.tape.transforms.strips.strip import Slice, Strip

Turn = Callable[[Node | int, list[Node]], list[Node]]  # from its number, and the arrays before it


def strip_mine(tape: Tape, options: Options) -> Tape:
    if not (options.fused and any(_temporaries(list(nodes.walk(tape)), options))):
        return tape
    miner = _StripMiner(options)
    return miner.b.finish(miner.inline(tape, miner.inputs(tape.inputs)))


def _temporaries(listed: Sequence[Node], options: Options) -> Iterator[Node]:
    """Those that could fill two strips: products, and operands that are made from far smaller arrays."""
    for user in listed:
        if (is_product(user) and not is_product_call(user)) or is_along_lines(user):
            for node in (*operands_of(user), user):
                is_large = node.size >= 2 * options.strip_size(node.type, 1, most=0)
                if (is_large or current()) if node is user else (is_large and is_made_of_pairs(node)):
                    yield node


def _has_factor_as_large(temporary: Node) -> bool:
    """Then strips save at most half of the memory, which does not make up for a GPU's smaller products."""
    factors = operands_of(temporary) if is_product(temporary) else ()
    stored = (x for x in factors if not (isinstance(x, nodes.View | nodes.Reshape) or is_made_of_pairs(x)))
    return any(factor.size >= temporary.size for factor in stored)


class _StripMiner(Copier):
    def __init__(self, options: Options) -> None:
        super().__init__(Builder())
        self._options = options

    def inline(self, tape: Tape, arguments: Sequence[Node]) -> list[Node]:
        self.copies.update(zip(tape.inputs, arguments, strict=True))
        users, waiting, unmined = nodes.users_of(tape), tape.nodes, tape.nodes
        for temporary in dict.fromkeys(_temporaries(waiting, self._options)):
            if temporary in waiting and (cuts := self._cuts(temporary, waiting, unmined, users)):
                members = cuts.chain.members
                taken = {*members, *(x for node in members for x in node.operands if is_product_call(x))}
                end = waiting.index(members[-1]) + 1
                following = dependents(temporary, waiting[:end])
                put_off = [node for node in following if node not in taken]
                if not any(map(nodes.may_fault, put_off)):
                    self.run([node for node in waiting[:end] if node not in following])
                    self._write(cuts)
                    waiting, unmined = put_off + waiting[end:], [x for x in unmined if x not in taken]
        self.run(waiting)
        return [self.get(output) for output in tape.outputs]

    def _cuts(
        self, temporary: Node, waiting: Sequence[Node], unmined: Sequence[Node], users: Counter[Node]
    ) -> Cuts | None:
        if current() and is_product(temporary):
            is_square = all(map(varies, temporary.shape[-2:]))
            if chosen("strips", is_square or is_batched(temporary)):
                chain = chain_at_any_size(temporary, waiting, users)
                return chain and Cutter(chain, unmined, users, self._options).cuts_at_any_size()
        if is_rehearsal() or (not self._options.is_simd and _has_factor_as_large(temporary)):
            return None
        chain = chain_from(temporary, waiting, users)
        return chain and Cutter(chain, unmined, users, self._options).cuts()

    def _write(self, cuts: Cuts) -> None:
        b, chain, count = self.b, cuts.chain, prod(cut.strips for cut in cuts.outer)
        span, b.span = b.span, chain.members[0].span
        results = [b.make(nodes.Blank, node.type, node.shape, (), 0) for node in chain.results]
        turn = partial(self._outer_strip, cuts)
        results = self._repeated(cuts, count, turn, results) if cuts.outer else turn(0, results)
        self.copies.update(zip(chain.results, results, strict=True))
        b.span = span

    def _repeated(self, cuts: Cuts, count: int, turn: Turn, state: list[Node]) -> list[Node]:
        b = self.b
        if count <= cuts.most_unrolled:
            for number in range(count):
                state = turn(number, state)
            return state
        with b.nested():
            body = b.finish(turn(b.input(I64, ()), inputs_like(b, state)))
        return b.loop(b.constant(count, I64), body, state)

    def _outer_strip(self, cuts: Cuts, number: Node | int, results: list[Node]) -> list[Node]:
        """It is cut further by the runs, through which the totals of resumed products travel."""
        slices = self._slices(cuts, number)
        if not cuts.runs:
            return self._stored(cuts, slices, None, results)
        inner = cuts.crossings[len(slices) :]
        whole = Strip(self, [*slices, *(Slice(each.units, 0, each.units) for each in inner)])
        resumed = {cuts.chain.results.index(node): part_of(node, cuts.crossings) for node in inner[0].folds}
        state = list(results)
        for at, part in resumed.items():
            state[at] = self.b.filled(0, part.node.type, whole.box(part)[0])
        for run in cuts.runs:
            state = self._repeated(cuts, run.strips, partial(self._inner_strip, cuts, slices, run), state)
        bands = list({run.band.rows: run.band for run in cuts.runs if run.band}.values())
        for at, part in resumed.items():
            totals = with_hidden_rows(whole, state[at], cuts.steps[part], bands) if bands else state[at]
            state[at] = whole.stored(results[at], part, totals)
        return state

    def _slices(self, cuts: Cuts, number: Node | int) -> list[Slice]:
        """In a loop, the last along each cut overlaps the one before, so that all have one shape."""
        b, slices = self.b, list[Slice]()
        for cut in reversed(cuts.outer):
            units, taken = cut.crossing.units, cut.taken
            if isinstance(number, Node):
                start = b.op("min", b.op("mul", b.op("mod", number, cut.strips), taken), units - taken)
                own, number = Slice(units, start, taken), b.op("floordiv", number, cut.strips)
            else:
                number, at = divmod(number, cut.strips)
                own = Slice(units, at * taken, min(taken, units - at * taken))
            slices.insert(0, own)
        return slices

    def _inner_strip(
        self, cuts: Cuts, outer: list[Slice], run: Run, number: Node | int, state: list[Node]
    ) -> list[Node]:
        b, (rows, *columns) = self.b, cuts.crossings[len(outer) :]
        turn = number if isinstance(number, Node) else b.constant(number, I64)
        slices = [*outer, Slice(rows.units, b.op("add", b.op("mul", turn, run.taken), run.start), run.taken)]
        if band := run.band:
            slices.append(Slice(columns[0].units, band.columns.start, len(band.columns)))
        return self._stored(cuts, slices, run, state)

    def _stored(self, cuts: Cuts, slices: list[Slice], run: Run | None, state: list[Node]) -> list[Node]:
        """The chain's results, with this strip of each stored or added in."""
        b, strip, band = self.b, Strip(self, slices), run and run.band
        hidden = [Hidden(strip, cuts.steps, band, *each) for each in band.hidden] if band else []
        results, span = dict(zip(cuts.chain.results, state, strict=True)), b.span
        resumed = cuts.crossings[len(cuts.outer)].folds if run else []
        for part, sources in cuts.steps.items():
            b.span = (node := part.node).span
            if node in resumed:
                results[node] = strip.resumed(results[node], part, sources)
            else:
                value = strip.computed(part, sources)
                for each in hidden if node in cuts.crossings[-1].folds else ():
                    value = each.folded_in(value, part)
                strip.parts[part] = value
        b.span = span
        for node in (node for node in cuts.chain.results if node not in resumed):
            part = part_of(node, cuts.crossings)
            results[node] = strip.stored(results[node], part, strip.parts[part])
        return list(results.values())
