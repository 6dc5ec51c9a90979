"""A small causal language model over bytes."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, scaled_dot_product_attention

import dminimax as dm
from benchmarks.workload import Batch

CONTEXT, BYTES, _HEADS = 64, 256, 4


class LanguageModel(dm.Problem):
    """It has 0.28M parameters as it stands. Calling it returns the loss."""

    def __init__(self, *, width: int = 96, layers: int = 2) -> None:
        super().__init__()
        blocks = (_Block(width) for _ in range(layers))
        self.x = nn.Sequential(_Input(width), *blocks, nn.LayerNorm(width), nn.Linear(width, BYTES))
        self.y = None

    def loss(self, batch: Batch) -> Tensor:
        inputs, following = batch
        return cross_entropy(self.x(inputs).flatten(0, 1), following.flatten())


class _Input(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.bytes = nn.Parameter(0.02 * torch.randn(BYTES, width))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, width))

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.embedding(inputs, self.bytes) + self.places


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.joined = nn.Linear(width, width)
        self.up = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.down = nn.Linear(4 * width, width)

    def forward(self, states: Tensor) -> Tensor:
        heads = self.heads(states).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(*heads, is_causal=True)
        states = states + self.joined(attended.transpose(1, 2).flatten(2))
        return states + self.down(gelu(self.up(states)))
