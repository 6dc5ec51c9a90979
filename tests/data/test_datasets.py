import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, TensorDataset, random_split

from dminimax.errors import DminimaxError

ONE = torch.ones(2)


class Items(Dataset):
    def __init__(self, items, **attributes):
        self.items, self.reads = items, 0
        vars(self).update(attributes)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.reads += 1
        return self.items[index]


def test_items_may_have_named_labels_and_groups(load):
    shards = load(lambda: Items([(np.ones(2), "b", -1), (np.zeros(2), "a", 1)]))
    inputs, labels, groups = shards.train[0].take([0, 1])
    assert (inputs.dtype, inputs.tolist()) == (torch.float32, [[1, 1], [0, 0]])
    assert (labels.tolist(), groups.tolist()) == ([1, 0], [0, 1])
    assert shards.encoding.class_names == ["a", "b"]


def test_unlabelled_pictures_are_scaled_to_the_unit_range(load):
    shards = load(lambda: Items([Image.new("RGB", (3, 2), (255, 0, 51))]))
    inputs, labels = shards.train[0].take([0])
    assert (shards.encoding.shape, shards.encoding.bounded, labels.tolist()) == (
        (3, 2, 3),
        True,
        [0],
    )
    assert inputs[0, :, 0, 0].tolist() == pytest.approx([1, 0, 0.2])
    assert not load(lambda: TensorDataset(-torch.ones(3, 1, 2, 2))).encoding.bounded


def test_a_random_split_is_seeded(load):
    def source():
        return random_split(TensorDataset(torch.arange(40.0), torch.arange(40) % 2), [30, 10])

    first, again, other = (
        load(source, seed=s).pooled["test"].take(range(10))[0] for s in (0, 0, 1)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize(("targets", "reads_all"), [([0, 1] * 300, False), ([1, 0] * 300, True)])
def test_targets_save_a_pass_only_where_they_match_the_items(load, targets, reads_all):
    dataset = Items([(ONE, 0), (ONE, 1)] * 300, targets=targets, classes=["z", "a"])
    shards = load(lambda: (dataset, Items([(ONE, 0)])))
    assert shards.pooled["train"].labels.tolist() == [0, 1] * 300
    assert (dataset.reads >= 600) == reads_all and shards.encoding.class_names == ["z", "a"]


@pytest.mark.parametrize(
    ("loaded", "message"),
    [
        (None, "must return a Dataset"),
        ((torch.ones(4, 2), torch.ones(4)), r"TensorDataset\(inputs, labels\)"),
        (Items([]), "empty Dataset"),
        (Items([(ONE, 10**9)]), "the limit is 100,000"),
        (TensorDataset(torch.tensor([[1], [torch.nan]])), "item 1: the input holds NaN"),
        ((Items([(ONE, 0)]), Items([ONE])), "but test items have 1"),
    ],
)
def test_a_bad_dataset_is_explained(load, loaded, message):
    with pytest.raises(DminimaxError, match=message):
        load(lambda: loaded)
