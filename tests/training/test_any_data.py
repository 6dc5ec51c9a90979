"""Datasets of dicts, tokens, ragged sequences and measurements, through `dm.train`."""

import random
import subprocess
import sys

import pytest
import torch
from commands import assert_same_run, train
from fixtures import toys
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

import dminimax as dm
from dminimax.problems import AUC

pytestmark = pytest.mark.usefixtures("in_tmp_path")
IDS = torch.arange(240).view(40, 6) % 50
RAGGED = [(IDS[i, : 1 + i % 6].tolist(), i % 2) for i in range(40)]


def first_batch(data, *, embedding=False, own_collate=None, **keys):
    seen = []

    class Spy(dm.Problem):
        def __init__(self):
            super().__init__()
            self.x, self.collate = (nn.Embedding if embedding else nn.Linear)(50, 2), own_collate

        def loss(self, batch):
            seen.append(batch)
            return self.x.weight.sum()

    dm.train(Spy, data, **{"steps": 1, "batch_size": 4, "gradient_samples": 0} | keys)
    return seen[0]


@pytest.mark.parametrize(("embedding", "dtype"), [(True, torch.int64), (False, torch.float32)])
def test_integers_stay_integers_for_an_embedding(embedding, dtype):
    assert first_batch(TensorDataset(IDS, IDS[:, 0] % 2), embedding=embedding)[0].dtype == dtype


def test_dicts_keep_their_keys_and_integers_and_may_name_their_sites():
    items = [{"ids": IDS[i].tolist(), "label": "ab"[i % 2], "site": f"s{i % 3}"} for i in range(40)]
    batch = first_batch(items, partition={"name": "by_column", "column": "site"}, loader_workers=0)
    assert (batch["ids"].shape, batch["ids"].dtype) == ((4, 6), torch.int64)
    assert batch["site"] == ["s0"] * 4
    assert batch["label"].tolist() == [IDS.tolist().index(ids) % 2 for ids in batch["ids"].tolist()]


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_targets_that_are_measurements_keep_their_values_and_shape(shape):
    inputs = torch.arange(40.0)[:, None] + 0.5
    inputs, targets = first_batch(
        TensorDataset(inputs, inputs.expand(40, *shape or (1,)).reshape(40, *shape))
    )
    assert targets.shape == (4, *shape) and (targets.view(4, -1) == inputs).all()


def test_whole_numbers_are_targets_if_the_task_says_so():
    data = {"_target_": lambda: TensorDataset(IDS.float(), 1000 * IDS[:, 0]), "task": "regression"}
    inputs, targets = first_batch(data)
    assert torch.equal(targets, 1000 * inputs[:, 0])


def test_whatever_collate_returns_reaches_the_loss():
    batch = first_batch(RAGGED, own_collate=lambda items: {"items": items, "note": "kept"})
    assert batch["note"] == "kept" and all(item in RAGGED for item in batch["items"])


class Bags(dm.Problem):
    def __init__(self, classes):
        super().__init__()
        self.x = nn.EmbeddingBag(51, classes, padding_idx=50)

    def collate(self, samples):
        kept = [
            torch.tensor([i for i in ids if random.random() < 0.8] or ids) for ids, _ in samples
        ]
        return nn.utils.rnn.pad_sequence(kept, True, 50), torch.tensor([s[1] for s in samples])

    def loss(self, batch):
        return cross_entropy(self.x(batch[0]), batch[1])


def test_a_random_collate_resumes_exactly(tmp_path):
    keys = {"partition": "by_label", "eval_every": 2, "resume": "auto", "loader_workers": 0}
    for out, steps in (("unbroken", 4), ("run", 2), ("run", 4)):
        dm.train(Bags, RAGGED, steps=steps, out=out, **keys)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("collate", "message"),
    [
        (None, r"item 1 has the shapes \(\[2\], \[\]\).* collate\(samples\)"),
        (lambda items: torch.tensor([ids for ids, _ in items]), "collate cannot make a batch"),
    ],
)
def test_what_cannot_be_collated_is_named_before_the_first_step(tmp_path, collate, message):
    with pytest.raises(dm.DminimaxError, match=message):
        first_batch(RAGGED, own_collate=collate, out="run")
    assert not (tmp_path / "run").exists()


def test_python_and_the_command_line_give_one_run(tmp_path):
    words = ("problem=auc", "steps=3", "graph=star", "method=dadast_adam", "method.eps=0.001")
    train(tmp_path, *words, "network.wire=int8", "out=command").succeeded()
    state = torch.get_rng_state()
    keys = {"steps": 3, "graph": dm.graphs.star(), "method": "dadast_adam", "method.eps": 0.001}
    summary = dm.train(AUC, "digits", network={"wire": "int8"}, out="python", **keys)
    assert_same_run(tmp_path / "python", tmp_path / "command")
    assert summary["step"] == 3 and torch.equal(torch.get_rng_state(), state)


def test_an_instance_is_copied_for_each_node_and_left_as_it_was():
    problem = toys.Linear()
    before = problem.x.weight.clone()
    assert dm.train(problem, toys.blobs(), steps=30)["test_accuracy"] > 0.7
    assert torch.equal(problem.x.weight, before)


@pytest.mark.slow
def test_a_notebooks_class_trains_on_two_processes(tmp_path):
    cell = """
import threading, torch, dminimax as dm
from hydra.core.global_hydra import GlobalHydra
class Mine(dm.Problem):
    def __init__(self):
        super().__init__()
        self.x = torch.nn.Parameter(torch.zeros(()))
    def loss(self, batch):
        return self.x
dm.train(Mine, steps=1)
threading.Thread(target=threading.Event().wait, daemon=True).start()  # so it cannot fork
summary = dm.train(Mine, steps=4, procs=2, method=dm.methods.dgda(0.5))
print(summary["x_mean"], GlobalHydra.instance().is_initialized())
"""
    ended = subprocess.run([sys.executable, "-c", cell], capture_output=True, text=True)
    assert ended.stdout.split()[-2:] == ["-2.0", "False"], ended.stderr
