"""Marker values at site 1 are nowhere in site 0's folder, its log, or all that it has received."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sites import Sites
from training.test_separate_hosts import on_two_hosts

import dminimax as dm

WORDS = ["problem=auc", "problem._target_=tapped.AUC", "data=table", "partition=local"]
WORDS += ["problem.model=linear", "steps=4", "log_every=1", "dtype=float64"]
LONE, SIZE = 48211.5, 7919


def write(folder, node, **cells):
    rng, size = np.random.default_rng(node), SIZE if node == 1 else 200
    frame = pd.DataFrame({"level": rng.normal(size=size), "ward": "general"})
    frame["load"] = np.nan if node == 1 else rng.normal(size=size)
    frame["label"] = 1 * (rng.random(size) < 0.3)
    if node == 1:
        frame = frame.astype(object)
        frame.loc[7, ["ward", "load"]] = "isolation", LONE
        for column, cell in cells.items():
            frame.loc[9, column] = cell
    frame.to_csv(folder / f"{node}.csv", index=False)


def everything_in(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    loaded = [repr(torch.load(f, weights_only=True)).encode() for f in files if f.suffix == ".pt"]
    return b"".join([*loaded, *(file.read_bytes() for file in files)])


def leaks(seen, own_folder):
    """Site 1's cells, counts and losses, as text and as numbers."""
    counts = json.loads((own_folder / "run.json").read_text())["label_counts"][1]
    lines = (own_folder / "nodes.jsonl").read_text().splitlines()[1:]
    numbers = [LONE, sum(counts), *counts, *(json.loads(line)["loss"][1] for line in lines)]
    found = [word for word in ("isolation",) if word.encode() in seen]
    found += [
        n
        for n in numbers
        if re.search(rb"[\[ ,:]%s(\.0)?[\], ]" % re.escape(str(n)).encode(), seen)
    ]
    forms = [(n, struct.pack("<d", n)) for n in numbers] + [
        (n, struct.pack("<q", n)) for n in counts
    ]
    return found + [n for n, form in forms if form in seen]


@pytest.mark.parametrize("masks", [True, False])
def test_among_peers(tmp_path, masks):
    """Without masks the counts are found, which shows that the search can succeed."""
    words = (*WORDS, "data.path={node}.csv", "links=slow", f"privacy.masks={masks}", "alone=true")
    with Sites(tmp_path, 3, *words, "graph=complete") as sites:
        for node in range(3):
            write(tmp_path, node)
        for node in range(3):
            sites.start(node, env={"TAP": str(tmp_path / f"tap{node}")})
        sites.finish()
        seen = everything_in(sites.out(0), tmp_path / "tap0") + sites.log(0).encode()
    assert bool(found := leaks(seen, sites.out(1))) != masks, found
    table = json.loads((sites.out(0) / "run.json").read_text())["standardisation"]
    assert abs(table["mean"][table["features"].index("load")]) < 1
    (own,) = json.loads((sites.out(0) / "sites/table-0.json").read_text())["sites"]
    assert own["name"] == "node 0"

    page = (Path(__file__).parents[2] / "docs/privacy.md").read_text(encoding="utf-8")
    rows = [line.split("|")[-2] for line in page.splitlines() if line.startswith("| ")]
    listed = {kind for cell in rows for kind in re.findall(r"`(\w+)`", cell)}
    kinds = {kind.decode() for kind in re.findall(rb"\n<<(\w+)>>", seen)}
    assert {"entries", "sum", "numbered"} <= kinds <= listed


@pytest.mark.parametrize("cells", [{}, {"level": "Dr. Marker"}], ids=["a run", "an error"])
def test_under_torchrun(tmp_path, monkeypatch, cells):
    monkeypatch.setenv("TAP", "tap")
    for node in range(2):
        (tmp_path / f"host{node}").mkdir()
        write(tmp_path / f"host{node}", node, **cells)
    first, second = on_two_hosts(tmp_path, *WORDS, "data.path={node}.csv", "out=run")
    seen = everything_in(tmp_path / "host0/run", tmp_path / "host0/tap") + first.output.encode()
    assert b"isolation" not in seen and str(LONE).encode() not in seen and b"Marker" not in seen
    if cells:
        assert "Dr. Marker" in second.error() and "its own output says why" in first.error()
    else:
        assert json.loads((tmp_path / "host0/run/run.json").read_text())["label_counts"][1:] == []
        last = (tmp_path / "host0/run/nodes.jsonl").read_text().splitlines()[-1]
        assert json.loads(last)["loss"][1] is None


def trained(frames, **keys):
    for node, frame in enumerate(frames):
        frame.to_csv(f"{node}.csv", index=False)
    data = {"name": "table", "path": ["0.csv", "1.csv"]} | keys.pop("data", {})
    dm.train("group_dro", data, partition="local", steps=0, out="run", **keys)
    return json.loads(Path("run/run.json").read_text())["encoding"]


def rows(**columns):
    return pd.DataFrame({"level": np.arange(200) % 7, "label": np.arange(200) % 2} | columns)


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(("least", "kept"), [(5, ["a", "b"]), (6, ["a"])])
def test_rare_categories_become_other(least, kept):
    words = ["a"] * 187 + ["b"] * 5 + ["c"] * 4 + ["d"] * 4
    encoding = trained([rows(word=words)] * 2, privacy={"min_rows": least})
    assert encoding["standardisation"]["columns"]["word"] == ["(other)", *kept]
    answers = dm.predict("run", rows(word=["c", "new", "a", "a"] * 50).assign(level=0))
    assert answers.probability_1[0] == answers.probability_1[1] != answers.probability_1[2]


@pytest.mark.usefixtures("in_tmp_path")
def test_a_site_is_told_if_most_of_a_column_becomes_other(caplog):
    trained(
        [rows(word=["red", "blue"] * 100), rows(word=[*"abcdefghij"] * 20)],
        privacy={"min_rows": 30},
    )
    assert [m for m in caplog.messages if "most values of word" in m and m.startswith("1.csv")]


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    ("columns", "data", "remedy"),
    [
        ({"label": [0, 1] * 99 + [2, 2]}, {}, {"classes": [0, 1, 2]}),
        ({"team": ["x"] * 199 + ["y"]}, {"group": "team"}, {"groups": ["x", "y"]}),
        ({"guest": [f"g{n // 4}" for n in range(200)]}, {}, {"ignore": ["guest"]}),
        ({"surname": [f"g{n // 15}" for n in range(200)]}, {}, {"ignore": ["surname"]}),
    ],
)
def test_a_rare_class_or_group_and_names_are_refused_with_the_remedy(columns, data, remedy):
    ((key, names),) = remedy.items()
    words = re.escape(f"data.{key}=[{','.join(map(str, names))}]")
    with pytest.raises(dm.DminimaxError, match=words):
        trained([rows(**columns)] * 2, data=data)
    assert trained([rows(**columns)] * 2, data=data | remedy)
