"""A small problem whose steps last a fixed time, so that shared cores hide no pause."""

import os
import time
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.workload import Batch, Workload

SECONDS = 0.1


class Padded(Workload):
    def __init__(self, *, node: int) -> None:
        super().__init__(width=32)
        self._node = node

    def loss(self, batch: Batch) -> Tensor:
        return super().loss((batch[0].flatten(1), batch[1]))

    def evaluate(self, batches: object) -> dict[str, float]:
        inputs, labels = map(torch.cat, zip(*batches, strict=True))
        is_right = (self.x(inputs.flatten(1)).argmax(1) == labels).float()
        return {"test_accuracy": is_right.mean().item()}

    def after_step(self, step: int) -> None:
        """With no PAD, it neither sleeps nor stamps."""
        if "PAD" in os.environ:
            with Path(f"{self._node}.stamps").open("a") as file:
                file.write(f"{time.time()} {step} {os.getpid()}\n")
            time.sleep(float(os.environ["PAD"]))
