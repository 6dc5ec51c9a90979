from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from dminimax import data
from dminimax.data.schema import describe, unite
from dminimax.errors import DminimaxError


def everything(samples):
    return samples.take(range(len(samples)))


def labelled(labels):
    return lambda: TensorDataset(torch.randn(len(labels), 2), torch.tensor(labels))


@pytest.fixture
def sites(write):
    """Three nodes' tables, of unlike sizes, classes and column order."""
    rng = np.random.default_rng(0)
    values = [rng.normal([1e9 + node, 0], size=(size, 2)) for node, size in enumerate([5, 3000, 9])]
    write("0.csv", "a,b,label\n" + "".join(f"{a},{b},dog\n" for a, b in values[0]))
    write("1.csv", "B,label,A\n" + "".join(f"{b},cat,{a}\n" for a, b in values[1]))
    path = write("2.csv", "a,b,label\n" + "".join(f"{a},{b},emu\n" for a, b in values[2]))
    test_path = write("test.csv", "a,b,label\n1e9,0,cat\n1e9,1,emu\n")
    return values, {
        "path": path.replace("2.csv", "{node}.csv"),
        "test_path": test_path,
        "classes": ["cat", "dog", "emu"],
    }


def test_local_tables_share_class_names_and_standardisation(load, sites):
    values, options = sites
    shards = load(data.table, data.local(), nodes=3, **options)
    assert shards.encoding.class_names == ["cat", "dog", "emu"]
    assert shards.label_counts == [[0, 5, 0], [3000, 0, 0], [0, 0, 9]]
    assert shards.pooled is None
    pooled = np.concatenate(values)
    for node, own in enumerate(values):
        expected = (own - pooled.mean(0)) / pooled.std(0)
        np.testing.assert_allclose(everything(shards.train[node])[0], expected, atol=1e-4)
    assert [everything(part)[1].tolist() for part in shards.of("test").values()] == [[0], [2], []]


def test_a_local_node_reads_only_its_files_and_sends_no_sample(load, load_apart, sites):
    values, options = sites
    read = {node: [] for node in range(3)}

    def source(node):
        return lambda **options: read[node].append(options["path"][-5:]) or data.table(**options)

    futures, wire = load_apart([source(node) for node in range(3)], data.local(), **options)
    assert read == {0: ["0.csv"], 1: ["1.csv"], 2: ["2.csv"]}
    assert len(repr(wire)) < 9000
    assert not any(f"{value:.12f}"[:-2] in repr(wire) for own in values for value in own[:, 1])
    whole = load(data.table, data.local(), nodes=3, **options)
    for node, future in enumerate(futures):
        shards = future.result()
        assert shards.identity == whole.identity
        assert torch.equal(everything(shards.train[node])[0], everything(whole.train[node])[0])


def test_pooled_data_is_the_same_on_any_placement(load, load_apart):
    source = labelled([0, 1, 2] * 20)
    whole = load(source, data.dirichlet(), nodes=3)
    for node, future in enumerate(load_apart([source] * 3, data.dirichlet())[0]):
        shards = future.result()
        assert list(shards.train) == [node] and shards.identity == whole.identity
        assert torch.equal(everything(shards.train[node])[0], everything(whole.train[node])[0])


def test_the_fingerprint_follows_sizes_labels_and_partition(load):
    runs = [
        load(labelled([0, 1] * 20), nodes=2),
        load(labelled([1, 0] * 20), nodes=2),
        load(labelled([0, 1] * 21), nodes=2),
        load(labelled([0, 1] * 20), nodes=3),
        load(labelled([0, 1] * 20), data.dirichlet(), nodes=2),
    ]
    assert len({str(shards.identity) for shards in runs}) == len(runs)


@pytest.mark.parametrize(
    ("odd_one", "message"),
    [
        (lambda: 1 / 0, r"ZeroDivisionError.*test_shards.py, line"),
        (labelled([0, 1] * 9), "processes 0 and 1 loaded different data"),
    ],
)
def test_one_process_failing_fails_all(load_apart, odd_one, message):
    for future in load_apart([labelled([0, 1] * 10), odd_one], data.iid())[0]:
        with pytest.raises(DminimaxError, match=message):
            future.result()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "a,b,c,label\n" + "1,2,3,dog\n" * 5,
            r"0\.csv has 2 and .*2\.csv has 3; only .* column 'c'",
        ),
        ("a,b,label\n" + "1,x,dog\n" * 5, r"'b' holds numbers in one of .* and .*2\.csv"),
    ],
)
def test_one_nodes_bad_file_is_named_on_all(load_apart, sites, write, content, message):
    write("2.csv", content)
    for future in load_apart([data.table] * 3, data.local(), path=sites[1]["path"])[0]:
        with pytest.raises(DminimaxError, match=message):
            future.result()


@pytest.fixture
def twins(write):
    """Two sites' tables, which hold an outcome, its opposite and two possible groups."""
    rows = "".join(f"{i},{i % 2},{1 - i % 2},{i % 3},{i % 3}\n" for i in range(30))
    write("0.csv", f"age,label,survived,ward,sex\n{rows}")
    return write("1.csv", f"age,LABEL,survived,ward,sex\n{rows}").replace("1.csv", "{node}.csv")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            {"ignore": "survived"},
            {"label": "survived", "ignore": "label"},
            r"label column is 'label' in .*0\.csv, but 'survived' in .*1\.csv",
        ),
        (
            {"group": "ward", "ignore": "sex"},
            {"group": "sex", "ignore": "ward"},
            r"group column is 'ward' in .*0\.csv, but 'sex' in .*1\.csv",
        ),
    ],
)
def test_sites_must_give_one_column_each_role(load_apart, twins, first, second, message):
    sources = [partial(data.table, **options) for options in (first, second)]
    for future in load_apart(sources, data.local(), path=twins)[0]:
        with pytest.raises(DminimaxError, match=message):
            future.result()


def test_roles_match_in_any_letter_case(twins):
    first, second = (describe(data.table(path=twins.format(node=node))) for node in (0, 1))
    assert (first.roles, second.roles) == ({"label": "label"}, {"label": "LABEL"})
    assert unite([first, second]).class_names == ["0", "1"]
    texts = [replace(first, roles={"text": "title"}), replace(second, roles={"text": "body"})]
    with pytest.raises(DminimaxError, match=r"text column is 'title' .* but 'body'"):
        unite(texts)


def test_local_and_the_node_placeholder_need_each_other(load, sites):
    template = sites[1]["path"]
    first = template.replace("{node}", "0")
    with pytest.raises(DminimaxError, match="needs partition=local"):
        load(data.table, path=template)
    with pytest.raises(DminimaxError, match=r"needs \{node\} in data.path"):
        load(data.table, data.local(), path=first)
    with pytest.raises(DminimaxError, match="every node would train on"):
        load(
            data.table,
            data.local(),
            nodes=2,
            path=first,
            test_path=template,
            classes=sites[1]["classes"],
        )
