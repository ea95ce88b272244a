"""Make a failing case smaller while it fails in the same way."""

import re
from dataclasses import replace

from fuzz.expressions import TYPES, spelt
from fuzz.tree import Node


def shrink(case, still_fails):
    """Greedy, to a local minimum. Each round goes on from where the last smaller case was found."""
    tried, position, improved = {case.script()}, 0, False
    while True:
        for number, smaller in enumerate(_smaller_cases(case)):
            if number < position or (script := smaller.script()) in tried:
                continue
            tried.add(script)
            if still_fails(smaller):
                case, position, improved = smaller, number, True
                break
        else:
            if not improved:
                return case
            position, improved = 0, False


def _smaller_cases(case):
    for variants in (_fewer_statements, _simpler_expressions):
        for body in _anywhere(case.body, variants):
            yield replace(case, body=body)
    for axis, (count, size) in enumerate(zip(case.threads, case.group_size, strict=True)):
        for fewer in (1, size, count // size // 2 * size, count // 2):
            if 0 < fewer < count:
                yield replace(case, threads=(*case.threads[:axis], fewer, *case.threads[axis + 1 :]))
    for name, text in case.kernel()[1].items():
        yield replace(case, arguments={**case.arguments, name: re.sub(r', "[CF]".*', ")", text)})
    yield replace(case, cpu=("host", case.cpu[1]))
    yield replace(case, cpu=(case.cpu[0], 0))
    yield replace(case, bounds="zero")


def _anywhere(node, variants):
    yield from variants(node)
    for position, child in enumerate(node.children):
        for other in _anywhere(child, variants):
            yield _spliced(node, position, [other])


def _spliced(node, position, replacements):
    return replace(node, children=(*node.children[:position], *replacements, *node.children[position + 1 :]))


def _fewer_statements(node):
    for position, child in reversed(list(enumerate(node.children))) if node.sort == "block" else ():
        yield _spliced(node, position, [])
        # The body of an exchange is free of races only between its syncs.
        for inner in child.children if not re.search("barrier|grid_sync", child.text) else ():
            if inner.sort == "block":
                yield _spliced(node, position, inner.children)


def _simpler_expressions(node):
    if node.sort in TYPES and (node.children or not re.fullmatch(r"[\w.]+\([01]\)", node.text)):
        yield from (Node(node.sort, f"{spelt(node.sort)}({number})") for number in (0, 1))
        yield from (inner for inner in _descendants(node) if inner.sort == node.sort)


def _descendants(node):
    for child in node.children:
        yield child
        yield from _descendants(child)
