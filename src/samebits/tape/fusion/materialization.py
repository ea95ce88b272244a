"""Materialisation: choose the nodes of an expanded tape that are written to memory.

Every other node is fused, which means computed again wherever it is read. A node is stored if it must be, if
computing it for each reader would cost more than a trip through memory, or to keep kernels small enough to
compile quickly. In `e = exp(x); y = e[1:] + e[:-1]; z = 2 * y`, those are `e` and `z`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from math import prod

from samebits.ir.types import Type
from samebits.precedents import chosen, current
from samebits.tape.fusion.lowering import folded_length, unrolled_terms
from samebits.tape.fusion.options import Options, kind_of
from samebits.tape.fusion.terms import Term
from samebits.tape.ir import functions, nodes, windows
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.nodes import LEAVES, Node, Shape, Tape
from samebits.tape.ir.primitive import MOST_IN_AN_END, End, Ends

# Work is counted in simple operations on one element.
_KERNEL_WORK = 600
_MANY_TURNS = 16
ARRAY_WORK = 12  # so that a kernel's arguments fit in a GPU's launch
_HEAVY = 100  # past this, it is never worth repeating
_LIGHT = 8  # may be repeated along a broadcast axis
_UNFLATTENING_WORK = 4
_LAUNCH_WORK = 2000
_MOST_READS = 32
_MOST_PIECES = 8  # of an array that is put together where it is read
_SMALL_PART = 8  # times smaller than its array
_CACHED_BYTES = 1 << 19

# The ways in which a node is read: for each, how many elements are asked for in all.
Reads = dict[Hashable, int]


def signature(node: Node) -> Hashable:
    """Alike for the nodes that the turns of a Python loop make at one place."""
    return node.span, type(node).__name__, getattr(node, "op", None), len(node.shape)


def is_alias(node: Node) -> bool:
    """Whether the node could share its operand's memory."""
    return isinstance(node, nodes.View | nodes.Reshape) and len(node.operands) == 1


def is_rearrangement(node: Node) -> bool:
    if isinstance(node, nodes.View):
        return not node.moved and windows.is_rearrangement(node.window, node.shape, node.operands[0].shape)
    return isinstance(node, nodes.Reshape)


def _is_broadcast(node: Node) -> bool:
    return is_alias(node) and node.size > node.operands[0].size


def bytes_of(arrays: Iterable[Node]) -> int:
    return sum(node.size * node.type.size for node in arrays)


def work_of(op: str, args: Sequence[Node | Term], type_: Type) -> int:
    return functions.work_of(op, tuple([arg.type for arg in args]), type_)


class Materialization:
    def __init__(self, tape: Tape, lanes: Mapping[Node, Shape], options: Options) -> None:
        self._tape, self.lanes, self.options = tape, lanes, options
        self.users = nodes.users_of(tape)
        self.stored = {*tape.inputs, *tape.captured}
        self._turns = Counter(map(signature, tape.nodes))
        self.may_unroll: set[Node] = set()
        self._work: dict[Node, int] = {}
        # Integers that follow from positions, counters and other scalars.
        self._of_positions = {node for node in tape.inputs if not node.shape and node.type.is_integer}
        calls = (node for node in tape.nodes if isinstance(node, nodes.PrimitiveCall))
        self.ends: dict[Node, Ends] = {node: ends for node in calls if (ends := self._ends_of(node))}
        self._long_reductions = {
            node
            for node in tape.nodes
            if isinstance(node, nodes.Reduce)
            and not node.op.startswith("arg")  # a long one has become a primitive
            and chosen(("long", kind_of(node)), not options.folds_in_thread(node))
        }
        self._stored_shapes = {
            node.operands[1].shape
            for node in tape.nodes
            if isinstance(node, nodes.Update) and type(node.operands[0]) is not nodes.Constant
        } | {output.shape for output in tape.outputs}
        self._readers = {
            node: {position: end for position, end in enumerate(ends.read) if end}
            for node, ends in self.ends.items()
        }
        self._joins = {
            join
            for node, readers in self._readers.items()
            for position, end in readers.items()
            for join in self._joins_of(node.operands[position], end)
        }
        self._require()
        if options.fused:
            self._rescue()
            self._weigh()
            self._share()
            self._drop_readers()
            self._keep_aliases()
            if current():
                self._follow_precedent()
        else:
            self.stored.update(node for node in tape.nodes if not isinstance(node, (*LEAVES, nodes.Check)))

    def _ends_of(self, node: nodes.PrimitiveCall) -> Ends:
        name = "ends", type(node.primitive), *map(kind_of, node.operands)
        ends = self.options.ends_of(node)
        # A tiled primitive can take any end, and only weighs whether to.
        return chosen(name, ends, lambda old: old.is_tiled or not old)

    def _follow_precedent(self) -> None:
        """Store what the rehearsal stored, if its tape was the same but for the sizes."""
        inner = [node for node in self._tape.nodes if not isinstance(node, LEAVES)]
        numbers = {node: number for number, node in enumerate(inner)}
        outline = tuple((kind_of(node), *map(numbers.get, node.operands)) for node in inner)
        marks = [(node in self.stored, node in self.may_unroll) for node in inner]
        fused = tuple((node in self._long_reductions, *self._readers.get(node, ())) for node in inner)
        for node, (is_stored, may_unroll) in zip(inner, chosen((outline, fused), marks), strict=True):
            (self.stored.add if is_stored else self.stored.discard)(node)
            (self.may_unroll.add if may_unroll else self.may_unroll.discard)(node)

    def _store(self, node: Node) -> None:
        """A leaf is written out whenever someone needs it in memory, and so is never loaded."""
        while node not in self.stored and not isinstance(node, LEAVES):
            self.stored.add(node)
            if not (isinstance(node, nodes.Update | nodes.Scatter) or is_rearrangement(node)):
                return
            node = node.operands[0]

    def _require(self) -> None:
        pieces: dict[Node, int] = {}
        for node in self._tape.nodes:
            if isinstance(node, nodes.Compound):
                fused = range(len(node.operands)) if node in self.lanes else self._readers.get(node, ())
                for position, used in enumerate(node.uses()):
                    if position not in fused:
                        self._store(used)
                        if isinstance(node, nodes.PrimitiveCall) and _is_broadcast(used):
                            self._store(used.operands[0])
            elif node in self._joins:
                continue
            elif isinstance(node, nodes.Update):
                base = node.operands[0]
                before = 0 if isinstance(base, nodes.Constant) else pieces.get(base, _MOST_PIECES)
                if before < _MOST_PIECES and (not before or self.users[base] == 1) and _has_long_runs(node):
                    pieces[node] = before + 1
                else:
                    self._store(node)
            elif isinstance(node, nodes.Result | nodes.Scatter) or self.is_long_reduction(node):
                self._store(node)
                if isinstance(node, nodes.Reduce) and self.options.is_simd:
                    self._store_pieced_terms(node.operands[0])
            elif not node.type.is_float:
                if all(
                    each in self._of_positions or (node.shape and not each.shape) for each in node.operands
                ):
                    self._of_positions.add(node)
        for output in self._tape.outputs:
            if self.transposes_tiles(output):
                self.stored.add(output)
            self._store(output)

    def has_tiled_writer(self, node: Node) -> bool:
        ends = self.ends.get(node.operands[0]) if isinstance(node, nodes.Result) else None
        return bool(ends and ends.is_tiled and ends.written)

    def transposes_tiles(self, node: Node) -> bool:
        """Whether it is an output that a writer could put in order, where otherwise a copy would."""
        source, keeps_order = node, True
        while is_rearrangement(source):
            keeps_order &= _keeps_order(source)
            source = source.operands[0]
        return not keeps_order and self.has_tiled_writer(source) and node in self._tape.outputs

    def _joins_of(self, operand: Node, end: End) -> Sequence[Node]:
        """The two updates that interleave a complex operand's parts, which a reader takes apart again."""
        if not (end.type.is_complex and isinstance(operand, nodes.Update)):
            return ()
        joins = operand, operand.operands[0]
        are_parts = all(
            isinstance(join, nodes.Update)
            and self.users[join] == 1
            and not (join.moved or join.window[-1].step)
            and 2 * join.operands[1].size == join.size
            for join in joins
        )
        return joins if are_parts and isinstance(joins[1].operands[0], nodes.Constant) else ()

    def _drop_readers(self) -> None:
        """Store a primitive's operand if it is only a view of a stored node, or a reader would be slow."""
        for node, readers in self._readers.items():
            for position, end in readers.items():
                source = operand = node.operands[position]
                while source not in self.stored and is_alias(source):
                    source = source.operands[0]
                is_tiled = self.ends[node].is_tiled
                is_wanted = self._prepare_for_tiles(operand, end) if is_tiled else source not in self.stored
                if not (is_wanted and self._suits_reader(operand, end)):
                    self._store(operand)

    def _behind(self, operand: Node) -> Iterator[Node]:
        """The nodes that a reader computes or loads. It goes no further back from one that gets stored."""
        found, waiting = {operand: None}, [operand]
        while waiting:
            yield (node := waiting.pop())
            if node not in self.stored:
                waiting += [each for each in dict.fromkeys(node.operands) if each not in found]
                found.update(dict.fromkeys(node.operands))

    def _suits_reader(self, operand: Node, end: End) -> bool:
        found = set(self._behind(operand))
        for node in found - self.stored:
            is_large = _SMALL_PART * node.size > operand.size
            if isinstance(node, nodes.Gather) and is_large and not end.takes_gathers:
                return False
            if isinstance(node, nodes.Update) and node not in self._joins and not end.takes_pieces:
                return False
        return bytes_of(found & self.stored) <= end.most_bytes

    def _prepare_for_tiles(self, operand: Node, end: End) -> bool:
        """Store the small arrays behind an operand. Is the rest best done again for each tile?"""
        work, uses = 0, Counter[Node]()
        for node in self._behind(operand):
            is_small = bool(node.shape) and 2 * node.size <= operand.size
            if is_small and self._own_work(node) and node not in self._of_positions:
                self._store(node)
            if node in self.stored:
                work += 1
                continue
            uses.update(node.operands)
            work += self._own_work(node)
            if isinstance(node, nodes.Reshape) and not _keeps_order(node.operands[0]):
                work += _UNFLATTENING_WORK
        suits_writer = any(
            self.has_tiled_writer(node) and (node.size, count) == (operand.size, self.users[node])
            for node, count in uses.items()
        )
        return work <= end.most_work and not (suits_writer and self._work.get(operand, 0) > 1)

    def _store_pieced_terms(self, terms: Node) -> None:
        """A tree's blocks cross rows, so finding a term's piece costs more than a trip through the cache."""
        for node in terms.operands if isinstance(terms, nodes.Apply) else ():
            is_pieced = isinstance(node, nodes.Update) and len(node.shape) > 1 and self.users[node] > 1
            if is_pieced and node.size * node.type.size <= 4 * _CACHED_BYTES:
                self._store(node)

    def _rescue(self) -> None:
        """Store a small part from an unknown place if it outlives its array, or all that would be kept."""
        changed: dict[Node, int] = {}  # when each array is first stored into
        read = dict.fromkeys(self._tape.outputs, len(self._tape.nodes))  # the latest that each can be read
        for time, node in reversed(list(enumerate(self._tape.nodes))):
            if isinstance(node, nodes.Update | nodes.Scatter):
                changed[node.operands[0]] = time
            is_picked = isinstance(node, nodes.View | nodes.Gather) and len(node.operands) > 1
            if is_picked and _SMALL_PART * node.size <= (source := node.operands[0]).size:
                if read.get(node, time) > changed.get(source, len(self._tape.nodes)):
                    self._store(node)
            latest = time if node in self.stored or isinstance(node, nodes.Compound) else read.get(node, time)
            for used in node.uses():
                read[used] = max(latest, read.get(used, 0))

    def _keep_aliases(self) -> None:
        """A stored view of a reshape of a stored node needs no copy if the reshape counts as stored too."""
        for node in [node for node in self._tape.nodes if node in self.stored and is_alias(node)]:
            chain = [node.operands[0]]
            while chain[-1] not in self.stored and is_alias(chain[-1]):
                chain.append(chain[-1].operands[0])
            if chain[-1] in self.stored and node not in self._tape.outputs:
                self.stored.update(chain)

    def is_framed(self, node: nodes.Update) -> bool:
        """Whether it puts a thin frame of constants around its value, which a GPU writes in one launch.

        Not if the value might share a kernel with a primitive, a reduction or another array's store.
        """
        base, value, *_ = node.operands
        if self.options.is_simd or not self.options.fused or type(base) is not nodes.Constant:
            return False
        if isinstance(value, nodes.Input) and not node.moved:  # which shares a kernel with nothing
            return chosen("padded", 2 * value.size > node.size)
        is_thin = _SMALL_PART * (node.size - value.size) <= node.size and _has_long_runs(node)
        is_alone = not (self.ends or self._long_reductions or value.shape in self._stored_shapes)
        return chosen("framed", is_thin and is_alone)

    def is_long_reduction(self, node: Node) -> bool:
        return node in self._long_reductions

    def _reads(self, node: Node, count: int) -> Iterator[tuple[Node, Hashable, int]]:
        """For `count` elements of a node: each operand, how its index differs if it does, and its count."""
        operands = node.operands
        match node:
            case nodes.Apply():
                for operand in operands:
                    yield operand, None, count
            case nodes.View() | nodes.Reshape() | nodes.Gather():
                way = getattr(node, "window", None), node.shape, operands[1:]
                is_scattered = isinstance(node, nodes.Gather) and not self._of_positions.issuperset(
                    operands[1:]
                )
                yield operands[0], way, count * (3 if is_scattered else 1)
                for operand in operands[1:]:
                    yield operand, None, count
            case nodes.Update() if node in self._joins:  # a reader takes both parts of an element at once
                yield operands[0], None, count
                yield operands[1], None, count // 2
            case nodes.Update():
                share = -(-count * operands[1].size // node.size)
                yield operands[1], (node.window, operands[1].shape), share
                if node not in self.stored:
                    yield operands[0], None, count - share
                for operand in operands[2:]:
                    yield operand, None, share
            case nodes.Scatter():
                for operand in operands[1:]:
                    yield operand, None, prod(broadcast_shape(operands[1:]))
            case nodes.Reduce() | nodes.MatMul():
                for side, operand in enumerate(operands):
                    yield operand, (getattr(node, "axes", None), side), count * folded_length(node)
            case nodes.Check():
                yield operands[0], None, count
            case nodes.Compound() if node in self.lanes:
                for operand in operands:
                    yield operand, operand.shape, max(operand.size, prod(self.lanes[node]))
            case nodes.PrimitiveCall() if node in self._readers:
                for position in self._readers[node]:
                    yield operands[position], position or None, operands[position].size

    def _is_worth_storing(self, node: Node, reads: Reads) -> bool:
        work, size = self._work[node], node.size
        if not work or isinstance(node, nodes.View | nodes.Reshape | nodes.Check):
            return False
        if node in self._of_positions and work < _HEAVY:  # loading an index would hide that it is regular
            return False
        if len(reads) > _MOST_READS:
            return True
        is_light = work <= _LIGHT and not isinstance(node, nodes.Update)  # which branches
        asked = sum(min(count, size) if is_light else count for count in reads.values())
        if work >= _HEAVY:
            return asked > size
        is_cached = self.options.is_simd and size * node.type.size <= _CACHED_BYTES
        trip = 12 if is_cached else 28 if self.options.is_simd else 64
        return (asked - size) * work > trip * size + min(_LAUNCH_WORK, 16 * size)

    def _weigh(self) -> None:
        """Find each node's work, and store those that their own users read in too many ways."""
        direct: dict[Node, Reads] = defaultdict(dict)
        for node in reversed(self._tape.nodes):
            looks = isinstance(node, nodes.View | nodes.Reshape) and node not in self.stored
            for earlier, count in direct[node].items() if looks else [(None, node.size)]:
                for operand, way, asked in self._reads(node, count):
                    key = way if earlier is None else hash((earlier, way))
                    direct[operand][key] = max(asked, direct[operand].get(key, 0))
        # For each node, the work of each distinct element behind one of its own; None if it is heavy.
        behind: dict[Node, dict[int, int] | None] = {}
        bulk: dict[Node, float] = {}
        cuts: set[Hashable] = set()
        for node in self._tape.nodes:
            if isinstance(node, nodes.Compound | nodes.Result):
                continue
            own = self._own_work(node)
            parts: dict[int, int] | None = {id(node): own} if own else {}
            bulk[node] = own
            is_fold = isinstance(node, nodes.Reduce | nodes.MatMul)
            for operand, way, asked in self._reads(node, node.size):
                is_loaded = operand in self.stored
                bulk[node] += (ARRAY_WORK if is_loaded else bulk[operand]) / self.users[operand] + is_loaded
                inner = {id(operand): 1} if is_loaded else behind[operand]
                if parts is None or inner is None:
                    parts = None
                elif way is None:
                    parts.update(inner)
                else:
                    turns = asked // node.size if is_fold else 1
                    salt = hash(way)
                    parts.update({hash((key, salt)): work * turns for key, work in inner.items()})
            if is_fold and (copies := unrolled_terms(node)):
                unrolled = (bulk[node] - own + 1) * copies
                # That counts each array once for each term, which would keep even a light window rolled.
                if parts is not None and (light := bulk[node] + sum(parts.values())) <= _KERNEL_WORK // 2:
                    unrolled = min(unrolled, light)
                if unrolled <= _KERNEL_WORK:
                    bulk[node] = unrolled
                    self.may_unroll.add(node)
            self._work[node] = _HEAVY if parts is None else min(sum(parts.values()), _HEAVY)
            behind[node] = parts if self._work[node] < _HEAVY else None
            if (own and self.must_cut(node, bulk[node], cuts)) or self._is_worth_storing(node, direct[node]):
                self._store(node)

    def is_repeated(self, node: Node) -> bool:
        return self._turns[signature(node)] >= _MANY_TURNS

    def must_cut(self, node: Node, work: float, cuts: set[Hashable]) -> bool:
        """Whether a kernel is full at this node. `cuts` remembers where earlier ones were.

        A Python loop is cut sooner, and at the same place each time, which gives the same kernel each time.
        """
        if work < _KERNEL_WORK // 2:
            return False
        place = signature(node)
        if place in cuts or work >= _KERNEL_WORK * (1 if self.is_repeated(node) else 3):
            cuts.add(place)
        return place in cuts

    def _own_work(self, node: Node) -> int:
        if isinstance(node, nodes.Apply):
            return 1 if node in self._of_positions else work_of(node.op, node.operands, node.type)
        if isinstance(node, nodes.Reduce | nodes.MatMul):
            return min(folded_length(node), _HEAVY)
        return 2 if isinstance(node, nodes.Update) else 0

    def _share(self) -> None:
        """Follow each kernel's reads back through what it computes, and store those read too often."""
        reads: dict[Node, Reads] = defaultdict(dict)
        in_readers: set[Node] = set()
        for node in reversed(self._tape.nodes):
            own = reads.pop(node, {})
            is_too_much = node in in_readers and self._work.get(node, 0) > MOST_IN_AN_END
            if node not in self.stored and node in self._work:
                if self._is_worth_storing(node, own) or (is_too_much and self._own_work(node)):
                    self._store(node)
            if node in self.stored or isinstance(node, nodes.Compound):
                own = {id(node): node.size}
                in_readers.discard(node)
            if isinstance(node, nodes.Check):
                own[id(node)] = reads[node.operands[1]][id(node)] = node.size
            if node in in_readers or self._readers.get(node) or self.is_long_reduction(node):
                in_readers.update(node.operands)
            for earlier, count in own.items():
                for operand, way, asked in self._reads(node, count):
                    if operand not in self.stored and self._work.get(operand):
                        key = earlier if way is None else hash((earlier, way))
                        reads[operand][key] = max(asked, reads[operand].get(key, 0))


def _keeps_order(node: Node) -> bool:
    """Whether the node walks its operand's axes in their order, if it is a view."""
    walked = [axis.along for axis in node.window if axis.step] if isinstance(node, nodes.View) else []
    return walked == sorted(walked)


def _has_long_runs(node: nodes.Update) -> bool:
    """Whether neighbouring threads would mostly agree on being inside the window."""
    last = next((axis for axis in reversed(range(len(node.shape))) if node.shape[axis] > 1), None)
    if node.moved or last is None or abs(node.window[last].step) > 1:
        return False
    is_whole = len(windows.positions(node.window[last], node.operands[1].shape)) == node.shape[last]
    return is_whole or node.shape[last] >= 32 or node.size <= 256
