"""One player's parameters, for every hosted node, as one [m, d] tensor."""

import itertools
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dminimax.errors import DminimaxError

# Each block costs a message and a few calls, but the first is not sent until it is updated.
_BLOCK_COLUMNS = {"cpu": 2**20}
_ACCELERATOR_BLOCK_COLUMNS = 2**22


@dataclass
class _Span:
    """Neighbouring parameters whose gradients are read as one piece."""

    members: range
    columns: slice
    blocks: list[slice]
    staging: Tensor | None = None
    slots: list[Tensor] = field(default_factory=list)


class Player:
    """Each parameter becomes a view into `rows`, so writing `rows` moves the model.

    `holders` has a list of parameters for each hosted node. With `stacked`, it has one list for
    all of them, in which each parameter has a leading dimension of nodes.
    """

    def __init__(
        self, name: str, holders: Sequence[Sequence[Tensor]], like: Tensor, *, stacked: bool
    ) -> None:
        self.name = name
        self.parameters = [parameter for holder in holders for parameter in holder]
        self._holders = holders
        self._leading = like.shape[:1] if stacked else ()
        self.shapes = [tuple(parameter.shape[len(self._leading) :]) for parameter in holders[0]]
        self._edges = [0, *itertools.accumulate(math.prod(shape) for shape in self.shapes)]
        hosted = len(like) if stacked else len(holders)
        self.rows = like.new_empty(hosted, self._edges[-1])
        self._spans = self._make_spans()
        self.blocks = [block for span in self._spans for block in span.blocks]
        self._views = self._slots(self.rows, range(len(self.shapes)))
        self._identities = {id(parameter) for parameter in self.parameters}
        self._replaced = False
        self.bind()
        _players.add(self)

    @property
    def size(self) -> int:
        return self.rows.shape[1]

    def split(self, tensor: Tensor) -> list[Tensor]:
        return [tensor[:, block] for block in self.blocks]

    def bind(self) -> None:
        """Tie the parameters to `rows`, and tie again any whose `.data` was reassigned."""
        if self._replaced:
            raise DminimaxError(
                f"a parameter of {self.name} was replaced after Minimax was made, as "
                "load_state_dict(assign=True) does; load first, or leave out assign=True"
            )
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() == view.data_ptr():
                continue
            if _kind(parameter) != _kind(view):
                raise DminimaxError(
                    f"a parameter of {self.name} changed from {_kind(view)} to {_kind(parameter)} "
                    "after Minimax was made; convert or move the model first"
                )
            parameter.data = view.copy_(parameter.data)

    def gradient(self) -> list[Tensor]:
        """The gradient, block by block. A missing one counts as zero."""
        blocks = []
        for span in self._spans:
            whole = self._span_gradient(span)
            first = span.columns.start
            if len(span.blocks) == 1:
                blocks.append(whole)
            else:
                blocks += [whole[:, b.start - first : b.stop - first] for b in span.blocks]
        return blocks

    def clear_gradient(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def _span_gradient(self, span: _Span) -> Tensor:
        gradients = [holder[index].grad for holder in self._holders for index in span.members]
        if len(gradients) == 1 and gradients[0] is not None:  # read where autograd left it
            return gradients[0].detach().to_dense().reshape(len(self.rows), -1)
        if span.staging is None:
            span.staging = torch.empty_like(self.rows[:, span.columns])
            span.slots = self._slots(span.staging, span.members)
        for slot, gradient in zip(span.slots, gradients, strict=True):
            if gradient is None:
                slot.zero_()
            else:
                slot.copy_(gradient.to_dense() if gradient.is_sparse else gradient)
        return span.staging

    def _slots(self, flat: Tensor, members: range) -> list[Tensor]:
        """Views of `flat` in the shapes of these parameters, holder by holder."""
        first = self._edges[members.start]
        return [
            rows[..., self._edges[index] - first : self._edges[index + 1] - first].view(
                (*self._leading, *self.shapes[index])
            )
            for rows in ([flat] if self._leading else flat)
            for index in members
        ]

    def _make_spans(self) -> list[_Span]:
        """A large parameter is cut into blocks of its own, and small ones share a block."""
        limit = _BLOCK_COLUMNS.get(self.rows.device.type, _ACCELERATOR_BLOCK_COLUMNS)
        edges, after_large = self._edges, True
        starts: list[int] = []
        for index in range(len(self.shapes)):
            large = edges[index + 1] - edges[index] >= limit // 8
            if large or after_large or edges[index + 1] - edges[starts[-1]] > limit:
                starts.append(index)
            after_large = large
        spans = []
        for start, stop in itertools.pairwise([*starts, len(self.shapes)]):
            first, width = edges[start], edges[stop] - edges[start]
            count = -(-width // limit)
            cuts = [first + width * cut // count for cut in range(count + 1)]
            blocks = [slice(*pair) for pair in itertools.pairwise(cuts)]
            spans.append(_Span(range(start, stop), slice(first, first + width), blocks))
        return spans


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"


_players: weakref.WeakSet[Player] = weakref.WeakSet()


def _notice_replacement(module: nn.Module, name: str, new: Tensor | None) -> None:
    """An optimizer holds parameters, not modules, so only this hook can see one swapped out."""
    old = module._parameters.get(name)
    if old is not None and old is not new:
        for player in _players:
            player._replaced |= id(old) in player._identities


nn.modules.module.register_module_parameter_registration_hook(_notice_replacement)
