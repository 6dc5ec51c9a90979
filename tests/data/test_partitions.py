import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from dminimax import data
from dminimax.errors import DminimaxError
from dminimax.problem import Problem
from dminimax.training.feed import Feed


def numbered(labels):
    """Each sample's input is its number."""
    labels = torch.as_tensor(labels)
    return TensorDataset(torch.arange(len(labels))[:, None], labels)


def numbers(samples):
    return [int(value) for value in samples.take(range(len(samples)))[0]]


@pytest.mark.parametrize(
    "partition", [data.iid(), data.dirichlet(alpha=0.001), data.dirichlet(), data.by_label()]
)
def test_shards_are_disjoint_complete_and_never_empty(load, partition):
    rng = np.random.default_rng(0)
    for seed in range(25):
        labels = rng.geometric(0.4, size=rng.integers(1, 60))
        nodes = int(rng.integers(1, len(labels) + 1))
        pair = numbered(labels), numbered(labels[:7])
        shards = load(lambda pair=pair: pair, partition, nodes=nodes, seed=seed)
        owned = [numbers(shards.train[node]) for node in range(nodes)]
        assert sorted(np.concatenate(owned)) == list(range(len(labels)))
        assert min(map(len, owned)) > 0
        counts = [np.bincount(labels[own], minlength=labels.max() + 1).tolist() for own in owned]
        assert shards.label_counts == [own["groups"] for own in shards.counts.values()] == counts
        tested = [number for part in shards.of("test").values() for number in numbers(part)]
        assert sorted(tested) == list(range(len(pair[1])))


@pytest.mark.parametrize(("nodes", "asked", "held"), [(20, None, 2), (4, None, 3), (7, 4, 4)])
def test_by_label_gives_each_node_its_number_of_classes(load, nodes, asked, held):
    partition = data.by_label(classes_per_node=asked)
    shards = load(lambda: numbered(np.arange(500) % 10), partition, nodes=nodes)
    assert np.count_nonzero(shards.label_counts, axis=1).tolist() == [held] * nodes


@pytest.mark.parametrize("alpha", [0.1, 5])
def test_dirichlet_shares_have_the_distributions_variance(load, alpha):
    shards = load(lambda: numbered(np.arange(50_000) % 100), data.dirichlet(alpha=alpha), nodes=5)
    shares = np.array(shards.label_counts) / 400
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.25)


def test_a_seeded_stratified_fifth_is_held_out(load):
    def source():
        return numbered([0] * 100 + [1] * 10 + [2])

    shards = load(source)
    held = numbers(shards.pooled["test"])
    assert np.bincount(shards.pooled["test"].labels, minlength=3).tolist() == [20, 2, 0]
    assert sorted(held + numbers(shards.pooled["train"])) == list(range(111))
    assert held == numbers(load(source, nodes=3).pooled["test"])
    assert held != numbers(load(source, seed=1).pooled["test"])


def test_a_limit_keeps_a_fixed_subset_of_every_class_and_stretch(load):
    samples = load(lambda: (numbered(np.arange(1000) % 10),) * 2).pooled["test"]
    batches = Feed(Problem(), torch.device("cpu"), torch.float32).batches([samples], 64, limit=100)
    first, again = (torch.cat([batch[0] for batch in batches]).flatten() for _ in range(2))
    assert torch.equal(first, again)
    assert (first // 10).tolist() == list(range(100))
    assert len((first % 10).unique()) == 10


@pytest.mark.parametrize(
    ("partition", "nodes", "message"),
    [
        (data.iid(), 41, "nodes=41 is more than the 40 training samples"),
        (data.by_label(classes_per_node=2), 4, "partition.classes_per_node must be from 3 to 10"),
        (data.by_label(classes_per_node=11), 4, "partition.classes_per_node must be from 3 to 10"),
    ],
)
def test_impossible_partitions_are_refused(load, partition, nodes, message):
    with pytest.raises(DminimaxError, match=message):
        load(lambda: numbered(np.arange(50) % 10), partition, nodes=nodes)
