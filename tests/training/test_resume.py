"""A resumed run is the unbroken run, and a resume that cannot be changes nothing."""

import json
import shutil

import pytest
import torch
import yaml
from commands import (
    FIXTURES,
    QUADRATIC,
    TOY,
    assert_same_run,
    contents,
    dminimax,
    model,
    rows,
    train,
)

from dminimax.config.keys import CONF
from dminimax.runs.checkpoints import _checksum

METHODS = sorted(path.stem for path in (CONF / "method").glob("*.yaml"))
RESUME = (*TOY, "out=run", "resume=auto")
VERSION_1 = ("problem=quadratic", "method=dadast_adam_gt", "network.wire=int8")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run of 8 steps, with checkpoints at 4 and 8."""
    folder = tmp_path_factory.mktemp("finished")
    train(folder, *TOY, "out=run").succeeded()
    return folder / "run"


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture(scope="module")
def every_method(tmp_path_factory):
    """Unbroken runs, and copies that lose all after their checkpoint at step 3 and are resumed."""
    folder = tmp_path_factory.mktemp("methods")
    words = [word for word in TOY if not word.startswith(("method.", "checkpoint_every"))]
    words += ["-m", f"method={','.join(METHODS)}", "graph=one_peer", "checkpoint_every=3"]
    words += ["stepsizes.constant=[0.05,0.05]", "stepsizes.adagradnorm=[0.1,0.1]"]
    train(folder, *words, "out=unbroken").succeeded()
    for name, procs in (("alike", 1), ("spread", 2)):
        shutil.copytree(folder / "unbroken", folder / name)
        for later in (folder / name).glob("*/checkpoints/step-*[68]"):
            shutil.rmtree(later)
        result = train(folder, *words, f"out={name}", f"procs={procs}", "resume=auto").succeeded()
        assert result.output.count("after step 3") == len(METHODS)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_to_the_unbroken_run(every_method, method):
    job = str(METHODS.index(method))
    unbroken = every_method / "unbroken" / job
    assert [row["step"] for row in rows(unbroken)] == list(range(9))
    assert_same_run(every_method / "alike" / job, unbroken)
    assert_same_run(every_method / "spread" / job, unbroken, 1e-9)


@pytest.mark.parametrize(
    "words",
    [
        "network.overlap=true network.wire=int8",
        "network.local_steps=2 graph=random_matchings graph.link_loss=0.2",
    ],
)
def test_steps_may_be_raised(tmp_path, words):
    words = (*QUADRATIC, "problem.noise=0.1", *words.split())
    train(tmp_path, *words, "out=unbroken").succeeded()
    for steps in (3, 6):
        train(tmp_path, *words, f"steps={steps}", "out=run", "resume=auto").succeeded()
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_steps_may_be_lowered_to_where_a_run_stopped(tmp_path):
    words = (*RESUME, "steps=100", "log_every=50", "eval_every=50")
    train(tmp_path, *words, env={"MISHAP": "SIGTERM 0 3"})
    assert "already reached 3" in train(tmp_path, *words, "steps=2").error()
    train(tmp_path, *words, "steps=3").succeeded()
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["step"] == 3
    assert "test_accuracy" in summary


def test_the_node_count_comes_from_the_run(tmp_path):
    words = ("problem=quadratic", "out=run", "resume=auto")
    train(tmp_path, *words, "steps=2", "procs=3").succeeded()
    train(tmp_path, *words, "steps=4").succeeded()
    assert json.loads((tmp_path / "run/run.json").read_text())["graph"]["nodes"] == 3


def test_what_the_user_leaves_out_comes_from_the_run(run, finished):
    shutil.rmtree(run / "checkpoints/step-00000008")
    train(run.parent, "out=run", "resume=auto").succeeded()
    assert_same_run(run, finished)


def test_a_default_that_has_changed_since_is_not_used(tmp_path):
    """As if the run came from a release in which alpha was 0.7 unless given."""
    train(tmp_path, *QUADRATIC, "method.alpha=0.7", "out=unbroken").succeeded()
    train(tmp_path, *QUADRATIC, "method.alpha=0.7", "out=run", "steps=3").succeeded()
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    manifest["overrides"].remove("method.alpha=0.7")
    (tmp_path / "run/run.json").write_text(json.dumps(manifest))
    train(tmp_path, *QUADRATIC, "out=run", "resume=auto").succeeded()
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_a_run_folder_cannot_name_any_function(run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"] = {"_target_": "os.system", "command": "touch sprung"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert "names os.system" in train(run.parent, "out=run", "resume=auto").error()
    assert not (run.parent / "sprung").exists()


def test_a_resume_over_a_cut_log_says_so(run):
    log = run / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:3]))
    assert "has lost 6 of its rows" in train(run.parent, *RESUME, "steps=9").succeeded().output


def test_a_folder_with_no_checkpoint_is_never_started_afresh_without_a_word(run):
    shutil.rmtree(run / "checkpoints")
    (run / "summary.json").unlink()
    before = contents(run)
    assert "would overwrite its model.pt" in train(run.parent, *RESUME).error()
    assert contents(run) == before
    (run / "model.pt").unlink()
    assert "rows up to step 8 are replaced" in train(run.parent, *RESUME).succeeded().output


def test_only_the_newest_checkpoints_are_kept(tmp_path):
    train(tmp_path, *QUADRATIC, "out=run", "checkpoint_every=1", "keep_checkpoints=2").succeeded()
    kept = sorted(path.name for path in (tmp_path / "run/checkpoints").iterdir())
    assert kept == ["step-00000005", "step-00000006"]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:-100]])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, finished, damage):
    (path,) = run.glob("checkpoints/step-*8/*.pt")
    path.write_bytes(damage(path.read_bytes()))
    output = train(run.parent, *RESUME).succeeded().output
    assert "warning: Falling back to the checkpoint of step 4" in output
    assert path.name in output
    assert_same_run(run, finished)


def test_with_every_checkpoint_damaged_nothing_is_started_afresh(run):
    for path in run.glob("checkpoints/*/*.pt"):
        path.write_bytes(b"")
    before = contents(run)
    assert "no checkpoint can be resumed from" in train(run.parent, *RESUME).error()
    assert contents(run) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("graph=star", "graph was ring, and is now star"),
        ("nodes=5", "nodes was 4, and is now 5"),
        ("problem.width=6", "problem.width was 5, and is now 6"),
        ("method=dtiada", "methods.dadast, and is now dminimax.methods.dtiada"),
        ("method.gradient_tracking=true", "gradient_tracking"),
        ("data.samples=90", "data"),
    ],
)
def test_another_run_is_refused(run, change, named):
    before = contents(run)
    assert named in train(run.parent, *RESUME, change).error()
    assert contents(run) == before


def test_a_full_disk_loses_nothing(run, finished):
    shutil.rmtree(run / "checkpoints/step-00000008")
    before = contents(run / "checkpoints/step-00000004")
    message = train(run.parent, *RESUME, env={"MISHAP": "full-disk 0 6"}).error()
    assert "cannot write" in message
    assert "step-00000008" in message
    assert contents(run / "checkpoints/step-00000004") == before
    train(run.parent, *RESUME).succeeded()
    assert_same_run(run, finished)


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_no_code_runs_from_a_run_folder(run):
    torch.save({"x": Trap()}, run / "model.pt")
    content = (run / "model.pt").read_bytes()
    for path in list(run.glob("checkpoints/*/*.pt")):
        path.unlink()
        path.with_name(f"nodes-0-3.{_checksum(content)}.pt").write_bytes(content)
    assert "more than tensors" in train(run.parent, *RESUME).error()
    assert "more than tensors" in dminimax(run.parent, "export", "run").error()
    (run / "config.yaml").write_text("nodes: !!python/object/apply:open [sprung, w]")
    assert "config.yaml" in train(run.parent, *RESUME).error()
    assert not (run.parent / "sprung").exists()


@pytest.mark.slow
def test_a_version_1_folder_exports_resumes_and_reports(tmp_path):
    """Every later release must open this folder, so it is never to be made again."""
    run = shutil.copytree(FIXTURES / "version-1", tmp_path / "run")
    saved_model = model(run)
    dminimax(tmp_path, "export", "run").succeeded()
    assert torch.equal(torch.load(run / "x.pt", weights_only=True)["value"], saved_model["x.value"])

    shutil.rmtree(run / "checkpoints/step-00000008")
    typed = json.loads((run / "run.json").read_text())["overrides"]
    assert set(VERSION_1) <= set(typed)
    assert "after step 4" in train(tmp_path, *typed, "out=run", "resume=auto").succeeded().output
    assert_same_run(run, FIXTURES / "version-1", 1e-9)

    dminimax(tmp_path, "report", "run").succeeded()
    assert "dadast_adam_gt" in (run / "report/index.html").read_text(encoding="utf-8")


@pytest.mark.cuda(1)
def test_workers_on_a_gpu_resume_to_the_unbroken_run(tmp_path):
    words = (*TOY, "device=cuda", "procs=2", "resume=auto")
    train(tmp_path, *words, "out=unbroken").succeeded()
    for steps in (4, 8):
        train(tmp_path, *words, f"steps={steps}", "out=run").succeeded()
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
