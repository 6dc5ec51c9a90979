"""Flower's FedAvg on a logistic regression, for `sites`. It needs a venv of its own."""

import json
import sys

import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg
from sklearn.linear_model import SGDClassifier

ROUNDS = 100

arrays = list(np.load(sys.argv[1]).values())
parts = list(zip(arrays[::2], arrays[1::2], strict=True))
train, test = parts[: len(parts) // 2], parts[len(parts) // 2 :]
labels = np.concatenate([own for _, own in train])
options = {"alpha": 1 / len(labels), "learning_rate": "constant", "eta0": 0.01, "random_state": 0}
models = [SGDClassifier("log_loss", **options) for _ in train]
strategy = FedAvg(fit_metrics_aggregation_fn=lambda _: {})
for round_ in range(ROUNDS):
    results = []
    for model, part in zip(models, train, strict=True):
        model.set_params(eta0=0.01 * (1 - round_ / ROUNDS)).partial_fit(*part, np.unique(labels))
        parameters = ndarrays_to_parameters([model.coef_, model.intercept_])
        results.append((None, FitRes(Status(Code.OK, ""), parameters, len(part[1]), {})))
    mean, _ = strategy.aggregate_fit(round_, results, [])
    for model in models:
        model.coef_, model.intercept_ = parameters_to_ndarrays(mean)
print(json.dumps([models[0].score(*part) for part in test]))
