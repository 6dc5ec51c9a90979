import struct
from types import SimpleNamespace

import numpy as np
import pytest
from torchvision import datasets

from dminimax import data
from dminimax.errors import DminimaxError

PIXELS = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)


def write_idx_files(raw):
    raw.mkdir(parents=True)
    for part in "train", "t10k":
        images = struct.pack(">4i", 2051, 3, 28, 28) + PIXELS.tobytes()
        (raw / f"{part}-images-idx3-ubyte").write_bytes(images)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i3B", 2049, 3, 7, 0, 9))


def test_digits(load):
    shards = load(data.digits)
    inputs, _ = shards.train[0].take(range(len(shards.train[0])))
    assert (shards.encoding.shape, inputs.min(), inputs.max()) == ((1, 8, 8), 0, 1)
    assert len(inputs) + len(shards.pooled["test"]) == 1797


@pytest.mark.parametrize(
    ("source", "folder", "names"),
    [
        (data.mnist, "MNIST", ["7", "0", "9"]),
        (data.fashion_mnist, "FashionMNIST", ["Sneaker", "T-shirt/top", "Ankle boot"]),
    ],
)
def test_idx_files_are_read_and_damage_is_noticed(load, tmp_path, source, folder, names):
    write_idx_files(tmp_path / folder / "raw")
    shards = load(source, root=tmp_path)
    inputs, labels = shards.pooled["test"].take([0, 1, 2])
    np.testing.assert_allclose(inputs[:, 0], PIXELS / 255, rtol=1e-6)
    assert [shards.encoding.class_names[label] for label in labels] == names
    (tmp_path / folder / "raw/train-images-idx3-ubyte").write_bytes(b"")
    with pytest.raises(DminimaxError, match="damaged"):
        load(source, root=tmp_path)


def test_cifar_has_its_channels_first(load, monkeypatch):
    fake = SimpleNamespace(data=PIXELS.transpose(1, 2, 0)[None], targets=[0], classes=["cat"])
    monkeypatch.setattr(datasets, "CIFAR10", lambda root, train: fake)
    np.testing.assert_allclose(load(data.cifar10).train[0].take([0])[0][0], PIXELS / 255, rtol=1e-6)


@pytest.mark.parametrize("source", [data.mnist, data.fashion_mnist, data.cifar10])
def test_a_missing_set_names_both_ways_out(load, tmp_path, source):
    with pytest.raises(DminimaxError, match=r"data\.root.*data\.download=true"):
        load(source, root=tmp_path)


def test_a_download_is_used_or_its_failure_named(load, tmp_path, monkeypatch):
    monkeypatch.setattr(
        datasets.MNIST, "download", lambda self: write_idx_files(tmp_path / "MNIST/raw")
    )
    assert len(load(data.mnist, root=tmp_path, download=True).train[0]) == 3
    with pytest.raises(DminimaxError, match=r"could not download MNIST.*File exists"):
        load(data.mnist, root=tmp_path, download=True)
