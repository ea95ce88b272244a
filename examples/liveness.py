"""Which local variables of a Python function are live on each line, from its bytecode.

    python examples/liveness.py textwrap.dedent --device cuda

A variable is live if some path reads it before writing it. That is backward dataflow with a union at each
branch: an instruction generates what it reads, and kills what it writes.
"""

import argparse
import dis
import inspect
import itertools
import linecache
import pkgutil

import numpy as np

import samebits as sb

JUMPS = {*dis.hasjrel, *dis.hasjabs}
NO_FALL_THROUGH = {
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
}


def control_flow(bytecode):
    """A node for each instruction, labelled with its offset."""
    offsets = [each.offset for each in bytecode]
    edges = [(a.offset, b.offset) for a, b in itertools.pairwise(bytecode) if a.opname not in NO_FALL_THROUGH]
    edges += [(each.offset, each.argval) for each in bytecode if each.opcode in JUMPS]
    for guard in bytecode.exception_entries:
        edges += [(offset, guard.target) for offset in offsets if guard.start <= offset < guard.end]
    return sb.graph.from_edges([a for a, _ in edges], [b for _, b in edges], nodes=offsets)


def accesses(instruction):
    """Pairs of a name and whether it is written, in order. Newer Pythons have instructions that make two."""
    verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    if "FAST" not in instruction.opname:
        return []
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    return [(name, verb == "STORE") for name, verb in zip(names, verbs, strict=True)]


def liveness(function):
    """For each instruction: itself, and the names that are live before and after it."""
    bytecode = dis.Bytecode(function)
    instructions = list(bytecode)
    names = sorted({name for each in instructions for name, _ in accesses(each)})
    reads, writes = np.zeros((2, len(instructions), len(names)), bool)
    for row, instruction in enumerate(instructions):
        for name, is_write in accesses(instruction):
            cell = row, names.index(name)
            reads[cell] |= not is_write and not writes[cell]
            writes[cell] |= is_write
    sets = sb.graph.dataflow(
        control_flow(bytecode), sb.ops.pack_bits(reads), sb.ops.pack_bits(writes), direction="backward"
    )
    before, after = (
        [set(itertools.compress(names, row)) for row in sb.ops.unpack_bits(words, len(names))]
        for words in sets
    )
    return list(zip(instructions, before, after, strict=True))


def dead_stores(function):
    """The line and name of each assignment whose value is never read."""
    stores = {}
    for instruction, _, live in liveness(function):
        made = accesses(instruction)
        for position, (name, is_write) in enumerate(made):
            if is_write:
                # The compiler copies some code, and a store is dead only if every copy is.
                key = instruction.positions.lineno or 0, name
                stores[key] = stores.get(key, False) or name in live or (name, False) in made[position + 1 :]
    return sorted(key for key, is_read in stores.items() if not is_read)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("function", nargs="?", default="colorsys.rgb_to_hls", help="its dotted name")
    parser.add_argument("--device")
    options = parser.parse_args()
    try:
        function = inspect.unwrap(pkgutil.resolve_name(options.function))
        file = function.__code__.co_filename
    except (ImportError, AttributeError, ValueError):
        parser.error(f"{options.function!r} names no function that is written in Python")
    with sb.device(options.device):
        rows, dead = liveness(function), dead_stores(function)
    on_entry = {instruction.positions.lineno: live for instruction, live, _ in reversed(rows)}
    for line in sorted(filter(None, on_entry)):
        print(f"{line:5} {linecache.getline(file, line).rstrip():<60} {' '.join(sorted(on_entry[line]))}")
    print("never read:", ", ".join(f"{name} on line {line}" for line, name in dead) or "nothing")


if __name__ == "__main__":
    main()
