"""What a problem derives from its shares follows the members, wherever it is kept."""

import dataclasses
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import dminimax as dm
from dminimax.training.constants import carry_over

Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Frozen:
    share: float


@dataclasses.dataclass(slots=True)
class Slotted:
    share: float


def pick(first, second=0.0):
    return first + second


KEEPERS = {
    "number": (lambda s: s, lambda kept: kept),
    "array": (lambda s: np.array([s]), lambda kept: kept[0]),
    "buffer": (lambda s: nn.NLLLoss(torch.tensor([s])), lambda kept: kept.weight.item()),
    "dict of lists": (lambda s: {"a": [0, s], "b": "text"}, lambda kept: kept["a"][1]),
    "list of a length": (lambda s: [0] * int(4 * s), lambda kept: len(kept) / 4),
    "set": (lambda s: {s}, max),
    "named tuple": (lambda s: Pair(s, "text"), lambda kept: kept.first),
    "frozen dataclass": (Frozen, lambda kept: kept.share),
    "slots": (Slotted, lambda kept: kept.share),
    "closure": (lambda s: lambda: s, lambda kept: kept()),
    "default": (lambda s: lambda share=s: share, lambda kept: kept()),
    "partial": (lambda s: partial(pick, s / 2, second=s / 2), lambda kept: kept()),
    "none at first": (lambda s: None if s < 0.5 else s, lambda kept: kept),
}


class Keeping(dm.Problem):
    def __init__(self, keep, share):
        super().__init__()
        torch.manual_seed(0)
        self.x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        self.y = nn.Parameter(torch.tensor(share))
        self.kept, self.calls = keep(share), 0
        self.hook = self.x.register_forward_hook(lambda *_: setattr(self, "calls", self.calls + 1))


@pytest.mark.parametrize("name", KEEPERS)
def test_the_share_is_replaced_and_what_was_learnt_stays(name):
    keep, read = KEEPERS[name]
    problem, earlier, present = (Keeping(keep, share) for share in (0.25, 0.25, 0.75))
    problem.x(torch.randn(4, 2))
    learnt = {k: v.clone() for k, v in problem.state_dict().items() if not k.startswith("kept")}
    carry_over(problem, earlier, present)
    assert read(problem.kept) == 0.75
    assert all(torch.equal(problem.state_dict()[key], value) for key, value in learnt.items())
    problem.x(torch.randn(4, 2))
    problem.hook.remove()
    problem.x(torch.randn(4, 2))
    assert (problem.calls, present.calls) == (2, 0)
