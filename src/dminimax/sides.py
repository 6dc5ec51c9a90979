"""What the user hands Minimax for one player, sorted into parameters and buffers."""

from collections.abc import Iterable, Sequence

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
            if isinstance(layer, nn.modules.batchnorm._NormBase) and layer.track_running_stats
        ]
        self._finite_statistics: Tensor | None = None

    def buffers(self) -> dict[str, Tensor]:
        return dict(self._module.named_buffers())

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


def check_holdings(xs: Sequence[Holding], ys: Sequence[Holding]) -> None:
    if not xs[0].trained:
        raise DminimaxError("x has no parameter that requires a gradient")
    owners: dict[int, str] = {}
    for name, holdings in (("x", xs), ("y", ys)):
        first = holdings[0].trained
        for holding in holdings:
            if [p.shape for p in holding.trained] != [p.shape for p in first]:
                raise DminimaxError(f"the hosted nodes differ in the shapes of {name}'s parameters")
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
    if isinstance(side, nn.Module):
        tensors: list[Tensor] = list(side.parameters())
    else:
        tensors = [side] if isinstance(side, Tensor) else list(side or ())
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise DminimaxError(
                f"{name} must be a module or its parameters, but holds a {type(tensor).__name__}"
            )
        if nn.parameter.is_lazy(tensor):
            raise DminimaxError(f"{name} has a lazy module: run one forward pass before Minimax")
    return tensors
