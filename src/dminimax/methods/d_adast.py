"""D-AdaST (Huang, Li, Shen, He and Xu, NeurIPS 2024, arXiv:2406.02939), and its local relatives.

    m_x ← W(m_x + ‖g_x‖²)                    `state` and `update_node`
    m_y ← W(m_y + ‖g_y‖²)
    x ← W(x − lr_x · max(m_x, m_y)^−α · g_x)      `node_stepsize`
    y ← P(W(y + lr_y · m_y^−β · g_y))

Without the first two W it is D-TiAda. The paper's Algorithm 1 is `one_round`: it steps with the
unmixed m + ‖g‖².
"""

from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from typing_extensions import Unpack

from dminimax.errors import OptionError
from dminimax.methods.method import Method, Shared, preset, variant, with_fixed
from dminimax.methods.order import Nestable
from dminimax.methods.rule import Player, Report, Rule, State, power
from dminimax.settings.options import Count, Flag, NonNegative, Positive

ALPHA, BETA, INIT = 0.6, 0.4, 1e-6
Exponent = Annotated[Positive, Field(lt=1)]
Psi = Literal["sum", "norm"]
UNCOUPLED: dict[str, Any] = {"alpha": 0.5, "beta": 0.5, "couple": False}


class TwoTimeScales(Nestable, Rule):
    """Stepsizes that fall as the power α of an accumulator for x, and β for y."""

    alpha: Exponent
    beta: Exponent
    couple: Flag = True  # x slows down while y's accumulator is the larger
    gossip: Flag = False
    init: NonNegative
    one_round: Flag = False

    def accumulator(self, **shape: Any) -> State:
        kind: Literal["non-negative"] | None = "non-negative" if self.gossip else None
        return State(start=self.init, gossip=kind, late=self.one_round, **shape)

    def exponent(self, player: Player) -> float:
        return self.alpha if player.name == "x" else self.beta

    def size(self, player: Player) -> Tensor:
        return player.accumulator

    def coupled_size(self, player: Player) -> Tensor:
        if player.name == "x" and self.couple and player.opponent:
            return torch.maximum(self.size(player), self.size(player.opponent))
        return self.size(player)


class DAdaST(TwoTimeScales):
    """With `gossip`, which the preset `dadast` turns on. The executor does ∓ lr, W and P."""

    family: ClassVar[str] = "adagradnorm"

    def state(self) -> dict[str, State]:
        return {"accumulator": self.accumulator(per="node")}

    def update_node(self, player: Player) -> dict[str, Tensor]:
        return {"accumulator": player.accumulator + player.gradient_norm_sq}

    def node_stepsize(self, player: Player) -> Tensor:
        return self.coupled_size(player) ** -self.exponent(player)

    def report(self, player: Player) -> Report:
        return Report(self.node_stepsize(player), self.coupled_size(player), self.exponent(player))


class Coordinatewise(TwoTimeScales):
    """m accumulates g⊙g, and the step is ψ·m^−e·g: ψ = (s_x / max(s_x, s_y))^α for x, else 1.

    s is TiAda's Σm or, with `psi="norm"`, the ‖m‖² of the paper's Algorithm 2.
    """

    family: ClassVar[str] = "adagrad"

    track_every: Count = 1
    psi: Psi = "sum"

    def describe(self) -> dict[str, Any]:
        """A state that was saved before `psi` was an option has no entry for it."""
        return {k: v for k, v in super().describe().items() if (k, v) != ("psi", "sum")}

    def state(self) -> dict[str, State]:
        return {"accumulator": self.accumulator(every=self.track_every)}

    def update_coordinates(self, player: Player) -> dict[str, Tensor]:
        return {"accumulator": player.accumulator.addcmul(player.gradient, player.gradient)}

    def node_stepsize(self, player: Player) -> Tensor | float:
        if player.name == "y" or not self.couple or not player.opponent:
            return 1.0
        if self.psi == "sum":
            share = self.size(player) / self.size(player.opponent)
        else:
            own, other = (
                p.accumulator.norm(dim=1, keepdim=True) for p in (player, player.opponent)
            )
            share = (own.double() / other).square()
        return share.nan_to_num(1.0).clamp(max=1.0) ** self.alpha

    def coordinate_stepsize(self, player: Player) -> Tensor:
        return power(player.accumulator, -self.exponent(player))

    def size(self, player: Player) -> Tensor:
        return player.accumulator.sum(1, keepdim=True).double()

    def report(self, player: Player) -> Report:
        mean, exponent = self.size(player) / player.point.shape[1], self.exponent(player)
        stepsize = self.node_stepsize(player) * mean**-exponent
        return Report(stepsize, self.coupled_size(player), exponent)


@preset
def dadast(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    alpha: Exponent = ALPHA,
    beta: Exponent = BETA,
    init: float = INIT,
    one_round: bool = False,
    coordinatewise: Flag = False,
    track_every: Count = 1,
    psi: Psi = "sum",
    **shared: Unpack[Shared],
) -> Method:
    """D-AdaST: adaptive stepsizes that the nodes gossip, and so agree on.

    m ← W(m + ‖g‖²) for each player. x's step is lr_x·max(m_x, m_y)^−α, and y's lr_y·m_y^−β.

    Args:
        alpha, beta: the exponents, with 0 < beta < alpha < 1.
        init: where the accumulators start.
        one_round: step with the unmixed m + ‖g‖², and send m along with the parameters.
        coordinatewise: accumulate g⊙g, which doubles the bytes sent.
        track_every: mix coordinate-wise accumulators only at every so many steps.
        psi: what couples x's coordinate-wise step to y's: the accumulators' "sum", as in TiAda,
            or their "norm", as in the paper.

    Example:
        opt = dm.Minimax(model, adversary, dm.methods.dadast(lr_x=1.0, lr_y=0.1), net)
    """
    options: dict[str, Any] = {"init": init, "one_round": one_round, **shared}
    options |= ordered(alpha, beta) | _coupling(psi, coordinatewise)
    if coordinatewise:
        return Coordinatewise(lr_x=lr_x, lr_y=lr_y, gossip=True, track_every=track_every, **options)
    if track_every > 1:
        raise OptionError("track_every needs coordinatewise=True: two scalars cost nothing to send")
    return DAdaST(lr_x=lr_x, lr_y=lr_y, gossip=True, **options)


dadast_gt = variant(
    dadast,
    "dadast_gt",
    "`dadast` with gradient tracking: the tracker replaces g, in the accumulators too.",
    gradient_tracking=True,
)


@preset
def dtiada(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    alpha: Exponent = ALPHA,
    beta: Exponent = BETA,
    init: float = INIT,
    couple: bool = True,
    coordinatewise: Flag = False,
    psi: Psi = "sum",
    **shared: Unpack[Shared],
) -> Method:
    """`dadast` with accumulators that stay local: m ← m + ‖g‖².

    Nodes then take steps of different sizes, and can settle on a wrong point. With
    `couple=False`, x's step is lr_x·m_x^−α.
    """
    rule = Coordinatewise if coordinatewise else DAdaST
    options = ordered(alpha, beta) | _coupling(psi, coordinatewise and couple)
    return rule(lr_x=lr_x, lr_y=lr_y, init=init, couple=couple, **options, **shared)


@preset
def dadagrad(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    init: float = INIT,
    coordinatewise: Flag = False,
    **shared: Unpack[Shared],
) -> Method:
    """Local AdaGrad for each player on its own: the step is lr·m^−½."""
    rule = Coordinatewise if coordinatewise else DAdaST
    return rule(lr_x=lr_x, lr_y=lr_y, init=init, **UNCOUPLED, **shared)


@preset
def dneada(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    kappa: Positive = 0.1,
    init: float = INIT,
    coordinatewise: Flag = False,
    **shared: Unpack[Shared],
) -> Method:
    """`dadagrad` with ⌈kappa·k⌉ moves of y before x's k-th, up to `critic_steps` (10 here)."""
    options = with_fixed("dneada", {"critic_steps": 10, **shared}, schedule="alternating")
    rule = Coordinatewise if coordinatewise else DAdaST
    return rule(lr_x=lr_x, lr_y=lr_y, init=init, kappa=kappa, **UNCOUPLED, **options)


def ordered(alpha: float, beta: float) -> dict[str, Any]:
    """The exponents that separate the two players' time scales."""
    if not beta < alpha:
        raise OptionError(f"beta ({beta}) must be below alpha ({alpha}): 0 < beta < alpha < 1")
    return {"alpha": alpha, "beta": beta}


def _coupling(psi: Psi, has_psi: bool) -> dict[str, Any]:
    if psi != "sum" and not has_psi:
        raise OptionError("psi has no effect unless the step is coordinate-wise, and coupled")
    return {"psi": psi} if has_psi else {}
