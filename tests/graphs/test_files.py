import networkx as nx
import numpy as np
import pytest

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
        "\n".join(nx.generate_edgelist(nx.cycle_graph(3, create_using=nx.DiGraph))),
    ],
)
def test_an_edge_list_as_people_save_it(saved, text):
    assert files.edges(path=saved(text), directed=True).edges() == [[0, 1], [1, 2], [2, 0]]


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (files.matrix, "", "no rows of numbers"),
        (files.matrix, "0.5,0.5\n1\n", "line 2 has 1 values, but line 1 has 2"),
        (files.matrix, "0.5,O.5\n0.5,0.5\n", "line 1 has 'O.5'"),
        (files.matrix, "1,1/0\n0,1\n", "line 1 has '1/0'"),
        (files.matrix, "0,1\n0.5,0.5\n0.5,0.5\n", "no header or labels"),
        (files.matrix, "0.5,0.4\n0.5,0.5\n", "not doubly stochastic: row 0"),
        (files.matrix, "1\n".encode("utf-16"), "UTF-8"),
        (files.edges, "0,1\n1,2,0.5\n", "line 2 should have two node ids"),
        (files.edges, "0;1\n1;1.000\n", "line 2 has '1.000'"),
        (files.edges, "0,1\nb,c\n", "line 2 has 'b'"),
        (files.edges, "#REF!,#N/A\n0,1\n", "line 1 has '#REF!'"),
        (files.edges, "0 1\n2 3\n", "disconnected"),
    ],
)
def test_bad_files_are_named_with_the_cause(saved, reader, content, message):
    with pytest.raises(DminimaxError, match=f"graph.csv: .*{message}"):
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
        (lambda: files.edges(path="absent.txt"), "absent.txt: cannot read"),
        (lambda: files.sequence(paths="a.csv"), "^paths must be a list"),
        (lambda: files.networkx(generator="peterson_graph"), "did you mean petersen_graph"),
        (lambda: files.networkx(generator="read_gml"), "not in networkx.generators"),
        (lambda: files.networkx(generator="wheel_graph"), "^args .* missing .* 'n'"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(DminimaxError, match=message):
        make()
