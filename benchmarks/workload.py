"""What every contender trains."""

import time

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

import dminimax as dm

PIXELS, CLASSES, BATCH_SIZE = 784, 10, 32
WIDTH = 1024  # 1.86M parameters

Batch = tuple[Tensor, Tensor]


class Workload(dm.Problem):
    """An MLP against one perturbation of all its inputs. Calling it returns the loss."""

    def __init__(self, *, width: int = WIDTH) -> None:
        super().__init__()
        self.x = nn.Sequential(
            nn.Linear(PIXELS, width),
            nn.ELU(),
            nn.Linear(width, width),
            nn.ELU(),
            nn.Linear(width, CLASSES),
        )
        self.y = nn.Parameter(torch.zeros(PIXELS))

    def loss(self, batch: Batch) -> Tensor:
        inputs, labels = batch
        return cross_entropy(self.x(inputs + self.y), labels) - self.y.square().sum()

    def bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.parameters())


def noise(samples: int = 4096) -> TensorDataset:
    """Too many random labels to learn in a benchmark, so that gradients never become denormal."""
    return TensorDataset(torch.rand(samples, PIXELS), torch.randint(CLASSES, (samples,)))


def draw(data: TensorDataset) -> Batch:
    return data[torch.randint(len(data), (BATCH_SIZE,), device=data.tensors[0].device)]


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
