import json

import pytest
import yaml


@pytest.fixture
def write_run(tmp_path):
    """Writes a format-1 run folder as the next job of the sweep in tmp_path/sweep."""

    def write(method="dadast", *, options=None, rows=None, finished=True, manifest=None, **config):
        sweep = tmp_path / "sweep"
        folder = sweep / str(len(list(sweep.glob("*"))))
        folder.mkdir(parents=True)
        rows = [{"step": 1, "loss": 2.0}, {"step": 2, "loss": 1.0}] if rows is None else rows
        config = {
            "method": {"_target_": f"dminimax.methods.{method}", **(options or {})},
            "graph": {"_target_": f"dminimax.graphs.{config.pop('graph', 'ring')}"},
            "project_y": {"_target_": None},
            "seed": 0,
            "out": str(folder),
            "wandb": {"name": folder.name},
            **config,
        }
        manifest = {"format": 1, "id": folder.name, "overrides": [], **(manifest or {})}
        (folder / "run.json").write_text(json.dumps(manifest))
        (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        if finished:
            (folder / "summary.json").write_text(json.dumps(rows[-1]))
        return folder

    return write
