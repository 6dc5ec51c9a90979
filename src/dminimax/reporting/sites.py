"""The folders of one network's sites, read as one run."""

from dataclasses import replace
from typing import Any

from dminimax.reporting.metrics import number
from dminimax.reporting.run_folder import RunFolder


def join_sites(runs: list[RunFolder]) -> list[RunFolder]:
    """A node that comes a second time belongs to another run with the same settings."""
    networks: list[dict[str, RunFolder]] = []
    joined: list[RunFolder] = []
    for run in runs:
        name, node = run.manifest.get("network"), str(run.config.get("node"))
        if name is None:
            joined.append(run)
            continue
        for sites in networks:
            if node not in sites and next(iter(sites.values())).manifest["network"] == name:
                sites[node] = run
                break
        else:
            networks.append({node: run})
    return joined + [_as_one([*sites.values()]) for sites in networks]


def _as_one(sites: list[RunFolder]) -> RunFolder:
    """Where sites were apart, the larger group speaks for the network."""
    rows = sorted((row for site in sites for row in site.metrics), key=_company)
    by_step = {row["step"]: row for row in rows}
    speaker = max(sites, key=lambda site: (_company(site.summary or {}), len(site.metrics)))
    return replace(speaker, metrics=[by_step[step] for step in sorted(by_step)], sites=sites)


def _company(row: dict[str, Any]) -> float:
    return max(0.0, number(row.get("live_nodes")))
