"""Save a dashboard for dminimax's runs as a view of a W&B project.

pip install wandb-workspaces
python launch/wandb/dashboard.py ENTITY PROJECT
"""

import argparse

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces


def curve(*metrics: str, x: str = "step", log_x: bool = False, log_y: bool = False):
    title = " and ".join(metrics) + ("" if x == "step" else f" against {x}")
    return panels.LinePlot(title=title, x=x, y=list(metrics), log_x=log_x, log_y=log_y)


def node_curves(metric: str, *, log_y: bool = True):
    return panels.LinePlot(title=metric, x="step", metric_regex=f"^node_{metric}/", log_y=log_y)


def picture(key: str):
    return panels.MediaBrowser(title=key, media_keys=[key])


def dashboard(entity: str, project: str) -> workspaces.Workspace:
    costs = ("gradient_calls", "bytes_sent", "seconds")
    sections = {
        "Results": [
            curve("test_accuracy"),
            curve("loss"),
            curve("grad_norm_sq", log_y=True),
            curve("robust_accuracy"),
            curve("worst_group_accuracy"),
            curve("auc"),
        ],
        "Cost": [curve("grad_norm_sq", x=cost, log_y=True) for cost in costs],
        "Stepsizes": [
            curve("stepsize_x", "stepsize_y", log_x=True, log_y=True),
            curve("zeta_v_sq", "zeta_u_sq", log_y=True),
            curve("grad_phi_running_mean", log_x=True, log_y=True),
        ],
        "Network": [
            curve("consensus_x", "consensus_y", log_y=True),
            curve("skipped_gradients"),
            picture("graph"),
        ],
        "Nodes": [
            node_curves("loss", log_y=False),
            *map(node_curves, ("consensus_x", "stepsize_x", "stepsize_y")),
        ],
        "Generation": [
            picture("samples"),
            curve("fid", "classifier_frechet_distance"),
            curve("inception_score", "classifier_score"),
        ],
    }
    by_step = workspaces.SectionPanelSettings(x_axis="step")
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="dminimax",
        sections=[
            workspaces.Section(name=name, panels=shown, is_open=True, panel_settings=by_step)
            for name, shown in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis="step"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Save dminimax's dashboard to a W&B project.")
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("project")
    arguments = parser.parse_args()
    print(dashboard(arguments.entity, arguments.project).save().url)
