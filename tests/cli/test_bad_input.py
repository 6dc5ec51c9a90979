"""One message that names the cause, a failing exit code, and nothing left behind."""

import pytest
from commands import QUADRATIC, TOY, contents, dminimax, train

REFUSED = {
    "method=dadsat": "no method called 'dadsat'; did you mean dadast?",
    "experiment=nothing": "nothing",
    "stpes=3": "no key 'stpes'; did you mean steps?",
    "+typo=1": "no key 'typo'",
    "+network.wyre=int8": "did you mean network.wire?",
    "~seed": "seed cannot be removed",
    "mnist": "cannot read the override 'mnist'",
    "seed=0,1": "add -m to sweep",
    "steps=${nothing}": "nothing",
    "steps=abc": "steps must be a whole number, not 'abc'",
    "steps=[1": "steps must be a whole number",
    "procs=0": "procs must be at least 1",
    "timeout=-1": "timeout must be above 0",
    "wandb=3": "wandb holds the keys mode",
    "wandb.mode=onlien": "did you mean online?",
    "network.wire=int2": "network.wire cannot be 'int2'",
    "links=slo": "did you mean slow?",
    "links=slow graph=centralized": "links has no effect on the centralized graph",
    "links=slow network.overlap=true": "network.overlap is an option of gossip",
    "network.delay=2": "network.delay (2) cannot be above local_steps (1)",
    "links=slow network.wire=int8": "With local_steps, links=slow gossips instead",
    "links=slow network.rank=high": "network.rank",
    "links=slow graph.link_loss=0.1": "link_loss has no effect where gradients are summed",
    "links=slow network.delay=1 method=dposg": "delay cannot go with the optimistic schedule",
    "links=slow network.local_steps=4 method=dm_hsgd": "delay cannot go with dm_hsgd",
    "network.outer_momentum=0.9 graph=directed_ring nodes=19": "which it would drive apart",
    "procs_per_node=2 nodes=3 procs=4": "3 nodes with procs_per_node=2 take 6 processes",
    "device=cuda": "no GPU",
    "out=": "out must name a folder",
    "resume=auto": "needs an out that stays the same",
    "report.pannels=graph": "did you mean panels?",
    "stepsizes.dadast=3": "stepsizes.dadast must be [lr_x, lr_y]",
    "stepsizes.dadsat=[1,1]": "did you mean dadast?",
    "method.lr_x=-1": "method.lr_x must be at least 0",
    "method.lr_z=1": "method.lr_z is not an option",
    "method.alpha=0.3 method.beta=0.6": "alpha",
    "method._target_=null": "method._target_ must name",
    "graph=matrix graph.weights=[[0.5,0.5],[0.2,0.8]]": "doubly stochastic",
    "graph=edges graph.edges=[[0,1],[2,3]]": "connected",
    "graph=edges graph.path=absent.txt": "absent.txt",
    "nodes=2 procs=3": "more processes (3) than nodes (2)",
    "nodes=2000": "nodes=2000 is more than the",
    "data=mnist data.root=nowhere": "nowhere",
    "data=mnist data.root=nowhere procs=2": "nowhere",
    "data=table": "needs data.path",
    "data=none": "needs data",
    "problem=quadratic data=mnist": "takes no data",
    "problem=adversarial project_y=ball": "has no y",
    "problem=quadratic project_y.radius=2": "project_y.radius needs a set",
    "project_y._target_=toys.shrink project_y.facter=1": "facter",
    "problem._target_=absent.Problem": "cannot import absent.Problem",
    "problem._target_=toys.blobs": "is not a dminimax.Problem",
    "problem._target_=toys.Playerless": "must set self.x",
    "problem._target_=toys.Unreduced data._target_=toys.blobs": "must return a scalar",
    "problem._target_=toys.Unreduced data._target_=toys.blobs procs=2": "must return a scalar",
    "method.lr_x=-1 procs=2": "method.lr_x must be at least 0",
    "-m seed=0,1 stpes=3": "no key 'stpes'",
    "-m method=dadast,dadsat": "no method called 'dadsat'",
    "--config-dir absent": "absent",
}


@pytest.mark.parametrize("words", REFUSED)
def test_is_refused(tmp_path, words):
    result = train(tmp_path, *words.split())
    assert REFUSED[words] in result.error()
    assert result.output.strip().splitlines()[-1] == result.error()
    assert not contents(tmp_path)


@pytest.mark.parametrize("words", ["out=file", "out=file/run", "out=file procs=2", "-m out=file"])
def test_a_file_in_the_place_of_out_is_kept(tmp_path, words):
    (tmp_path / "file").write_text("mine")
    assert "file" in train(tmp_path, *QUADRATIC, *words.split()).error()
    assert contents(tmp_path) == {tmp_path / "file": b"mine"}


def test_an_existing_run_is_never_overwritten(tmp_path):
    train(tmp_path, *QUADRATIC, "out=run").succeeded()
    before = contents(tmp_path)
    for procs in (1, 2):
        refusal = train(tmp_path, *QUADRATIC, "out=run", f"procs={procs}").error()
        assert "already holds a run" in refusal
    assert contents(tmp_path) == before


@pytest.mark.parametrize("resume", ["never", "auto"])
def test_other_files_of_our_names_are_never_overwritten(tmp_path, resume):
    (tmp_path / "model.pt").write_text("mine")
    assert "model.pt" in train(tmp_path, *QUADRATIC, "out=.", f"resume={resume}").error()
    assert contents(tmp_path) == {tmp_path / "model.pt": b"mine"}


def test_a_loss_that_reads_a_value_is_refused_under_vmap(tmp_path):
    assert "batch_nodes=false" in train(tmp_path, *TOY, "batch_nodes=true").error()


@pytest.mark.parametrize("procs", [1, 2])
def test_a_bug_in_the_users_code_keeps_its_traceback(tmp_path, procs):
    result = train(tmp_path, *TOY, f"procs={procs}", env={"MISHAP": "bug 3 2"})
    assert result.code == 1
    assert result.output.count("Traceback") == 1
    assert "toys.py" in result.output


def test_an_error_on_one_rank_ends_the_others(tmp_path):
    message = train(tmp_path, *TOY, "procs=2", env={"MISHAP": "bad-sample 3 2"}).error()
    assert "nodes 2 to 3" in message
    assert "sample 7 is corrupt" in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("graph graph=rign", "did you mean ring?"),
        ("graph procs=abc", "procs must be a whole number"),
        ("graph --draw absent/graph.png", "cannot draw to absent/graph.png"),
        ("export absent", "absent does not exist"),
        ("export .", "not a run folder"),
        ("report .", "holds no run"),
    ],
)
def test_the_other_commands_refuse_too(tmp_path, words, cause):
    assert cause in dminimax(tmp_path, *words.split()).error()
    assert not contents(tmp_path)


def test_a_cuda_graph_is_refused_without_a_gpu(tmp_path):
    assert "cuda_graph has no effect" in train(tmp_path, *TOY, "cuda_graph=true").error()
