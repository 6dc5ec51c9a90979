import shutil

import dminimax as dm


def test_a_run_that_ends_at_its_checkpoint_keeps_its_last_samples(tmp_path):
    problem = {"name": "gan", "scores": "none", "width": 8}
    keys = {"nodes": 2, "gradient_samples": 0, "log_every": 1, "checkpoint_every": 2}
    dm.train(problem, "digits", steps=3, out=tmp_path, **keys)
    shutil.rmtree(tmp_path / "checkpoints/step-00000003")
    dm.train(problem, "digits", steps=2, out=tmp_path, resume="auto", **keys)
    pictures = sorted(path.stem for path in tmp_path.glob("samples/*"))
    assert pictures == ["step-00000000", "step-00000002"]
