"""`fair` on four uneven sites, against Fairlearn on the pooled rows. Neither sees the group.

python -m benchmarks.consortium.fairness adult.data.gz --label target --group sex
python -m benchmarks.consortium.fairness compas.csv --label two_year_recid --group race \
    --against African-American
"""

import argparse

import numpy as np
import pandas as pd
import yaml
from fairlearn import metrics, reductions
from sklearn.linear_model import LogisticRegression

import dminimax as dm
from benchmarks.consortium import common
from benchmarks.tables import print_table

SLACK = 0.01  # Fairlearn's default bound
MOMENTS = {
    "demographic_parity": reductions.DemographicParity,
    "equalized_odds": reductions.EqualizedOdds,
    "equal_opportunity": reductions.TruePositiveRateParity,
}


def measured(constraint: str, test: pd.DataFrame, decisions: np.ndarray) -> list[float]:
    difference = getattr(metrics, f"{constraint}_difference")
    gap = difference(test.label, decisions, sensitive_features=test.group)
    return [np.mean(test.label == decisions), gap]


def ours(constraint: str, train: list, test: list, seed: int, keys: dict) -> list[float]:
    numbers = list(train[0].drop(columns=["label", "group"]).select_dtypes("number"))
    problem = {"name": "fair", "constraint": constraint, "slack": SLACK}
    data = {"group": "group", "numeric": numbers}
    with common.trained(problem, train, test, data, seed=seed, **keys) as run:
        decisions = dm.predict(run, pd.concat(test)).prediction.to_numpy()
    return measured(constraint, pd.concat(test), decisions)


def fairlearn(constraint: str, train: list, test: list, seed: int, _: dict) -> list[float]:
    own, held = pd.concat(train), pd.concat(test)
    encoder = common.encoder(own.drop(columns=["label", "group"]))
    model = reductions.ExponentiatedGradient(
        LogisticRegression(max_iter=1000), MOMENTS[constraint]()
    )
    model.fit(encoder.transform(own), own.label, sensitive_features=own.group)
    return measured(constraint, held, model.predict(encoder.transform(held), random_state=seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--label", default="label")
    parser.add_argument("--group", required=True)
    parser.add_argument("--against", help="one value of the group, to set against the rest")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--only", choices=["ours", "fairlearn"])
    parser.add_argument("--keys", default="{}", help="for dminimax.train, as YAML")
    options = parser.parse_args()
    frame = common.read(options.file)
    labels, groups = frame.pop(options.label), frame.pop(options.group)
    groups = groups if options.against is None else 1 * (groups.astype(str) == options.against)
    frame = frame.assign(label=1 * (labels == labels.max()), group=groups)
    sites, keys, rows = common.unevenly(frame, frame.group), yaml.safe_load(options.keys), []
    for constraint in MOMENTS:
        for contender in (
            each for each in (ours, fairlearn) if options.only in (None, each.__name__)
        ):
            found = [
                contender(constraint, *common.split(sites, "label", seed), seed, keys)
                for seed in range(options.splits)
            ]
            accuracy, gap = np.mean(found, 0)
            names = {"constraint": constraint, "by": contender.__name__}
            rows.append(names | {"accuracy": f"{accuracy:.3f}", "gap": f"{gap:.3f}"})
    print_table(rows)


if __name__ == "__main__":
    main()
