"""What other programs write: it reads as the graph that was meant, or the message says what it is."""

import io
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest
from graph.listing import edges_of

import samebits as sb

AB_BC = [("a", "b"), ("b", "c")]
BOTH_WAYS = [("a", "b"), ("b", "a"), ("b", "c"), ("c", "b")]
NUMBERED = [(5, 6), (6, 7)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Source,Target,Type,Id,Label\na,b,Undirected,0,\nb,c,Undirected,1,\n", BOTH_WAYS),
        ('from;to;type\na;b;"mutual"\nb;c;DIRECTED\n', BOTH_WAYS[:3]),
        ("link_id,from_node_id,to_node_id,directed\n1,5,6,0\n2,6,7,1\n", [(5, 6), (6, 5), (6, 7)]),
        ("a -- b\nb -- c\n", BOTH_WAYS),
        ("a <-> b 2\nb -> c 3\n", [("a", "b", 2), ("b", "a", 2), ("b", "c", 3)]),
        ('"V1" "V2"\n"1" 5 6\n"2" 6 7\n', NUMBERED),
        ("  source target\n0      a      b\n1      b      c\n", AB_BC),
        (",index,x,y\n0,3,5,6\n1,8,6,7\n", NUMBERED),
        ("edge_id,x,y\n1,5,6\n2,6,7\n", NUMBERED),
        ("No.,from,to\n1,a,b\n2,b,c\n", AB_BC),
        ("# target,source\n6,5\n7,6\n", NUMBERED),
        ("osmid,u,v,key\n99,5,6,0\n99,6,7,0\n", NUMBERED),
        ("head\trelation\ttail\na\tknows\tb\nb\tlikes\tc\n", AB_BC),
        ("date,sender,receiver\n2020-01-01,a,b\n2020-01-02,b,c\n", AB_BC),
        ("start,end,from,to\n1,5,a,b\n2,6,b,c\n", AB_BC),
        ("source_name,source_id,target_id,target_name\na,1,2,b\nb,2,3,c\n", AB_BC),
        ("SOURCE_PAGE,TARGET_PAGE\na,b\nb,c\n", AB_BC),
        ("from,to,year\na,b,1999\nb,c,2001\n", AB_BC),
        ("from,to,type\na,b,1\nb,c,2\n", AB_BC),
        ("from,to,time\na,b,1600000123\nb,c,1600000456\n", AB_BC),
        ("# SRC DST UNIXTS\n5 6 1082040961\n6 7 1082155839\n", NUMBERED),
        ("from,to,time\na,b,12\n", [("a", "b", 12)]),
        ("1 2 1000000000\n", [(1, 2, 1e9)]),
        ("Zoe\u0308,b\nb,Zo\xeb\nb,Noe\u0308l\n", [("Zo\xeb", "b"), ("b", "Noe\u0308l"), ("b", "Zo\xeb")]),
    ],
)
def test_the_graph_that_was_meant(read, content, expected):
    graph = read(content)
    assert edges_of(graph) == expected
    assert graph.directed == (expected is not BOTH_WAYS)
    assert sb.graph.shortest_paths(graph, expected[0][0], device="reference")[graph.position(expected[0][1])]


def test_directions_are_read_to_the_end_unless_they_are_overridden(read, monkeypatch):
    monkeypatch.setattr("samebits.graph.files.table._BLOCK_BYTES", 500)
    content = "Source,Target,Type\n" + "".join(f"{n},{n + 1},Undirected\n" for n in range(300))
    assert not read(content, columns=("Target", "Source")).directed
    assert read(content, directed=True).edge_count == 300
    assert read(content + "0,9,Directed\n").edge_count == 601
    with pytest.raises(sb.FormatError, match="302: field 3 is 'road', where a direction"):
        read(content + "0,9,road\n")


def test_a_label_is_found_in_either_spelling(read):
    graph = read("No\xebl,Zoe\u0308\n")
    assert [graph.position(label) for label in ("Noe\u0308l", "Zo\xeb", "Zoe\u0308")] == [0, 1, 1]


def test_ldbc_s_properties_say_undirected(read, tmp_path):
    (tmp_path / "social.properties").write_text("# social\ngraph.social.directed = false\n")
    assert not read("1 2\n", "social.e").directed


@pytest.mark.parametrize(
    ("content", "column"),
    [("1 2 1082040961\n2 3 1082155839\n", 2), ("from,to,road,km\n1,2,E6,5\n2,3,E4,7\n", 3)],
)
def test_doubtful_weights_stop_only_what_needs_them(read, content, column):
    graph = read(content)
    assert not graph.weighted and sb.graph.bfs(graph, 1, device="reference").tolist() == [0, 1, 2]
    with pytest.raises(sb.FormatError, match=rf"(?s)may hold the weights.*columns=\(0, 1, {column}\)"):
        sb.graph.shortest_paths(graph, 1)
    assert read(content, columns=(0, 1, column)).weighted


FIRST_TWO, NO_HEADER = {"columns": (0, 1)}, {"header": False}


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("employee,manager\nann,bo\ncy,bo\ndi,cy\n", "may be a header", NO_HEADER),
        ("0,1\n10,20\n20,30\n", "may be a header", NO_HEADER),
        (",0,1\n0,5,6\n1,6,7\n", "header that pandas writes", {"header": True}),
        ("0,1\nann,bo\nbo,cy\n", "header that pandas writes", {"header": True}),
        ("0,1,2\n1,2,0.5\n2,3,1.0\n", "header that pandas writes", NO_HEADER),
        ("5 4\n1 2\n2 3\n3 4\n4 5\n", "counts of nodes and edges", {"header": True}),
        ("4 4 3\n1 2 1\n2 3 1\n3 4 1\n", "counts of nodes and edges", {"header": True}),
        ("3\n1 2\n2 3\n", "line of counts", None),
        ("0,1,2\n1,1,3\n2,2,3\n3,3,1\n", "columns 1 and 2", FIRST_TWO),
        ("0,ann,bo\n1,bo,cy\n", "columns 1 and 2", FIRST_TWO),
        ("900 4 6\n900 1 9\n920 6 1\n", "columns 1 and 2", FIRST_TWO),
        ("2020-01-01,ann,bo\n2020-01-02,cy,di\n", "columns 1 and 2", FIRST_TWO),
        ("id,user_id,friend_id\n1,10,20\n2,10,30\n", "columns 1 and 2", FIRST_TWO),
        ("ROAD,A,B,lanes\n7,10,20,2\n9,20,30,1\n", "columns 1 and 2", FIRST_TWO),
        ("ann knows bo\nbo knows cy\n", "columns 0 and 2", FIRST_TWO),
        ("1,knows,2\n2,knows,3\n", "columns 0 and 2", FIRST_TWO),
        ("secs,start stop,end stop\n300,72,505\n", "columns 1 and 2", FIRST_TWO),
        ("2B,410,AER,2965,KZN,2990\n", "6 columns, and no header", FIRST_TWO),
        ("#ID\tGene A\tGene B\n9\t6\t2\n", "columns 1 and 2", FIRST_TWO),
        ("source,weight\nann,3\n", "targets are expected", FIRST_TWO),
        ('from,to,km\na,"b\nc",1\n', "quote is not closed", None),
        ("Id,Label,size\n1,ann,3\n", "table of nodes", FIRST_TWO),
        ("id,x,y\n1,0.5,0.2\n2,1.5,0.3\n", "fractions", FIRST_TWO),
        ("userId,movieId,rating\n1,1,4\n2,1,3\n", "bipartite", FIRST_TWO),
        ("% bip unweighted\n1 1\n1 2\n", "bipartite", None),
        ("% sym dynamic\n1 2 +1 5\n1 2 -1 9\n", "come and go", None),
        ("from,to\n1.23457E+11,5\n", "spreadsheet has rounded", {"labels": "text"}),
        ("0 1 1\n1 0 0\n1 0 0\n", "adjacency matrix", FIRST_TWO),
        ("x,y,z\n0,2,0\n2,0,1\n0,1,0\n", "adjacency matrix", FIRST_TWO),
        (",x,y\nx,1,2\ny,2,1\n", "adjacency matrix", None),
        ('"x" "y" "z"\n"x" 0 1 0\n"y" 1 0 1\n"z" 0 1 0\n', "adjacency matrix", None),
        ("1 2 3 4\n2 3\n3 1 4\n4\n", "adjacency list", None),
        ("0 1 3\n1 0 2\n2 1 3\n3 2 0\n", "adjacency list", FIRST_TWO),
        ("a: b\nb: c\n", "adjacency list", FIRST_TWO),
        ("a\tb,c\nb\tc\nc\ta\n", "adjacency list", FIRST_TWO),
        ("a <- b\n", "where a direction", None),
        ("%%MatrixMarket matrix coordinate integer general\n% 5 5 2\n1 1 1\n1 1 7\n", "commented out", None),
        ("c a formula\np wcnf 2 1 9\n1 2 0\n", "logical formula", None),
        ("p hs 3 1\n1 2\n", "hypergraph", None),
        ("% social\n*Vertices 2\n*Edges\n1 2\n", "Pajek", None),
        ("graph [\n  node [\n", "GML", None),
        ('{"source":1,"target":2}\n', "JSON", None),
        ("[" + "[1, 2], " * 50_000 + "[2, 3]]", "JSON", None),
        ("(1, 2)\n(2, 3)\n", "list of pairs", None),
        ("digraph g {\n", "DOT", None),
        ("<?xml version='1.0'?>\n", "XML", None),
        ("<!DOCTYPE html>\n", "web page", FIRST_TWO),
        ("<NUMBER OF ZONES> 24\n", "TNTP", None),
        (pickle.dumps([(1, 2)]), "pickle", None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_the_message_names_what_else_it_may_be(read, content, message, remedy):
    with pytest.raises(sb.FormatError, match=message):
        read(content)
    if remedy:
        assert read(content, **remedy).edge_count


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (["edges.csv", "README"], "2 files, not of one: .*README"),
        (["xl/workbook.xml", "a"], "Excel workbook"),
    ],
)
def test_archives(read, members, message):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name in members:
            archive.writestr(name, "1 2\n")
    with pytest.raises(sb.FormatError, match=message):
        read(stream.getvalue())


def test_binary_files(read):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("edges.txt"))
    np.save(saved := io.BytesIO(), np.eye(2))
    for stream, message in [(packed, "tar archive"), (saved, "NumPy array")]:
        with pytest.raises(sb.FormatError, match=message):
            read(stream.getvalue())


def test_advice_is_for_the_field_at_fault(read):
    for row, is_about_weights in [("Total,,3", False), ("c,d,", True), ("c,d", False)]:
        with pytest.raises(sb.FormatError) as caught:
            read(f"from,to,km\na,b,1\nb,c,2\n{row}\n")
        assert ("without weights" in caught.value.fix) == is_about_weights


@pytest.mark.parametrize("spelling", ["{}", "n{}"])
def test_ordinary_edge_lists_raise_no_doubt(read, spelling):
    draw = random.Random(0).randrange
    for count in (1, 2, 3, 4, 9, 250):
        numbers = range(1, count + 1)
        scattered = [(draw(count + 3), draw(count + 3)) for _ in numbers]
        paths_and_trees = [[(n, end(n)) for n in numbers] for end in (lambda n: n + 1, draw)]
        for pairs in (scattered, sorted(scattered), [(0, n) for n in numbers], *paths_and_trees):
            for weight in ("", ",{}", ",{}.5"):
                rows = [",".join(map(spelling.format, pair)) + weight.format(1 + draw(9)) for pair in pairs]
                graph = read("\n".join(rows))
                assert (graph.edge_count, graph.weighted) == (count, bool(weight))


@pytest.mark.parametrize("row", ["{},{}", "{} {}", "{}\t{}\t0.05", '"{}";"{}"', "{},{},09:05"])
@pytest.mark.parametrize("least_kernel_blocks", [1, 1000])
def test_leading_zeros_count_wherever_they_are(read, monkeypatch, row, least_kernel_blocks):
    monkeypatch.setattr("samebits.graph.files.table._BLOCK_BYTES", 500)
    monkeypatch.setattr("samebits.graph.files.table._LEAST_KERNEL_BLOCKS", least_kernel_blocks)
    plain = [(str(n % 50), str(n * n % 41 + 3)) for n in range(400)]

    def content(*odd):
        return "".join(row.format(*edge) + "\n" for edge in [*plain[:300], *odd, *plain[300:]])

    assert read(content()).nodes.tolist() == list(range(50))
    for edge in [("007", "3"), ("3", "00"), ("0x10", "3")]:
        assert set(read(content(edge)).nodes) == {*map(str, range(50)), *edge}
    assert len(read(content(("007", "3")), labels="integer").nodes) == 50


def test_leading_zeros_in_a_list_of_nodes(read, tmp_path):
    (tmp_path / "g.v").write_text("1\n2\n02\n")
    assert read("1 2\n", "g.e").nodes.tolist() == ["02", "1", "2"]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('"from","to"\n"US","CA"\n"CA",NA\n', 3),
        ('"US" "NA"\nNA "US"\n', 1),
        ("from,to\nann,bo\nbo,NA\ncy,NA\n", 3),
        ("1,NA\n2,NA\n", 1),
        ("from,to\n" + "".join(f"n{n},n{n + 1}\n" for n in range(300)) + "NA,n1\n", 302),
    ],
    ids=range(5),
)
def test_a_missing_end_is_no_node(read, content, line):
    with pytest.raises(sb.FormatError, match="missing value") as caught:
        read(content)
    assert caught.value.where.line == line
    assert "NA" in read(content, labels="text").nodes


@pytest.mark.parametrize("content", ["from,to\nNA,ZA\n", '"from","to","note"\n"NA","ZA",NA\n', "NA,b\nb,c\n"])
def test_na_may_be_a_label(read, content):
    assert "NA" in read(content).nodes


@pytest.mark.parametrize("content", ["a,b,NA\nb,c,1\nc,a,2\n", "from,to,km\na,b,NA\nb,c,NA\nc,a,2\n"])
def test_a_missing_weight_is_named(read, content):
    with pytest.raises(sb.FormatError, match="field 3 is 'NA'"):
        read(content)
    assert read(content, columns=(0, 1)).edge_count == 3


def test_a_konect_file_that_was_cut(read):
    whole = "% asym unweighted\n% 3 4 4\n1 2\n2 3\n3 4\n"
    assert read(whole).edge_count == 3
    with pytest.raises(sb.FormatError, match="ends after 2 of 3 edges"):
        read(whole[:-4])


def test_pandas_header_above_small_integers(read):
    def lines(edges):
        return "".join(f"{source},{target}\n" for source, target in edges)

    ring = [(n, (n + step) % 12) for n in range(12) for step in (1, 2)]
    for rows in (lines(ring), lines(np.add(ring, 1)), lines(np.add(ring, 0.0)[3:])):
        with pytest.raises(sb.FormatError, match="header that pandas writes"):
            read("0,1\n" + rows)
    for edges in (ring, ring + ring, [(n, n + 1) for n in range(30)], [(n // 2, n + 1) for n in range(30)]):
        assert read(lines(edges)).edge_count == len(edges)


def test_masked_edges_are_refused():
    assert sb.graph.from_edges(np.ma.masked_less([1, 2], 0), [3, 4]).edge_count == 2
    with pytest.raises(sb.LaunchError, match="`weights` is a masked array"):
        sb.graph.from_edges([1, 2], [3, 4], np.ma.masked_less([1.0, -999.0], 0))
