"""The folders of one network's sites, read as one run."""

from collections import Counter
from dataclasses import replace
from typing import Any

from dminimax.reporting.metrics import number
from dminimax.reporting.run_folder import RunFolder


def join_sites(runs: list[RunFolder]) -> list[RunFolder]:
    """A node that comes a second time belongs to another run with the same settings. Under
    privacy, a site's metrics are of its own rows, so it stays a run of its own."""
    networks: dict[tuple[str, int], list[RunFolder]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    others = []
    for run in runs:
        is_private = (run.config.get("privacy") or {}).get("epsilon") is not None
        is_apart = str((run.config.get("partition") or {}).get("_target_")).endswith(".local")
        if (name := run.manifest.get("network")) is None:
            others.append(run)
        elif is_private and is_apart:
            labelled = run.config | {"site": run.config.get("node")}
            others.append(replace(_as_one([run]), config=labelled))
        else:
            seen[site := (repr(name), str(run.config.get("node")))] += 1
            networks.setdefault((repr(name), seen[site]), []).append(run)
    return others + [_as_one(sites) for sites in networks.values()]


def _as_one(sites: list[RunFolder]) -> RunFolder:
    """Where sites were apart, the larger group speaks for the network."""
    rows = sorted((row for site in sites for row in site.metrics), key=_company)
    by_step = {row["step"]: row for row in rows}
    speaker = max(sites, key=lambda site: (_company(site.summary or {}), len(site.metrics)))
    return replace(speaker, metrics=[by_step[step] for step in sorted(by_step)], sites=sites)


def _company(row: dict[str, Any]) -> float:
    return max(0.0, number(row.get("live_nodes")))
