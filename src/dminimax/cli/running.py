"""One job in this process, as a lone process or as one worker among several."""

import shlex
from pathlib import Path
from typing import Any

import torch

from dminimax.cli import exits
from dminimax.cli.assembly import assemble
from dminimax.errors import DminimaxError, check_count
from dminimax.network.processes import Processes
from dminimax.reporting.run_folder import read_run
from dminimax.training.loop import train
from dminimax.training.preemption import Stopped

_LEAST_SETUP_SECONDS = 300.0  # hosts load their data at different speeds


def run_here(config: dict[str, Any], overrides: list[str], *, in_sweep: bool) -> dict[str, Any]:
    earlier_dtype = torch.get_default_dtype()
    try:
        with setup_processes(config) as processes:
            job = assemble(with_saved_nodes(config, processes), overrides, processes)
        summary = train(job, exits.give_up)
    except Stopped as stop:
        exits.tell(f"{stop}. To continue:\n  {_resume_command(config, overrides, in_sweep)}")
        raise SystemExit(stop.exit_code) from None
    finally:
        torch.set_default_dtype(earlier_dtype)
    if processes.rank == 0:
        _print_summary(summary, job.out)
    return summary


def setup_processes(config: dict[str, Any]) -> Processes:
    timeout = config["timeout"] if isinstance(config["timeout"], int | float) else 0
    return Processes(min(max(timeout, _LEAST_SETUP_SECONDS), 1e7))


def with_saved_nodes(config: dict[str, Any], processes: Processes) -> dict[str, Any]:
    """A resumed run keeps its nodes, however many processes it now has."""
    out, saved = Path(config["out"]), None
    with processes.together():
        if config["resume"] == "auto" and config["nodes"] is None and (out / "run.json").exists():
            saved = read_run(out).config.get("nodes")
            try:
                check_count("nodes", saved)
            except DminimaxError as error:
                raise DminimaxError(f"{out / 'config.yaml'} is damaged: {error}") from error
    found = [nodes for nodes in processes.gather(saved) if nodes]
    return {**config, "nodes": found[0]} if found else config


def _resume_command(config: dict[str, Any], overrides: list[str], in_sweep: bool) -> str:
    kept = [word for word in overrides if not word.startswith(("out=", "resume="))]
    out = config["out"].replace("'", "\\'")
    out = out if shlex.quote(out) == out and not set(out) & set("=,") else f"'{out}'"
    command = shlex.join(["dminimax", "train", *kept, f"out={out}", "resume=auto"])
    return command + (
        "\nFor the whole sweep, repeat it with out=<its folder> resume=auto" * in_sweep
    )


def _print_summary(summary: dict[str, Any], out: Path) -> None:
    width = max(map(len, summary), default=0)
    lines = [f"  {name:<{width}}  {_shown(value)}" for name, value in summary.items()]
    print(f"Finished: {out}", *lines, sep="\n", flush=True)


def _shown(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:.4g}"
