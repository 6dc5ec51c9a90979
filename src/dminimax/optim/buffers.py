"""The buffers of the players' modules. They stay local, but are saved and averaged."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

from dminimax.errors import DminimaxError

_POWER_ITERATIONS = 50


class Buffers:
    """`modules` has, for each player, one module for each hosted node or one stacked for all."""

    def __init__(self, modules: Mapping[str, Sequence[nn.Module]], *, stacked: bool) -> None:
        self._modules, self._stacked = modules, stacked
        self.modules = [module for copies in modules.values() for module in copies]
        for player, copies in modules.items():
            shapes = [[buffer.shape for buffer in module.buffers()] for module in copies]
            if any(own != shapes[0] for own in shapes):
                raise DminimaxError(f"the hosted nodes differ in {player}'s buffers")
        self.norms = [
            layer
            for module in self.modules
            for layer in module.modules()
            if isinstance(layer, nn.modules.batchnorm._NormBase) and layer.running_mean is not None
        ]
        self._finite_statistics: Tensor | None = None

    def rows(self) -> dict[str, Tensor]:
        """With a row for each hosted node. For reading only."""
        return {name: own[0] if self._stacked else torch.stack(own) for name, own in self._named()}

    def write(self, rows: Mapping[str, Tensor]) -> None:
        for name, copies in self._named():
            if name in rows:
                values = [rows[name]] if self._stacked else rows[name]
                for copy, value in zip(copies, values, strict=True):
                    copy.copy_(value)

    def replace(self, function: Callable[[list[Tensor]], list[Tensor]]) -> None:
        if rows := self.rows():
            self.write(dict(zip(rows, function([*rows.values()]), strict=True)))

    def keep_statistics_finite(self) -> None:
        """Undo what a non-finite batch did to batch norm's running statistics."""
        if not self.norms:
            return
        # Through .data, as batch norm itself does, so that no pending backward pass objects.
        statistics = [
            getattr(layer, name).data
            for layer in self.norms
            for name in ("running_mean", "running_var")
        ]
        current = torch.cat(statistics, dim=-1)
        earlier = current if self._finite_statistics is None else self._finite_statistics
        self._finite_statistics = torch.where(current.isfinite(), current, earlier)
        sizes = [statistic.shape[-1] for statistic in statistics]
        torch._foreach_copy_(statistics, self._finite_statistics.split(sizes, dim=-1))

    def _named(self) -> Iterable[tuple[str, list[Tensor]]]:
        buffers: dict[str, list[Tensor]] = {}
        for player, copies in self._modules.items():
            for module in copies:
                for key, buffer in module.named_buffers():
                    buffers.setdefault(f"{player}.{key}", []).append(buffer)
        return buffers.items()


def renew_singular_vectors(modules: Iterable[nn.Module]) -> None:
    """Spectral norm's vectors have no mean: two nodes may hold them with opposite signs."""
    for matrix, u, v in (found for module in modules for found in _spectral_norms(module)):
        nudge = torch.randn(len(v), generator=torch.Generator().manual_seed(0), device="cpu")
        v.add_(nudge.to(v), alpha=1e-3)  # the mean may be exactly zero
        for _ in range(_POWER_ITERATIONS):
            u.copy_(normalize(matrix @ v, dim=0))
            v.copy_(normalize(u @ matrix, dim=0))


def _spectral_norms(module: nn.Module) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Of both kinds that torch has."""
    for layer in module.modules():
        if isinstance(layer, nn.utils.parametrize.ParametrizationList):
            first, weight = layer[0], getattr(layer, "original", None)
            if isinstance(first, _SpectralNorm) and weight is not None and weight.ndim > 1:
                yield first._reshape_weight_to_matrix(weight), first._u, first._v
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, SpectralNorm):
                weight, u, v = (getattr(layer, f"{hook.name}_{end}") for end in ("orig", "u", "v"))
                yield hook.reshape_weight_to_matrix(weight), u, v
