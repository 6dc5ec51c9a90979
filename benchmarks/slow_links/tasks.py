"""What is trained: a model, and real data shared out among the nodes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from torch import nn

import dminimax as dm
from benchmarks.slow_links.transformer import CONTEXT, LanguageModel
from benchmarks.workload import CLASSES, Batch, Workload

_SHARDS = 8
_LANGUAGES = ("en", "de", "es", "it")


@dataclass(frozen=True)
class Task:
    """`batch` is that of all nodes together. A score is an accuracy, or minus a loss in nats, and
    the target is `margin` below that of centralized training at `lr`."""

    model: Callable[[], dm.Problem]
    steps: int = 3000
    batch: int = 128
    lr: float = 1e-3
    margin: float = 0.01
    held_out: int = 5000
    test_every: int = 32

    def lr_factor(self, step: int) -> float:
        return (1 + math.cos(math.pi * step / self.steps)) / 2


def _cnn() -> Workload:
    """Of 0.53M parameters."""
    workload = Workload(width=1)
    workload.y = nn.Parameter(torch.zeros(3, 32, 32))
    workload.x = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.ELU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ELU()),
        *(nn.Flatten(), nn.Linear(2048, 256), nn.ELU(), nn.Linear(256, CLASSES)),
    )
    return workload


_text = partial(Task, steps=1536, batch=32, lr=2e-3, margin=0.08, held_out=384, test_every=64)
TASKS = {
    "mnist": Task(Workload),
    "cifar10": Task(_cnn),
    "text": _text(LanguageModel),
    "text-1.4M": _text(partial(LanguageModel, width=192, layers=3), lr=1e-3),
}


@dataclass
class Data:
    """`sites` has each training sample's class or language."""

    train: Batch
    sites: torch.Tensor
    held_out: dict[str, Batch]

    def batches(self, split: str, nodes: int, batch: int, seed: int) -> Iterator[list[Batch]]:
        """By label, each node has an equal run of the samples sorted by class or language. Four
        nodes and eight draw the same samples in a step."""
        inputs, labels = self.train
        order = self.sites.argsort(stable=True) if split == "label" else torch.arange(len(labels))
        shards, generator = order.view(_SHARDS, -1), torch.Generator().manual_seed(seed)
        while True:
            epoch = shards[:, torch.randperm(shards.shape[1], generator=generator)]
            for drawn in epoch.split(batch // _SHARDS, 1)[:-1]:
                yield [(inputs[own], labels[own]) for own in drawn.reshape(nodes, -1)]


@cache
def load(task: str, root: Path) -> Data:
    """`root` holds MNIST/raw, CIFAR-10's train and test folders with one for each class, or the
    folder `fortunes` of Debian's fortunes, fortunes-de, fortunes-es and fortunes-it."""
    size = TASKS[task].held_out
    if task.startswith("text"):
        lines, sites = _lines(root / "fortunes")
        samples, held = (lines[:, :-1], lines[:, 1:]), 2 * size
        test = samples[0][size:held], samples[1][size:held]
    else:
        (inputs, sites), (test_inputs, test_labels) = (_images(task, root, t) for t in (1, 0))
        order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))
        inputs, sites, held = inputs[order].float(), sites[order], size
        mean, deviation = inputs.mean(), inputs.std()
        samples = inputs.sub_(mean).div_(deviation), sites
        test = (test_inputs - mean) / deviation, test_labels
    validation, train = (tuple(t[cut] for t in samples) for cut in (slice(size), slice(held, None)))
    return Data(train, sites[held:], {"validation": validation, "test": test})


def _images(task: str, root: Path, train: int) -> Batch:
    """Decoding takes longer than some runs, so it is done once."""
    if not (decoded := root / f"{task}-{'train' if train else 'test'}.pt").exists():
        from torchvision import datasets, transforms

        if task == "mnist":
            mnist = datasets.MNIST(root, train=bool(train))
            torch.save((mnist.data.flatten(1), mnist.targets), decoded)
        else:
            files = datasets.ImageFolder(
                root / ("train" if train else "test"), transforms.PILToTensor()
            )
            torch.save(tuple(next(iter(torch.utils.data.DataLoader(files, len(files))))), decoded)
    return torch.load(decoded, weights_only=True)


def _lines(folder: Path) -> Batch:
    """Equally many runs of bytes of each language, in turns, and their languages."""
    by_language = []
    for language in _LANGUAGES:
        files = sorted((folder if language == "en" else folder / language).iterdir())
        # Debian links to the Italian files from among the English ones.
        own = (p for p in files if p.is_file() and not p.is_symlink() and p.suffix != ".dat")
        text = torch.frombuffer(bytearray(b"".join(p.read_bytes() for p in own)), dtype=torch.uint8)
        lines = text.unfold(0, CONTEXT + 1, CONTEXT + 1)
        by_language.append(
            lines[torch.randperm(len(lines), generator=torch.Generator().manual_seed(0))]
        )
    count = min(map(len, by_language)) // _SHARDS * _SHARDS
    lines = torch.stack([each[:count] for each in by_language], 1).flatten(0, 1).long()
    return lines, torch.arange(len(_LANGUAGES)).repeat(count)
