"""The tables of docs/performance.md."""

import re
import statistics
from typing import Any

from benchmarks.slow_links.contenders import OURS
from benchmarks.slow_links.study import KNOBS, LINK, Options, Study, in_words
from benchmarks.tables import print_table

DEFAULTS = f"{OURS}, untuned"


def entrants(study: Study, split: str, only: str) -> dict[str, tuple[str, Options]]:
    """By title, a contender and its options."""
    chosen = {name: (name, study.tuned(split, name)) for name in KNOBS if re.search(only, name)}
    return chosen | ({DEFAULTS: (OURS, study.defaults)} if re.search(only, DEFAULTS) else {})


def report_counts(study: Study, split: str, only: str) -> None:
    rows = []
    for title, (name, options) in entrants(study, split, only).items():
        counted = study.count(name, split, options)
        steps = counted["reached"].get("test")
        raced = study.records.find(study.run(name, split, options) | {"measure": "race"})
        is_timed = study.records.find(study.timing_key(name, options, LINK))
        seconds = f"{study.seconds(name, options, steps):,.0f}" if steps and is_timed else ""
        rows.append(
            {
                "contender": in_words(title, options),
                "steps": steps or f"never; it ends at {counted['final']['test']:.4f}",
                "steps × time, s": seconds,
                "wall clock, s": f"{raced['seconds']:,.0f}" if raced and raced["steps"] else "",
            }
        )
    print(f"The target is {study.targets['test']:.4f}.\n")
    print_table(rows)


def report_ends(study: Study, split: str, node_counts: list[int]) -> None:
    ends = {"centralized": study.end("DDP", split)}
    ends |= {f"{nodes} nodes": study.end(OURS, split, nodes) for nodes in node_counts}
    print_table([{title: f"{end['test']:.4f}" for title, end in ends.items()}])


def report_times(study: Study, variants: list[tuple[str, Options]], link: str) -> None:
    def row(name: str, options: Options) -> dict[str, Any]:
        timing = study.timing(name, options, link)
        return {
            "contender": in_words(name, options),
            "ms a step": f"{statistics.mean(timing['ms']):,.1f}",
            "MB from the busiest node": f"{timing['bytes'] / 1e6:.3f}" if "bytes" in timing else "",
        }

    print_table([row(*variant) for variant in variants])
