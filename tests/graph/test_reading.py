"""Graph files as people have them: each spelling of one graph reads alike, and each fault names its line."""

import bz2
import gzip
import io
import lzma
import pickle
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from graph.listing import edges_of

import samebits as sb

pyarrow = pytest.importorskip("pyarrow")


PLAIN = [(1, 2), (2, 70), (70, 1)]
WEIGHTED = [(1, 2, 0.5), (2, 70, 3.0), (70, 1, 0.0)]
NAMED = [("Ann Lee", "Bo"), ("Bo", "Zoë"), ("Zoë", "Ann Lee")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1 2\n2 70\n70 1\n", PLAIN),
        ("\ufeff1\t2\r\n2\t70\r\n70\t1", PLAIN),
        ("1,2\r2,70\r70,1\r", PLAIN),
        ("# a graph\n\n  1   2 \n \t\n% more\n2\t70\n#3 4\n70 1 # back\n\n", PLAIN),
        ("1 2 # first\n2 70\n+70 1\n", PLAIN),
        (b"# Z\xfcrich\n1 2\n# Gen\xe8ve\n2 70\n70 1\n", PLAIN),
        ("sep=;\na;b\n1;2\n;\n2;70\n70;1\n", PLAIN),
        ("1|2\n2|70\n70|1\n", PLAIN),
        ('"x", "y"\n"1", "2"\n2 , 70\n70, 1\n', PLAIN),
        ("1,2,\n2,70,\n70,1,\n", PLAIN),
        ("From Node\tTo Node\n1\t2\n2\t70\n70\t1\n", PLAIN),
        (",source,target\n0,1,2\n1,2,70\n2,70,1\n", PLAIN),
        ("target,source\n2,1\n70,2\ntarget,source\n1,70\n", PLAIN),
        ("1.0e+00 2.000e+00\n2.0 7.0e+01\n70 1.\n", PLAIN),
        ("a,,b\n1,,2\n2,,70\n70,,1\n", PLAIN),
        ("1 -> 2\n2 -> 70\n70 -> 1\n", PLAIN),
        ("1 2 {}\n2 70 {'color': 'red'}\n70 1 {}\n", PLAIN),
        ("1 2 road\n2 70 rail\n70 1 road\n", PLAIN),
        ("1 2 0.5\n2 70 3\n70 1 0\n", WEIGHTED),
        ("1 2 .5 1999\n2 70 3e0 2000\n70 1 0 2001\n", WEIGHTED),
        ("id,friend,km\n1,2,.5\n2,70,3\n70,1,0\n", WEIGHTED),
        (",a,b,km\n0,1,2,.5\n1,2,70,3\n2,70,1,0\n", WEIGHTED),
        ("1;2;0,5\n2;70;3\n70;1;0\n", WEIGHTED),
        ("Source,Target,Type,Id,Weight\n1,2,a,0,.5\n2,70,b,1,3\n70,1,c,2,0\n", WEIGHTED),
        ("1 2 {'weight': 0.5}\n2 70 {'a': 1, 'weight': 3, 'b': 2}\n70 1 {'weight': np.int64(0)}\n", WEIGHTED),
        ("Ann Lee,Bo\nBo,Zoë\nZoë,Ann Lee\n", NAMED),
        ("From\tTo\nAnn Lee\tBo\n# Bo\tAl\nBo\tZoë\nZoë\tAnn Lee\n", NAMED),
        ('#source target\n"Ann Lee" Bo\nBo   Zoë\nZoë "Ann Lee"\n', NAMED),
        ('node1,node2\n"Ann Lee", Bo\nBo ,Zoë\nZoë, "Ann Lee"\n', NAMED),
        ('"a, b","say ""hi"""\nNA,null\n"#x",y\n', [("#x", "y"), ("NA", "null"), ("a, b", 'say "hi"')]),
        ("u v\nv w\n", [("u", "v"), ("v", "w")]),
        ("node1 node2\nnode3 node4\n", [("node1", "node2"), ("node3", "node4")]),
        ("c d\np q\n", [("c", "d"), ("p", "q")]),
        ("02134,7\n7,007\n", [("02134", "7"), ("7", "007")]),
        ("who,whom,times\nann,bo,2\n", [("ann", "bo", 2.0)]),
        ("1,tea\n2,jam\n", [("1", "tea"), ("2", "jam")]),
        ("9007199254740993 -5\n", [(9007199254740993, -5)]),
        ("# Undirected graph: x\n# Nodes: 2 Edges: 2\n1 2\n2 2\n", [(1, 2), (2, 1), (2, 2)]),
        ("", []),
        ("# nothing\n\n", []),
        ("source,target", []),
        ("c roads\np sp 3 2\nc 1 2 3\na 1 2 5\n\na  1\t2 4\n", [(1, 2, 4.0), (1, 2, 5.0)]),
        ("p tw 3 1\r\nc 1\r\n3 1\r\n", [(1, 3), (3, 1)]),
        ("p edge 3 1\nn 1 5\ne 3 1\n", [(1, 3), (3, 1)]),
        ("p sp 1 0\n", []),
        ("\ufeff%%MatrixMarket matrix coordinate pattern general\r\n%\r\n\r\n 2 2 1\r\n% x\r\n2 1", [(2, 1)]),
    ],
)
def test_spellings(read, content, expected):
    assert edges_of(read(content)) == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1 2\n", {"directed": False}, [(1, 2), (2, 1)]),
        ("% sym unweighted\n1 2\n", {"directed": True}, [(1, 2)]),
        ("p tw 2 1\n1 2\n", {"directed": True}, [(1, 2), (2, 1)]),
        ("who,whom\na,b\n", {"header": True}, [("a", "b")]),
        ("from,to\n", {"header": False}, [("from", "to")]),
        ("a,b,c,d\n1,2,3,4\n", {"columns": ("d", 0, "b")}, [(4, 1, 2.0)]),
        ("1 2 3\n", {"columns": [0, 1]}, [(1, 2)]),
        ("1 2 0,5\n", {"decimal": ","}, [(1, 2, 0.5)]),
        ("1;2;1.250\n", {"decimal": "."}, [(1, 2, 1.25)]),
        ("1:2\n", {"separator": ":"}, [(1, 2)]),
        ("1 2\n2 x\n", {"labels": "text"}, [("1", "2"), ("2", "x")]),
        ("01 02\n", {"labels": "integer"}, [(1, 2)]),
        ("é,ü\r\n".encode("utf-16"), {"encoding": "utf-16"}, [("é", "ü")]),
    ],
)
def test_options(read, content, options, expected):
    assert edges_of(read(content, **options)) == expected


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_matrix_market_reads_as_in_scipy(tmp_path, symmetry):
    matrix = scipy.sparse.random_array((30, 30), density=0.1, rng=0)
    matrix = {"general": matrix, "symmetric": matrix + matrix.T, "skew-symmetric": matrix - matrix.T}[
        symmetry
    ]
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix, symmetry=symmetry)
    graph, entries = sb.graph.read(tmp_path / "a.mtx"), scipy.io.mmread(tmp_path / "a.mtx")
    assert edges_of(graph) == sorted(zip(entries.row + 1, entries.col + 1, entries.data, strict=True))
    assert (graph.nodes.tolist(), graph.directed) == (list(range(1, 31)), symmetry != "symmetric")


def zipped(content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("edges.txt", content)
    return stream.getvalue()


def zstandard(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped, zstandard])
def test_compressed_files(read, pack):
    packed = pack(b"1 2\n2 70\n70 1\n")
    assert edges_of(read(packed)) == PLAIN
    with pytest.raises(sb.FormatError, match="cannot unpack"):
        read(packed[:-7])


def test_ldbc_vertices_without_edges(read, tmp_path):
    (tmp_path / "social.v").write_text("1\n2\n9\n")
    assert read("1 2 0.5\n", "social.e").nodes.tolist() == [1, 2, 9]


@pytest.mark.parametrize("spelling", ["{}", "{}000000007", "n{}"])
def test_many_blocks(read, monkeypatch, spelling):
    monkeypatch.setattr("samebits.graph.files.table._BLOCK_BYTES", 2000)
    labels = [
        [spelling.format(end) for end in row] for row in np.random.default_rng(0).integers(1, 900, (3000, 2))
    ]
    lines = [" ".join(row) for row in labels]
    lines[1500:1500] = ["", "# halfway"] + [""] * 5000
    kind = str if spelling[0] == "n" else int
    assert edges_of(read("\n".join(lines))) == sorted((kind(a), kind(b)) for a, b in labels)
    lines[7777] = "5"
    with pytest.raises(sb.FormatError, match=r"graph\.txt:7778: the line has 1 field, not 2"):
        read("\n".join(lines))


BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("1 2\n\n# x\n3\n", 4, "1 field, not 2"),
        ("1 2\n3 4 5\n6 7\n", 2, "3 fields, not 2"),
        ("1 2\nx y\n", 2, "field 1 is 'x', where an integer"),
        ("1 x\n2 3\n4 5\n", 1, "field 2 is 'x'"),
        ("1,2\n#N/A,3\n4,5\n", 2, "field 1 is '#N/A'"),
        ("#REF!,3\n1,2\n4,5\n", 1, "field 1 is '#REF!'"),
        ("1 2\n3 4.5\n", 2, "field 2 is '4.5'"),
        ("1 2\n3 99999999999999999999\n", 2, "fits 64 bits"),
        ("a,b,1\nb,c,heavy\n", 2, "field 3 is 'heavy', where a number"),
        ("a,b,\nb,c,2\n", 1, "field 3 is empty"),
        ("1 2 heavy\n2 3 4\n", 1, "field 3 is 'heavy'"),
        ("1 2 0,5\n", 1, "field 3 is '0,5'"),
        ("1;2;0,5\n2;3;1.000\n", 2, "field 3 is '1.000'"),
        ("1;2;5\n2;3;1.250\n", 2, "decimals or thousands"),
        ("Route,\nfrom,to\na,b\n", 1, "header, on line 2"),
        ("a,b\nc,\n", 2, "field 2 is empty"),
        ('a,b\nc,"d\ne,f\n', 2, "quote"),
        ("a,b\n#c,d\n", 2, "may be a comment"),
        ("#c,d\na,b\n", 1, "may be a comment"),
        ("Roads\nfrom,to\n1,2\n", 1, "start a title or a comment with #"),
        (b"a,b\nZ\xfcrich,b\n", 2, "not UTF-8"),
        ("1 2\n".encode("utf-16"), 1, "utf-16"),
        ("x" * 200_000, 1, "longer than"),
        ("# Nodes: 3 Edges: 3\n1 2\n2 3\n", 3, "ends after 2 of 3 edges"),
        (BANNER, 1, "ends before"),
        (BANNER + "2 2\n", 2, "no counts"),
        (BANNER + "2 3 0\n", 2, "2 rows but 3 columns"),
        (BANNER + "2 2 2\n1 1 1\n", 3, "ends after 1 of 2"),
        (BANNER + "2 2 2\n1 1 1\n2 2", 4, "2 fields, not 3"),
        (BANNER + "2 2 1\n1 1 1\n\n2 2 1\n", 5, "2 edges, not 1"),
        (BANNER + "2 2 2\n1 1 1\n% x\n0 2 1\n", 5, "leaves the declared nodes"),
        (BANNER + "2000000000 2000000000 1\n1 1 1\n", 2, "declares 2,000,000,000 nodes"),
        (BANNER.replace("real", "complex") + "1 1 0\n", 1, "`complex`"),
        (BANNER.replace("coordinate", "array") + "1 1\n5\n", 1, "`array`"),
        ("p sp 2 99999999999999\na 1 2 3\n", 1, "declares"),
        ("p sp -2 1\na 1 2 3\n", 1, "no counts"),
        ("p sp 2 2\na 1 2 3\nx 1 2 3\n", 3, "field 1 is 'x'"),
        ("p tw 2 1\n1 3\n", 2, "leaves the declared nodes"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_faults_name_their_line(read, content, line, message):
    with pytest.raises(sb.FormatError, match=message) as caught:
        read(content)
    assert caught.value.where.line == line


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr("samebits.graph.files.table._BLOCK_BYTES", 300)
    monkeypatch.setattr("samebits.graph.files.labels._LEAST_HASHED", 1)


@pytest.mark.parametrize("first_label", ["0", "1234567890123456"])
def test_the_kernel_reads_numbers_as_python_does(read, as_if_large, monkeypatch, first_label):
    random = np.random.default_rng(0)
    labels = random.integers(0, 10 ** random.integers(1, 10, (3000, 2)))
    weights = [f"{w:.{n % 7}f}" for n, w in enumerate(random.normal(0, 10.0 ** (np.arange(3000) % 8)))]
    rows = [[*map(str, ends), weight] for ends, weight in zip(labels, weights, strict=True)]
    rows[0][0] = first_label
    odd_weights = ["1e-3", ".5", "5.", "-0", "0.1234567890123456789", "9007199254740993", "inf", "+2"]
    for n, weight in enumerate(odd_weights):
        rows[100 * n + 150][2] = weight
    for n, label in enumerate(["2147483648", "-7", "12345678", "12345678901234567", "9223372036854775807"]):
        rows[100 * n + 2000][1] = label
    lines = [",".join(row) for row in rows]
    lines[1500] += "\n\n# a gap"
    left, by_arrow = [], sb.graph.files.table.Table._read
    monkeypatch.setattr(sb.graph.files.table.Table, "_read", lambda *args: left.append(0) or by_arrow(*args))
    assert edges_of(read("\n".join(lines))) == sorted((int(a), int(b), float(w)) for a, b, w in rows)
    assert len(left) < 20

    lines[2600] = "1,2"
    with pytest.raises(sb.FormatError, match=r"graph.txt:2603: the line has 2 fields"):
        read("\n".join(lines))


@pytest.mark.parametrize("quote", ["", '"'])
def test_text_labels_by_their_hashes(read, as_if_large, monkeypatch, quote):
    names = ["x" * length + end for length in range(1, 20) for end in ("", "a", "é")]
    edges = [tuple(pair) for pair in np.random.default_rng(0).choice(names, (400, 2)).tolist()]
    launch, calls = sb.graph.files.labels.launch_on_host, []

    def collide_at_first(kernel, *args, groups):
        launch(kernel, *args, groups=groups)
        if not calls:
            args[-1][:] &= 3
        calls.append(kernel)

    monkeypatch.setattr(sb.graph.files.labels, "launch_on_host", collide_at_first)
    content = "".join(f"{quote}{a}{quote},{quote}{b}{quote}\n" for a, b in edges)
    assert edges_of(read(content, header=False)) == sorted(edges)
    assert len(calls) == 4


def test_an_error_quotes_its_line_as_text(read):
    with pytest.raises(sb.FormatError) as caught:
        read(gzip.compress(b"1 2\n3 \x1b[2J\n"), "graph.gz")
    assert "\n    3 \\x1b[2J\n" in str(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize(
    ("name", "message"), [("a.gr", "problem line"), ("a.mtx", "banner"), ("a.gml", r"does not read \.gml")]
)
def test_a_name_that_promises_another_format(read, name, message):
    with pytest.raises(sb.FormatError, match=message):
        read("1 2\n", name)


@pytest.mark.parametrize(
    "options",
    [{"columns": (0,)}, {"columns": (0, 5)}, {"separator": "::"}, {"labels": str}, {"encoding": "nope"}],
    ids=str,
)
def test_bad_options(read, options):
    with pytest.raises(sb.LaunchError, match=next(iter(options)).rstrip("s")):
        read("1 2\n", **options)


def test_a_missing_file(tmp_path):
    with pytest.raises(sb.Error, match="No such file"):
        sb.graph.read(tmp_path / "absent.txt")
