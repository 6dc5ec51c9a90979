"""One player's trained parameters, for every hosted node, as one [m, d] tensor."""

import itertools
import math
import weakref
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dminimax.comm.storage import with_own_storage
from dminimax.errors import DminimaxError
from dminimax.optim.players import Given, Players

# Each block costs a message and a few calls, but the first is not sent until it is updated.
_BLOCK_COLUMNS = 2**20  # on any device, since sites may differ in theirs
_ALIGNMENT = 16  # bytes, which the kernels of torch.compile assume of a parameter


@dataclass
class Span:
    """Neighbouring parameters of one group, whose gradients are read as one piece."""

    members: range
    columns: slice
    blocks: list[slice]
    group: int
    staging: Tensor | None = None
    slots: list[Tensor] = field(default_factory=list)


class FlatParameters:
    """Each parameter comes to live in `rows`, or beside them if its place there is not aligned.
    `bind` and `publish` copy those in and out.

    Args:
        trained: by their places.
        like: has the dtype and the device, as there may be none.

    Attributes:
        holders: the parameters of each hosted node or, if `stacked`, those of them all.
        columns: of each parameter, by its place.
    """

    def __init__(
        self, name: str, players: Players, trained: Mapping[int, Given], like: Tensor
    ) -> None:
        self.name, self.groups, self.stacked = name, players.groups[name], players.stacked
        self.holders = list(zip(*(each.copies for each in trained.values()), strict=True))
        self.parameters = [parameter for holder in self.holders for parameter in holder]
        self.shapes = [tuple(each.of_node(0).shape) for each in trained.values()]
        self.edges = [0, *itertools.accumulate(math.prod(shape) for shape in self.shapes)]
        self.columns = dict(zip(trained, map(slice, self.edges, self.edges[1:]), strict=True))
        self.size = self.edges[-1]
        self.rows = aligned_rows(players.hosted, self.size, like.dtype, like.device)
        self.spans = self._make_spans([each.group for each in trained.values()])
        self.blocks = [block for span in self.spans for block in span.blocks]
        slots = self._slots(self.rows, range(len(self.shapes)))
        self._homes = list(map(_home, slots))
        pairs = zip(slots, self._homes, strict=True)
        self._beside = [(slot, home) for slot, home in pairs if slot.data_ptr() != home.data_ptr()]
        self.holds_all = not self.stacked and not self._beside
        self._identities, self._replaced = set(map(id, self.parameters)), False
        self.bind()
        modules = nn.modules.module
        if _notice_replacement not in modules._global_parameter_registration_hooks.values():
            modules.register_module_parameter_registration_hook(_notice_replacement)
        _watched.add(self)

    def frozen_columns(self) -> list[slice]:
        """Of the parameters that have been frozen since they began to train."""
        pairs = zip(self.columns.values(), self.holders[0], strict=True)
        return [columns for columns, parameter in pairs if not parameter.requires_grad]

    def group_columns(self, group: int) -> slice:
        own = [span.columns for span in self.spans if span.group == group]
        return slice(own[0].start, own[-1].stop) if own else slice(0, 0)

    def in_blocks(self, tensor: Tensor) -> list[Tensor]:
        return [tensor[:, block] for block in self.blocks]

    def in_spans(self, tensor: Tensor) -> list[Tensor]:
        return [tensor[:, span.columns] for span in self.spans]

    def by_node(self, spans: Sequence[Tensor]) -> list[list[Tensor]]:
        """Views in the shapes of the parameters, for each hosted node."""
        return [
            [
                view
                for span, tensor in zip(self.spans, spans, strict=True)
                for view in self._shaped(tensor[row], span.members)
            ]
            for row in range(len(self.rows))
        ]

    def bind(self) -> None:
        """Tie the parameters to `rows`, and tie again any whose `.data` was reassigned."""
        if self._replaced:
            raise DminimaxError(
                f"a parameter of {self.name} was replaced after Minimax was made, as "
                "load_state_dict(assign=True) does; load first, or leave out assign=True"
            )
        for parameter, view in zip(self.parameters, self._homes, strict=True):
            if parameter.data_ptr() == view.data_ptr():
                continue
            if _kind(parameter) != _kind(view):
                raise DminimaxError(
                    f"a parameter of {self.name} changed from {_kind(view)} to {_kind(parameter)} "
                    "after Minimax was made; convert or move the model first"
                )
            parameter.data = view.copy_(parameter.data)
        for slot, home in self._beside:
            slot.copy_(home)

    def publish(self) -> None:
        """After any change of `rows`."""
        for slot, home in self._beside:
            home.copy_(slot)

    def write(self, rows: Tensor) -> None:
        self.rows.copy_(rows)
        self.publish()

    def gradient(self) -> list[Tensor]:
        """The gradient, span by span. A missing one counts as zero."""
        return list(map(self._span_gradient, self.spans))

    def _span_gradient(self, span: Span) -> Tensor:
        gradients = [holder[index].grad for holder in self.holders for index in span.members]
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
        holders = [flat] if self.stacked else flat
        return [view for rows in holders for view in self._shaped(rows, members)]

    def _shaped(self, flat: Tensor, members: range) -> list[Tensor]:
        sizes = [self.edges[index + 1] - self.edges[index] for index in members]
        return [
            part.view((*flat.shape[:-1], *self.shapes[index]))
            for index, part in zip(members, flat.split_with_sizes(sizes, -1), strict=True)
        ]

    def _make_spans(self, groups: Sequence[int]) -> list[Span]:
        """A large parameter is cut into blocks of its own, and small ones share a block."""
        limit, edges, after_large = _BLOCK_COLUMNS, self.edges, True
        starts: list[int] = []
        for index, group in enumerate(groups):
            large = edges[index + 1] - edges[index] >= limit // 8
            is_apart = large or after_large or group != groups[index - 1]
            if is_apart or edges[index + 1] - edges[starts[-1]] > limit:
                starts.append(index)
            after_large = large
        spans = []
        for start, stop in itertools.pairwise([*starts, len(self.shapes)]):
            first, width = edges[start], edges[stop] - edges[start]
            count = -(-width // limit)
            cuts = [first + width * cut // count for cut in range(count + 1)]
            blocks = [slice(*pair) for pair in itertools.pairwise(cuts)]
            spans.append(Span(range(start, stop), slice(first, edges[stop]), blocks, groups[start]))
        return spans


def aligned_rows(rows: int, columns: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Each starts on a cache line."""
    width = columns if rows == 1 else -(-columns // 32) * 32
    return torch.empty(rows, width, dtype=dtype, device=device)[:, :columns]


def _home(slot: Tensor) -> Tensor:
    """With a storage object each, or safetensors would take them for tied and save only one."""
    if slot.data_ptr() % _ALIGNMENT:
        return torch.empty_like(slot, memory_format=torch.contiguous_format)
    return with_own_storage(slot)


def checksum(tensor: Tensor) -> int:
    values = tensor.detach().to_dense().cpu().contiguous().view(-1)
    return zlib.crc32(values.view(torch.uint8).numpy().data) if values.numel() else 0


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"


_watched: weakref.WeakSet[FlatParameters] = weakref.WeakSet()


def _notice_replacement(module: nn.Module, name: str, new: Tensor | None) -> None:
    """An optimizer holds parameters, not modules, so only a hook can see one swapped out."""
    old = module._parameters.get(name)
    if old is not None and old is not new:
        for flat in _watched:
            flat._replaced |= id(old) in flat._identities
