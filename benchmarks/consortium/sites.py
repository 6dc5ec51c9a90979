"""The defaults against logistic regression: on the pooled rows, at each site alone, and by Flower.

python -m benchmarks.consortium.sites heart/*.csv --label num --above 0 --flower PYTHON
python -m benchmarks.consortium.sites tables/*.csv --each     # each file is cut into four sites
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.linear_model import LogisticRegression

from benchmarks.consortium import common
from benchmarks.tables import print_table


def one_split(sites: list[pd.DataFrame], seed: int, options: argparse.Namespace) -> dict:
    """Each contender's accuracy at each site."""
    label = options.label
    train, test = common.split(sites, label, seed)
    encoder = common.encoder(pd.concat(train).drop(columns=label))
    own, held = ([(encoder.transform(p), p[label].to_numpy()) for p in ps] for ps in (train, test))
    pooled = LogisticRegression(max_iter=1000).fit(*map(np.concatenate, zip(*own, strict=True)))
    found = {"logistic regression, pooled": [pooled.score(*part) for part in held]}
    if not options.each:
        found["logistic regression, each site alone"] = [
            LogisticRegression(max_iter=1000).fit(*part).score(*other)
            for part, other in zip(own, held, strict=True)
        ]
    if options.flower:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, *(array for part in (*own, *held) for array in part))
            command = [options.flower, Path(__file__).with_name("fedavg.py"), file.name]
            found["logistic regression, Flower's FedAvg"] = json.loads(
                subprocess.check_output(command)
            )
    data = {"label": label, "classes": sorted(pd.concat(sites)[label].unique().tolist())}
    data["numeric"] = list(sites[0].drop(columns=label).select_dtypes("number"))
    problem, keys = {"name": "group_dro", "groups": "nodes"}, yaml.safe_load(options.keys)
    with common.trained(
        problem, train, test, data, seed=seed, alone=not options.each, **keys
    ) as run:
        rows = json.loads((run / "sites/table-0.json").read_text())["sites"][:-1]
    for column, name in (("together", "dminimax"), ("alone", "dminimax, each site alone")):
        if column in rows[0]:
            found[name] = [row[column] for row in rows]
    sizes = [len(part) for part in test]
    return {n: [np.average(a, weights=sizes), min(a), *a] for n, a in found.items()}


def compare(sites: list[pd.DataFrame], options: argparse.Namespace) -> dict[str, np.ndarray]:
    """By contender, [split, (mean, worst site, each site)]."""
    splits = [one_split(sites, seed, options) for seed in range(options.splits)]
    return {name: np.array([each[name] for each in splits]) for name in splits[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--label", default="label")
    parser.add_argument("--above", type=float, help="the label is whether it is above this")
    parser.add_argument("--each", action="store_true", help="each file is a task of its own")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--flower", metavar="PYTHON", help="of a venv with flwr and scikit-learn")
    parser.add_argument("--keys", default="{}", help="for dminimax.train, as YAML")
    options = parser.parse_args()
    frames, label = list(map(common.read, options.files)), options.label
    if options.above is not None:
        frames = [frame.assign(**{label: 1 * (frame[label] > options.above)}) for frame in frames]
    tasks = {"": frames}
    if options.each:
        pairs = zip(options.files, frames, strict=True)
        tasks = {f"{Path(file).stem}: ": common.unevenly(f, f.iloc[:, 0]) for file, f in pairs}
    rows = []
    for task, sites in tasks.items():
        found = compare(sites, options)
        for name, values in found.items():
            differences = (values - found["logistic regression, pooled"])[:, :2]
            errors = differences.std(0, ddof=1) / len(values) ** 0.5
            mean, worst, *by_site = values.mean(0)
            rows.append(
                {"": task + name, "accuracy": f"{mean:.3f}", "worst site": f"{worst:.3f}"}
                | {"worst site's mean": f"{min(by_site):.3f}"}
                | {"errors of the differences": "{:.3f}, {:.3f}".format(*errors)}
            )
    print_table(rows)


if __name__ == "__main__":
    main()
