"""Time to a target over slow links. `time` and `race` need an idle machine."""

import argparse
import json
import os
import time
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks import hosts
from benchmarks.slow_links import report, tasks, timing
from benchmarks.slow_links.records import Records
from benchmarks.slow_links.study import LINK, NODES, Study, timed_variants


def main() -> None:
    options = _parse()
    records = Records(options.out / "records.jsonl")
    study = Study(options.task, options.data_root, records, options.seed, options.options)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if options.action in ("time", "race"):
        hosts.isolate(NODES)
        torch.optim.SGD([torch.zeros(1)])  # its imports take seconds, which the forks then share
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    if options.action == "time":
        variants = timed_variants(options.only)
        work = partial(timing.step_times, study.task, study.data, variants)
        for variant, result in zip(variants, hosts.launch(work, NODES, options.link), strict=True):
            records.add(study.timing_key(*variant, options.link), result)
        report.report_times(study, variants, options.link)
    elif options.action == "race":
        (name, chosen), *_ = report.entrants(study, options.split, options.only).values()
        run, counted = (
            study.run(name, options.split, chosen),
            study.count(name, options.split, chosen),
        )
        expected = counted["reached"].get("test", study.task.steps)
        work = partial(timing.race, run, study.data, study.targets["test"], expected, _launched())
        records.add(run | {"measure": "race"}, hosts.launch(work, NODES, LINK))
    elif options.action == "count":
        report.report_counts(study, options.split, options.only)
    else:
        report.report_ends(study, options.split, options.nodes)


def _launched() -> float:
    """When this process began, before its first import."""
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    actions = "time the steps, tune and count them, race for real, or compare the ends"
    add("action", choices=["time", "count", "race", "ends"], help=actions)
    add("--task", choices=list(tasks.TASKS), default="mnist")
    add("--split", choices=["iid", "label"], default="label", help="a text's label is its language")
    add("--only", default="", help="a pattern for the contenders. The first that fits is raced")
    add("--options", type=json.loads, help='in place of a search, as {"lr": 0.002, "period": 8}')
    add("--nodes", type=int, nargs="*", default=[4, 8], choices=[2, 4, 8], help="for the ends")
    add("--link", choices=[LINK, "gigabit"], default=LINK, help="on which to time the steps")
    add("--data-root", type=Path, default=Path("data"), help="see tasks.load")
    add("--out", type=Path, default=Path("outputs/slow-links"))
    add("--seed", type=int, default=0)
    return parser.parse_args()


if __name__ == "__main__":
    main()
