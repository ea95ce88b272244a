"""Damaged kernels and damaged graph files give a result or an `sb.Error`."""

import ast
import gzip
import inspect
import random
import warnings

import numpy as np
import pytest
from frontend.snippets import define
from testing.races import corpus

import samebits as sb


def mutate(tree, rng):
    """Put one piece of a function's body in the place of another, or of a number at some edge."""
    sort = rng.choice([ast.expr, ast.expr, ast.stmt, ast.operator])
    nodes = [node for statement in tree.body for node in ast.walk(statement)]
    pieces = [node for node in nodes if isinstance(node, sort)]
    if not pieces:
        return
    old, new = rng.choice(pieces), rng.choice(pieces)
    if sort is ast.expr and rng.random() < 0.3:
        new = ast.Constant(rng.choice([0, -1, 2**31, 2**63, 1e400, 0.5, None, "sum", (), True]))
    elif sort is ast.operator:
        new = rng.choice(ast.operator.__subclasses__())()
    elif old in ast.walk(new):
        return
    for node in [tree, *nodes]:
        for name, value in ast.iter_fields(node):
            if value is old:
                setattr(node, name, new)
            elif isinstance(value, list):
                value[:] = [new if item is old else item for item in value]


def damaged_kernels(seed, count):
    rng = random.Random(seed)
    for name in rng.choices(sorted(corpus.CORPUS), k=count):
        kernel, make_arguments, options = corpus.CORPUS[name]
        (tree,) = ast.parse(inspect.getsource(kernel.__wrapped__)).body
        tree.decorator_list = []
        for _ in range(rng.randint(1, 3)):
            mutate(tree, rng)
        try:
            with warnings.catch_warnings(action="ignore"):
                function = define(ast.unparse(tree), **vars(corpus))[name]
        except SyntaxError:
            continue
        sizes = {key: value for key, value in options.items() if key != "max_steps"}
        yield sb.kernel(function), (*make_arguments(), rng.random() < 0.5), sizes


def test_damaged_kernels(seed=0, count=150):
    outcomes = set()
    for kernel, arguments, sizes in damaged_kernels(seed, count):
        try:
            outcomes.add(sb.check(kernel, *arguments, max_steps=100, **sizes).ok)
        except sb.Error as error:
            assert error.where and error.fix
            outcomes.add(type(error))
    assert outcomes >= {True, False, sb.CompileError}


FILES = {
    "a.txt": b"# edges\n1 2\n2 3\n3 10\n",
    "a.csv": b'from,to,weight\nOslo,"Bern, CH",1.5\nRome,Oslo,2e3\n',
    "a.tsv": b"1\t2\t0.5\r\n2\t3\t4\r\n",
    "a.mtx": b"%%MatrixMarket matrix coordinate real symmetric\n% c\n3 3 2\n2 1 0.5\n3 3 1\n",
    "b.mtx": b"%%MatrixMarket matrix array integer general\n2 2\n1\n0\n3\n4\n",
    "a.gr": b"c roads\np sp 3 2\na 1 2 7\na 2 3 9\n",
    "b.gr": b"p tw 4 2\n1 2\n3 4\n",
}
PIECES = [
    bytes([byte]) for byte in b'\0\xff\n\r\t ,;"#%-.0e9pac'
] + b"nan inf 1e999 \xef\xbb\xbf \xff\xfe".split()
PIECES += [b"", b"", b"9" * 10, b"9" * 19, b"9" * 5000, "²٣".encode()]


def damage(content, rng):
    at = rng.randrange(len(content) + 1)
    return content[:at] + rng.choice(PIECES) + content[at + rng.choice([0, 0, 1, 1, 3, 99]) :]


def test_damaged_graph_files(tmp_path, seed=0, count=200):
    pytest.importorskip("pyarrow")
    rng, refused = random.Random(seed), 0
    for name, content in rng.choices(list(FILES.items()), k=count):
        for _ in range(rng.randint(1, 3)):
            content = damage(content, rng)
        if rng.random() < 0.1:
            name, content = f"{name}.gz", damage(gzip.compress(content, mtime=0), rng)
        (tmp_path / name).write_bytes(content)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                nodes = sb.graph.read(tmp_path / name).nodes
            assert np.all(nodes[:-1] < nodes[1:]), content
        except sb.FormatError as error:
            assert name in str(error) and error.fix, content
            refused += 1
    assert count / 4 < refused < count
