import multiprocessing
from dataclasses import replace

import pytest
import torch
from torch.utils.data import Dataset, TensorDataset

from dminimax.data.sampler import Sampler


class Jittered(Dataset):
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return torch.rand(1) / 2 + index, index % 2


def numbered(count):
    dataset = TensorDataset(torch.arange(count)[:, None], torch.arange(count) % 2)
    return dataset, dataset


def inputs(sampler, indices, position=0):
    return torch.cat([sampler.draw(index)[position][0].flatten() for index in indices])


@pytest.mark.parametrize(("count", "batch_size"), [(1, 8), (7, 32), (7, 9000), (5000, 384)])
def test_batches_are_full_and_every_epoch_visits_each_sample_once(load, count, batch_size):
    sampler = Sampler(load(numbered, count=count), batch_size=batch_size, seed=0)
    drawn = inputs(sampler, range(30))
    assert len(drawn) == 30 * batch_size
    epochs = drawn[: len(drawn) // count * count].view(-1, count)
    assert (epochs.sort().values == torch.arange(count)).all()
    assert count == 1 or not torch.equal(epochs[0], epochs[1])


def test_a_draw_depends_only_on_seed_node_and_index(load):
    shards = load(numbered, nodes=3, count=90)
    everyone = Sampler(shards, batch_size=500, seed=0)
    expected = inputs(everyone, range(20), position=2)[-2500:]

    def alone(node, seed):
        sampler = Sampler(
            replace(shards, by_node={node: shards.by_node[2]}), batch_size=500, seed=seed
        )
        return inputs(sampler, range(15, 20))

    assert torch.equal(alone(2, seed=0), expected)
    assert not torch.equal(alone(2, seed=1), expected)
    assert not torch.equal(alone(1, seed=0), expected)


def test_augmentation_is_fresh_repeatable_and_the_same_in_workers(load):
    shards, indices = load(Jittered, nodes=2), [3, 4, 5, 9, 10]
    state = torch.get_rng_state()
    direct = inputs(Sampler(shards, batch_size=8, seed=0), indices)
    assert len(direct.unique()) == 40

    children = set(multiprocessing.active_children())
    sampler = Sampler(shards, batch_size=8, seed=0, workers=1)
    assert torch.equal(inputs(sampler, indices), direct)
    assert torch.equal(torch.get_rng_state(), state)
    assert set(multiprocessing.active_children()) - children
    sampler.close()
    assert not set(multiprocessing.active_children()) - children
