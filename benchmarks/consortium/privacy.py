"""MNIST at ε = 3: eight nodes that are split by label, against Opacus on the pooled images.

python -m benchmarks.consortium.privacy --root data
"""

import argparse
import tempfile

import numpy as np
import opacus
import torch
import yaml
from torch.utils.data import DataLoader, TensorDataset

import dminimax as dm
from benchmarks.consortium.common import quiet
from benchmarks.tables import print_table
from dminimax.data import mnist
from dminimax.problems.models import build_model

NODES, BATCH, EPOCHS, EPSILON, DELTA = 8, 1024, 10, 3.0, 1e-5


def ours(root: str, lr: float, seed: int, keys: dict) -> tuple[float, float]:
    """`robust` with a y that stays at zero is plain training."""
    with tempfile.TemporaryDirectory() as folder, quiet():
        found = dm.train(
            {"name": "robust", "attack_steps": 0},
            {"name": "mnist", "root": root},
            partition="by_label",
            nodes=NODES,
            method={"name": "sgd", "lr_x": lr, "lr_y": 0.0, "momentum": 0.0},
            privacy={"epsilon": EPSILON, "delta": DELTA},
            **{"links": "slow", "batch_size": BATCH // NODES, "steps": EPOCHS * 60_000 // BATCH}
            | {"lr_schedule": "linear", "eval_every": 0, "seed": seed, "out": f"{folder}/run"}
            | keys,
        )
    return found["test_accuracy"], found["epsilon"]


def pooled(root: str, lr: float, seed: int, _: dict) -> tuple[float, float]:
    torch.manual_seed(seed)
    corpus = mnist(root=root)
    train, test = (part.take(range(len(part))) for part in (corpus.train, corpus.test))
    model, engine = build_model("cnn", (1, 28, 28), 10), opacus.PrivacyEngine()
    model, optimizer, loader = engine.make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr),
        data_loader=DataLoader(TensorDataset(*train), BATCH),
        target_epsilon=EPSILON,
        target_delta=DELTA,
        epochs=EPOCHS,
        max_grad_norm=1.0,
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS * len(loader))
    for images, labels in (batch for _ in range(EPOCHS) for batch in loader):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        right = model.eval()(test[0]).argmax(1) == test[1]
    return right.double().mean().item(), engine.get_epsilon(DELTA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--lr", type=float, nargs="+", default=[4.0, 8.0, 16.0])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", choices=["ours", "pooled"])
    parser.add_argument("--keys", default="{}", help="for dminimax.train, as YAML")
    options, rows = parser.parse_args(), []
    for contender in (each for each in (ours, pooled) if options.only in (None, each.__name__)):
        for lr in options.lr:
            keys = yaml.safe_load(options.keys)
            found = [contender(options.root, lr, seed, keys) for seed in range(options.seeds)]
            accuracy, epsilon = np.mean(found, 0)
            names = {"by": contender.__name__, "lr": lr}
            rows.append(names | {"accuracy": f"{accuracy:.2%}", "ε": f"{epsilon:.3f}"})
    print_table(rows)


if __name__ == "__main__":
    main()
