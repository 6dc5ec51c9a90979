"""launch/wandb/, as far as it can be checked without a W&B server."""

import runpy
from pathlib import Path

import pytest
import yaml

from dminimax.reporting.metrics import TITLES

ROOT = Path(__file__).parents[2]
LAUNCH = ROOT / "launch" / "wandb"


def test_the_sweep_passes_overrides_that_name_real_configs():
    sweep = yaml.safe_load((LAUNCH / "sweep.yaml").read_text())
    assert sweep["command"][-1] == "${args_no_hyphens}" and sweep["metric"]["name"] in TITLES
    for group in ("method", "graph"):
        known = {path.stem for path in (ROOT / "conf" / group).glob("*.yaml")}
        assert set(sweep["parameters"][group]["values"]) <= known


@pytest.mark.filterwarnings("ignore::DeprecationWarning:wandb_workspaces")
def test_the_dashboard_is_valid_and_plots_only_known_metrics():
    pytest.importorskip("wandb_workspaces")
    workspace = runpy.run_path(str(LAUNCH / "dashboard.py"))["dashboard"]("team", "project")
    panels = [panel for section in workspace.sections for panel in section.panels]
    plotted = {name for panel in panels if hasattr(panel, "y") for name in (panel.x, *panel.y)}
    assert {"test_accuracy", "zeta_v_sq", "bytes_sent"} <= plotted <= TITLES.keys()
