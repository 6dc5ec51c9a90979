"""What the user hands Minimax for one player, sorted into parameters and buffers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.errors import DminimaxError

Side = nn.Module | Tensor | Iterable[Tensor] | None


class Holding:
    """One player's tensors on one node."""

    def __init__(self, name: str, side: Side) -> None:
        self._module = side if isinstance(side, nn.Module) else nn.Module()
        given = list({id(tensor): tensor for tensor in _tensors(name, side)}.values())
        self.trained = [tensor for tensor in given if tensor.requires_grad and tensor.numel()]
        self.frozen = [tensor for tensor in given if not tensor.requires_grad]
        self._norms = [
            layer
            for layer in self._module.modules()
            if isinstance(layer, nn.modules.batchnorm._NormBase) and layer.running_mean is not None
        ]
        self._finite_statistics: Tensor | None = None

    def buffers(self) -> dict[str, Tensor]:
        return dict(self._module.named_buffers())

    def shapes(self) -> list[list[torch.Size]]:
        kinds = (self.trained, self.frozen, self.buffers().values())
        return [[tensor.shape for tensor in kind] for kind in kinds]

    def keep_statistics_finite(self) -> None:
        """Undo what a non-finite batch did to batch norm's running statistics."""
        if not self._norms:
            return
        statistics = [s for layer in self._norms for s in (layer.running_mean, layer.running_var)]
        current = torch.cat(statistics)  # type: ignore[arg-type]
        earlier = current if self._finite_statistics is None else self._finite_statistics
        self._finite_statistics = torch.where(current.isfinite(), current, earlier)
        sizes = [layer.num_features for layer in self._norms for _ in range(2)]
        # Through .data, as batch norm itself does, so that no pending backward pass objects.
        targets = [statistic.data for statistic in statistics]  # type: ignore[union-attr]
        torch._foreach_copy_(targets, self._finite_statistics.split(sizes))


def per_holder(side: Any, hosted: int, *, stacked: bool) -> list[Side]:
    """A side for each hosted node, or the one that holds them all."""
    if stacked:
        return [side]
    if side is None:
        return [None] * hosted
    if isinstance(side, Tensor | nn.Sequential) or not isinstance(side, Iterable):
        raise DminimaxError(
            f"for_nodes takes a list, with an entry for each node, not a {type(side).__name__}"
        )
    sides = list(side)
    if len(sides) != hosted:
        raise DminimaxError(f"this process hosts {hosted} nodes, but {len(sides)} were given")
    return sides


def check_holdings(xs: Sequence[Holding], ys: Sequence[Holding]) -> None:
    if not xs[0].trained:
        raise DminimaxError("x has no parameter that requires a gradient")
    owners: dict[int, str] = {}
    for name, holdings in (("x", xs), ("y", ys)):
        first, shapes = holdings[0].trained, holdings[0].shapes()
        for holding in holdings:
            if holding.shapes() != shapes:
                raise DminimaxError(f"the hosted nodes differ in {name}'s parameters or buffers")
            for parameter in holding.trained:
                _check_parameter(name, parameter, first[0], xs[0].trained[0].device)
                if id(parameter) in owners:
                    holders = "two nodes" if owners[id(parameter)] == name else "both players"
                    raise DminimaxError(
                        f"a parameter of shape {list(parameter.shape)} is given to {holders}; "
                        "each needs a copy of its own"
                    )
                owners[id(parameter)] = name


def _check_parameter(name: str, parameter: Tensor, first: Tensor, device: torch.device) -> None:
    if not parameter.is_leaf or not parameter.is_floating_point():
        raise DminimaxError(f"{name} holds a tensor that is not a real-valued leaf parameter")
    if parameter.dtype != first.dtype:
        raise DminimaxError(
            f"{name} mixes {first.dtype} and {parameter.dtype}; keep one dtype, and use autocast"
        )
    if parameter.device != device:
        raise DminimaxError(f"the parameters are on both {device} and {parameter.device}")


def _tensors(name: str, side: Side) -> list[Tensor]:
    if side is None:
        return []
    given = side.parameters() if isinstance(side, nn.Module) else side
    tensors = [given] if isinstance(given, Tensor) or not isinstance(given, Iterable) else [*given]
    if isinstance(side, Iterator) and not tensors:  # or the player would silently never train
        raise DminimaxError(f"{name} is an empty iterator; was it used up before Minimax got it?")
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise DminimaxError(
                f"{name} must be a module or its parameters, but holds a {type(tensor).__name__}"
            )
        if nn.parameter.is_lazy(tensor):
            raise DminimaxError(f"{name} has a lazy module: run one forward pass before Minimax")
    return tensors
