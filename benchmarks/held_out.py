"""A problem on which no constant of `auto` was chosen: a language model over bytes."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor
from torch.utils.data import TensorDataset

from benchmarks.slow_links.tasks import load
from benchmarks.slow_links.transformer import LanguageModel
from benchmarks.workload import Batch


class Transformer(LanguageModel):
    def loss(self, batch: Batch) -> Tensor:
        return super().loss((batch[0].long(), batch[1]))

    def evaluate(self, batches: Iterable[Batch]) -> dict[str, float]:
        losses = [(len(batch[0]), self.loss(batch).item()) for batch in batches]
        return {"test_loss": sum(n * loss for n, loss in losses) / sum(n for n, _ in losses)}


def fortunes(root: str) -> tuple[TensorDataset, TensorDataset]:
    data = load("text", Path(root))
    return TensorDataset(*data.train), TensorDataset(*data.held_out["test"])
