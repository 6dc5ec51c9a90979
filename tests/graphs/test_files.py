import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io

from dminimax import graphs
from dminimax.errors import DminimaxError
from dminimax.graphs import files

W = [[0.75, 0.25], [0.25, 0.75]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="graph.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save


@pytest.mark.parametrize(
    "text",
    [
        "0.75,0.25\n0.25,0.75",
        "\ufeff0.75, 0.25\r\n\r\n0.25, 0.75\r\n,\r\n",
        "0,75;0,25;\n0,25;0,75;\n",
        '"0,75","0,25"\n"0,25","0,75"\n',
        "Our weights\n\n\t.75\t.25\n\t.25\t.75\n",
        "# by numpy\n7.5e-01   2.5e-01\n2.5e-01   7.5e-01  # last row\n",
        "3/4,1/4\n1/4,3/4\n",
        "0,1\n0.75,0.25\n0.25,0.75\n",
        '"","V1","V2"\n"1",0.75,0.25\n"2",0.25,0.75\n',
        ",b,a\na,0.25,0.75\nb,0.75,0.25\n",
    ],
)
def test_a_matrix_as_people_save_it(saved, text):
    assert files.matrix(path=saved(text)).matrix().tolist() == W


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n2 0\n",
        "Source,Target\n0,1\n1,2\n2,0\n",
        "Target,Source\n1,0\n2,1\n0,2\n",
        "0.0\t1.0\n1.0\t2.0\n2.0\t0.0",
        "0 1\n1,2\n2\t0\n",
        "dest,src\n1,0\n2,1\n0,2\n",
        "% a comment\n# FromNodeId\tToNodeId\n7\t30\n30\t400\n400\t7\n",
        "Our sites\nsite 2,site 10\nsite 10,site 11\nsite 11,site 2\n",
        "Id,Target,Source,Weight\n0,b,a,1\n1,c,b,1\n2,a,c,1\n",
        '"from" "to"\n"1" 1 2\n"2" 2 3\n"3" 3 1\n',
        "\n".join(nx.generate_edgelist(nx.cycle_graph(3, create_using=nx.DiGraph))),
    ],
)
def test_an_edge_list_as_people_save_it(saved, text):
    assert files.edges(path=saved(text), directed=True).edges() == [[0, 1], [1, 2], [2, 0]]


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (files.matrix, "", "is empty"),
        (files.matrix, "0.5,0.5\n1\n", "line 2 has 1 values, but line 1 has 2"),
        (files.matrix, "0.5,O.5\n0.5,0.5\n", "line 1 has 'O.5'"),
        (files.matrix, "1,1/0\n0,1\n", "line 1 has '1/0'"),
        (files.matrix, "1,0\n0.5,0.5\n0.5,0.5\n", "must be square"),
        (files.matrix, "0.5,0.4\n0.5,0.5\n", "not doubly stochastic: row 0"),
        (files.matrix, "1\n".encode("utf-16"), "UTF-8"),
        (files.edges, "0 1\n1 2\n2\n", "line 3 should have two node ids"),
        (files.edges, "0,0,1\n1,1,2\n2,2,0\n", "first column may number the rows"),
        (files.edges, "0,1,1\n1,0,1\n1,1,0\n", "adjacency matrix"),
        (files.edges, "0;2\n1;1.000\n", "line 2 has '1.000'"),
        (files.edges, "0 1\n1 2\n2 c\n", "line 3 has 'c'"),
        (files.edges, "#REF!,#N/A\n0,1\n1,2\n", "line 1 has '#REF!'"),
        (files.edges, "0 1\n2 3\n", "disconnected"),
    ],
)
def test_bad_files_are_named_with_the_cause(saved, reader, content, message):
    with pytest.raises(DminimaxError, match=f"graph.csv.*{message}"):
        reader(path=saved(content))


def test_a_sequence_from_files_or_inline(saved):
    paths = [saved("1,0\n0,1", "a.csv"), saved("3/4,1/4\n1/4,3/4", "b.csv")]
    inline = files.sequence(matrices=[np.eye(2).tolist(), W])
    assert files.sequence(paths=paths).fingerprint == inline.fingerprint
    assert inline.matrix(3).tolist() == W
    with pytest.raises(DminimaxError, match=r"c\.csv: it has 1 nodes"):
        files.sequence(paths=[*paths, saved("1", "c.csv")])


def test_networkx_generators_are_seeded():
    def regular(args, seed):
        return files.networkx(generator="random_regular_graph", args=args, seed=seed).fingerprint

    assert regular([4, 12], 1) == regular({"d": 4, "n": 12}, 1) != regular([4, 12], 2)
    cycle = files.networkx(generator="cycle_graph", args=[6])
    assert cycle.fingerprint == graphs.ring(6).fingerprint


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: files.matrix(), "^path is needed"),
        (lambda: files.matrix(path="w.csv", weights=W), "cannot both be given"),
        (lambda: files.edges(path="absent.txt"), "cannot read absent.txt"),
        (lambda: files.sequence(paths="a.csv"), "^paths must be a list"),
        (lambda: files.networkx(generator="peterson_graph"), "did you mean petersen_graph"),
        (lambda: files.networkx(generator="read_gml"), "not in networkx.generators"),
        (lambda: files.networkx(generator="wheel_graph"), "^args .* missing .* 'n'"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(DminimaxError, match=message):
        make()


def by_pandas(G, path, rng):
    frame = nx.to_pandas_edgelist(G)
    frame.columns = [["source", "target"], ["From", "To"], [0, 1]][rng.integers(3)]
    index = frame.columns[0] == 0 or bool(rng.integers(2))
    frame.to_csv(path, index=index, sep=rng.choice(list(",;\t")))


WRITERS = {
    "edges.txt": lambda G, path, rng: nx.write_edgelist(G, path, data=bool(rng.integers(2))),
    "edges.txt.gz": lambda G, path, rng: nx.write_edgelist(G, path, delimiter="\t", data=False),
    "edges.csv": by_pandas,
    "edges.xlsx": lambda G, path, rng: nx.to_pandas_edgelist(G).to_excel(path),
    "graph.graphml": lambda G, path, rng: nx.write_graphml(G, path),
    "graph.gml": lambda G, path, rng: nx.write_gml(G, path),
}
NAMES = [int, lambda i: i + 1, lambda i: 37 * i + 5, "site-{}".format]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", WRITERS)
def test_a_random_graph_reads_back_with_its_labels(tmp_path, name, seed):
    G, label = nx.connected_watts_strogatz_graph(12, 4, 0.5, seed=seed), NAMES[seed % 4]
    WRITERS[name](nx.relabel_nodes(G, label), tmp_path / name, np.random.default_rng(seed))
    graph = files.edges(path=tmp_path / name)
    assert graph.fingerprint == graphs.from_networkx(G).fingerprint
    assert graph.labels == (None if label is int else [str(label(node)) for node in range(12)])


@pytest.mark.parametrize("seed", range(24))
def test_a_random_matrix_reads_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 7))
    shuffles = [np.eye(n), np.roll(np.eye(n), 1, 0), np.eye(n)[rng.permutation(n)]]
    weights = np.tensordot(rng.dirichlet([3, 3, 3]), shuffles, 1)
    labels = [f"site{i}" for i in range(n)] if seed % 3 else None
    pd.DataFrame(weights, labels, labels).to_csv(
        path := tmp_path / "W.csv",
        header=bool(seed & 1),
        index=bool(seed & 2),
        **[{"sep": ","}, {"sep": ";", "decimal": ","}, {"sep": "\t"}][seed // 8],
    )
    np.testing.assert_allclose(files.matrix(path=path).matrix(), weights, atol=1e-12)


def test_matrix_market_files(tmp_path):
    ring, path = graphs.ring(5), tmp_path / "graph.mtx"
    scipy.io.mmwrite(path, ring.matrix().numpy())
    np.testing.assert_allclose(files.matrix(path=path).matrix(), ring.matrix())
    scipy.io.mmwrite(path, nx.to_scipy_sparse_array(nx.cycle_graph(5)), field="pattern")
    path.write_text(path.read_text()[1:])  # as Network Repository has it
    assert files.edges(path=path).fingerprint == ring.fingerprint


def test_a_first_line_that_may_be_a_header_stays_an_edge(saved):
    with pytest.warns(UserWarning, match="header that pandas writes"):
        assert [0, 1] in files.edges(path=saved("0,1\n0,2\n2,1\n")).edges()


def test_labels_that_are_digits_in_text_sort_as_numbers():
    graph = graphs.from_networkx(nx.relabel_nodes(nx.cycle_graph(12), str))
    assert graph.fingerprint == graphs.ring(12).fingerprint


@pytest.mark.parametrize("counts", ["4", "4 4"])
def test_an_edge_list_may_start_with_its_counts(tmp_path, counts):
    (file := tmp_path / "ring.edges").write_text(f"{counts}\n0 1\n1 2\n2 3\n3 0\n")
    assert files.edges(path=str(file)).edges() == graphs.ring(4).edges()
    file.write_text("4 3\n0 1\n1 2\n2 3\n")
    with pytest.raises(DminimaxError, match="line 1 may be an edge, or may count the nodes"):
        files.edges(path=str(file))
