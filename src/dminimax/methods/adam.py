"""Adam's moments under D-AdaST's exponents and coupling, as in TiAda-Adam.

m ← β₁·m + (1 − β₁)·g            local
v ← W(β₂·v + (1 − β₂)·g⊙g)       the accumulator
step = lr · ψ · (m/(1 − β₁ᵗ)) / (v^e/√(1 − β₂ᵗ) + eps)
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor
from typing_extensions import Unpack

from dminimax.methods.d_adast import ALPHA, BETA, UNCOUPLED, Coordinatewise, Exponent, Psi, ordered
from dminimax.methods.method import Method, Shared, preset, variant, with_fixed
from dminimax.methods.rule import Player, Report, State, power
from dminimax.settings.options import NonNegative, Positive

BETAS, EPS = (0.9, 0.999), 1e-8


def _pair(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"must be a pair of numbers, not {value!r}")
    return value


Betas = Annotated[Sequence[Annotated[NonNegative, Field(lt=1)]], BeforeValidator(_pair)]


def moments(player: Player, betas: Sequence[float]) -> dict[str, Tensor]:
    (first, second), g = betas, player.gradient
    return {
        "momentum": player.momentum.lerp(g, 1 - first),
        "accumulator": (second * player.accumulator).addcmul_(g, g, value=1 - second),
    }


class Adam(Coordinatewise):
    """The bias corrections are taken out of the fraction, which turns eps into `damping`."""

    family: ClassVar[str] = "adam"
    averages_gradients: ClassVar[bool] = True

    init: NonNegative = 0.0
    betas: Betas
    eps: NonNegative

    def state(self) -> dict[str, State]:
        return super().state() | {"momentum": State(), "damping": State(per="node")}

    def with_momentum_up_to(self, most: float) -> Method:
        return self.model_copy(update={"betas": (min(self.betas[0], most), self.betas[1])})

    def update_node(self, player: Player) -> dict[str, Tensor]:
        return {"damping": torch.full_like(player.damping, self.eps * self._corrections(player)[1])}

    def update_coordinates(self, player: Player) -> dict[str, Tensor]:
        return moments(player, self.betas)

    def node_stepsize(self, player: Player) -> Tensor | float:
        first, second = self._corrections(player)
        return super().node_stepsize(player) * (second / first)

    def coordinate_stepsize(self, player: Player) -> Tensor:
        return power(player.accumulator, self.exponent(player)).add_(player.damping).reciprocal_()

    def direction(self, player: Player) -> Tensor:
        return player.momentum

    def report(self, player: Player) -> Report:
        mean, exponent = self.size(player) / player.point.shape[1], self.exponent(player)
        stepsize = super().node_stepsize(player) * mean**-exponent * self._corrections(player)[1]
        return Report(stepsize, self.coupled_size(player), exponent)

    def _corrections(self, player: Player) -> tuple[float, float]:
        return 1 - self.betas[0] ** player.updates, (1 - self.betas[1] ** player.updates) ** 0.5


@preset
def dadast_adam(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    alpha: Exponent = ALPHA,
    beta: Exponent = BETA,
    betas: Sequence[float] = BETAS,
    eps: float = EPS,
    track_every: int = 1,
    psi: Psi = "sum",
    **shared: Unpack[Shared],
) -> Method:
    """D-AdaST with Adam's moments: v is gossiped, and the momentum stays local.

    For y, e = beta and ψ = 1. For x, e = alpha and ψ = (Σv_x / max(Σv_x, Σv_y))^alpha. Mixing v
    doubles the bytes sent, unless `track_every` spreads it out.
    """
    options = {"betas": betas, "eps": eps, "psi": psi, **ordered(alpha, beta), **shared}
    return Adam(lr_x=lr_x, lr_y=lr_y, gossip=True, track_every=track_every, **options)


dadast_adam_gt = variant(
    dadast_adam, "dadast_adam_gt", "`dadast_adam` with gradient tracking.", gradient_tracking=True
)


@preset
def dtiada_adam(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    alpha: Exponent = ALPHA,
    beta: Exponent = BETA,
    betas: Sequence[float] = BETAS,
    eps: float = EPS,
    psi: Psi = "sum",
    **shared: Unpack[Shared],
) -> Method:
    """`dadast_adam` with second moments that stay local."""
    return Adam(
        lr_x=lr_x, lr_y=lr_y, betas=betas, eps=eps, psi=psi, **ordered(alpha, beta), **shared
    )


@preset
def dadam(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    betas: Sequence[float] = BETAS,
    eps: float = EPS,
    **shared: Unpack[Shared],
) -> Method:
    """Local Adam for each player on its own: e = ½ and ψ = 1."""
    return Adam(lr_x=lr_x, lr_y=lr_y, betas=betas, eps=eps, **UNCOUPLED, **shared)


@preset
def dneada_adam(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    kappa: Positive = 0.1,
    betas: Sequence[float] = BETAS,
    eps: float = EPS,
    **shared: Unpack[Shared],
) -> Method:
    """`dadam` with ⌈kappa·k⌉ moves of y before x's k-th, up to `critic_steps` (10 here)."""
    options = with_fixed("dneada_adam", {"critic_steps": 10, **shared}, schedule="alternating")
    return Adam(lr_x=lr_x, lr_y=lr_y, betas=betas, eps=eps, kappa=kappa, **UNCOUPLED, **options)
