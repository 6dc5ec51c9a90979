"""The command, from its arguments to its files."""

import argparse
import base64
import csv
import sys
from html.parser import HTMLParser

import pytest
from PIL import Image

from dminimax.cli.commands import report
from dminimax.errors import DminimaxError

MARKUP = "<script>$\\x{$</script>"


def run_report(*arguments):
    parser = argparse.ArgumentParser()
    report.add_arguments(parser)
    report.run(parser.parse_args(list(map(str, arguments))))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        self.text += data


def test_a_sweep_becomes_one_self_contained_page_and_its_pictures(write_run, capsys):
    graph = {"name": "ring", "nodes": 2, "rho": 0.0, "edges": [[0, 1], [1, 0]]}
    manifest = {"graph": graph, "class_names": ["a", "b"], "label_counts": [[1, 2], [3, 0]]}
    rows = [{"step": k, "bytes_sent": 8 * k, "loss": k, "x_mean": k, "y_mean": 1} for k in (1, 2)]
    folder = write_run(rows=rows, manifest=manifest, options={"lr_x": 1})
    write_run("dgda", rows=rows, manifest=manifest, finished=False)
    (folder / "nodes.jsonl").write_text('{"step": 1, "stepsize_x": [0.1, 0.2]}\n')
    (folder / "samples").mkdir()
    for step, colour in {500: "red", 1000: "blue"}.items():
        Image.new("RGB", (4, 4), colour).save(folder / "samples" / f"step-{step:08}.png")
    run_report(folder.parent, "--against", "bytes", "--final", "method.lr_x")

    out = folder.parent / "report"
    assert (
        capsys.readouterr().out == f"Reported 2 runs, 1 unfinished or diverged: {out}/index.html\n"
    )
    pictures = "final-loss graph labels loss node_stepsizes samples-dadast trajectories"
    assert " ".join(sorted(path.stem for path in out.glob("*.png"))) == pictures
    assert Image.open(out / "samples-dadast.png").getpixel((0, 0)) == (0, 0, 255)
    page = Page(out / "index.html")
    links = [tag[key] for tag in page.tags for key in ("src", "href") if key in tag]
    assert all(link.startswith(("#", "data:image/png;base64,")) for link in links)
    assert [tag["id"] for tag in page.tags if "checked" in tag] == ["bytes"]
    versions = {tag["data-axis"]: tag["src"] for tag in page.tags if "data-axis" in tag}
    assert list(versions) == ["steps", "bytes"] and versions["steps"] != versions["bytes"]
    assert base64.b64decode(versions["bytes"].split(",")[1]) == (out / "loss.png").read_bytes()


def test_the_users_text_stays_text_and_nothing_is_imported(write_run, tmp_path, monkeypatch):
    (tmp_path / "their_code.py").write_text("class Problem: ...")
    monkeypatch.syspath_prepend(tmp_path)
    rows = [{"step": 1, f"../{MARKUP}": 1.0, "a/b": 1.0, "A B": 2.0}]
    problem = {"_target_": "their_code.Problem", "home": "${oc.env:HOME}"}
    folders = [write_run(rows=rows, problem=problem, note=note) for note in (MARKUP, "猫")]
    run_report(*folders, "--out", tmp_path / "out")
    page = Page(tmp_path / "out" / "index.html")
    assert f"note={MARKUP}" in page.text and "${oc.env:HOME}" in page.text
    assert "script" not in {tag["tag"] for tag in page.tags} and "their_code" not in sys.modules
    names = sorted(path.name for path in (tmp_path / "out").glob("*.png"))
    assert names == ["a-b-2.png", "a-b.png", "script-x-script.png"]


def test_a_run_that_logged_nothing_is_listed_and_links_are_not_written_through(write_run, tmp_path):
    folder, other = write_run(rows=[], finished=False), write_run()
    (tmp_path / "notes").write_text("mine")
    (folder / "report").mkdir()
    (folder / "report" / "index.html").symlink_to(tmp_path / "notes")
    run_report(folder)
    assert "1 unfinished or diverged, at step 0" in Page(folder / "report" / "index.html").text
    assert (tmp_path / "notes").read_text() == "mine"
    (other / "report").symlink_to(tmp_path)
    with pytest.raises(DminimaxError, match="is a link"):
        run_report(other)


@pytest.mark.parametrize(
    ("manifest", "arguments", "cause"),
    [
        ({}, ["--against", "time"], "logged none; choose from steps"),
        ({}, ["--panels", "grap"], "did you mean graph"),
        ({}, ["--out", "run.json/report"], "cannot be written"),
        ({"overrides": 3}, [], "overrides should be a list"),
        ({"graph": "ring"}, [], "the graph cannot be read"),
        ({"graph": {"name": "ring", "nodes": 2, "edges": [[0, 2]]}}, [], "node that is not there"),
        ({"label_counts": [[1, 2], [3]]}, [], "label_counts cannot be read"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(write_run, monkeypatch, manifest, arguments, cause):
    folder = write_run(rows=[{"step": 1}], manifest=manifest)
    monkeypatch.chdir(folder)
    with pytest.raises(DminimaxError, match=cause):
        run_report(".", *arguments)
    assert not (folder / "report").exists()


def test_samples_must_be_a_png(write_run):
    folder = write_run(rows=[{"step": 1}])
    (folder / "samples").mkdir()
    Image.new("RGB", (4, 4)).save(folder / "samples" / "step-00000001.png", "GIF")
    with pytest.raises(DminimaxError, match="cannot be read as a PNG"):
        run_report(folder)


def test_figures_and_the_final_table_are_written_for_a_paper(write_run):
    for seed, loss in enumerate((1.0, 3.0)):
        rows = [{"step": 1, "loss": 4.0}, {"step": 2, "loss": loss, "=cost_%": 7}]
        folder = write_run(rows=rows, seed=seed)
    run_report(folder.parent)
    out = folder.parent / "report"
    assert (out / "loss.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (out / "loss.svg").read_text(encoding="utf-8")
    (row,) = csv.DictReader((out / "final.csv").read_text(encoding="utf-8").splitlines())
    assert (row["loss_mean"], float(row["loss_std"])) == ("2.0", pytest.approx(2**0.5))
    assert row["'=cost_%_mean"] == "7.0"
    latex = (out / "final.tex").read_text(encoding="utf-8")
    assert r"runs & loss & =cost\_\% \\" in latex and r"& 2 & 2 $\pm$ 1.4 & 7 \\" in latex
