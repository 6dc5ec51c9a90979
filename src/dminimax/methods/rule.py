"""A rule: how gradients become a player's step, as pure functions of tensors."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from dminimax.methods.method import Method
from dminimax.settings.options import Count, Flag, Number, Options


class State(Options):
    """One quantity that a rule keeps for each player.

    Args:
        per: a value for each "coordinate" of the player, or one for each "node".
        start: its first value. "point" is the player's own.
        gossip: None keeps it local. Otherwise it is mixed by W after each update, and this says
            what a narrow wire must preserve.
        every: mix it only after every so many updates.
        late: step with the unmixed value, and send it along with the parameters.
    """

    per: Literal["coordinate", "node"] = "coordinate"
    start: Number | Literal["point"] = 0.0
    gossip: Literal["non-negative", "signed"] | None = None
    every: Count = 1
    late: Flag = False


class Player:
    """What a rule's function is shown. Each quantity of `Rule.state` is there by its name too.

    Tensors have a row for each node of the process, so a value for each node is a column.
    """

    name: str  # "x" or "y"
    point: Tensor

    # For the coordinates' functions, which get any run of columns.
    gradient: Tensor

    # For the node's functions, which get whole tensors.
    gradient_norm_sq: Tensor
    updates: int  # this one included
    opponent: "Player | None"  # if there is one, and its rule is of the same class

    def __init__(self, **shown: Any) -> None:  # torch.compile cannot trace a SimpleNamespace
        for key, value in shown.items():
            setattr(self, key, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...


class Report(NamedTuple):
    """For the metrics: the stepsize over lr, which is a multiple of accumulator^−exponent."""

    stepsize: Tensor
    accumulator: Tensor
    exponent: float


class Rule(Method):
    """Subclass it for a method of your own. As it stands, it is gradient descent-ascent.

    With each gradient, the state is updated and gossiped. Then x and y move by

        ∓ lr · node_stepsize · coordinate_stepsize ⊙ direction

    and are gossiped and projected. Annotated class attributes become checked keyword options.
    No function may write to what it is shown, and those for coordinates must treat each alone:
    they are run on a block at a time, and compiled.
    """

    averages_gradients: ClassVar[bool] = False
    """Set it where `direction` is a mean of gradients, as momentum is. The stepsizes are then
    the metric in which to project, as they are when `direction` is left alone."""

    def state(self) -> dict[str, State]:
        return {}

    def update_node(self, player: Player) -> dict[str, Tensor]:
        """New values for the state of a node."""
        return {}

    def update_coordinates(self, player: Player) -> dict[str, Tensor]:
        """New values for the state of the coordinates."""
        return {}

    def node_stepsize(self, player: Player) -> Tensor | float:
        return 1.0

    def coordinate_stepsize(self, player: Player) -> Tensor | float:
        return 1.0

    def direction(self, player: Player) -> Tensor:
        return player.gradient

    # What follows serves the built-in rules and the executor, and is not public.

    def after_move(self, player: Player) -> dict[str, Tensor]:
        """New values for a node's local state."""
        return {}

    def report(self, player: Player) -> Report:
        """The stepsize is that of a coordinate whose state is the mean one."""
        vectors = [name for name, state in self.state().items() if state.per == "coordinate"]
        means = {n: getattr(player, n).mean(1, keepdim=True).double() for n in ("point", *vectors)}
        player.updates = max(player.updates, 1)  # before the first, a bias correction is 0 / 0
        typical = Player(**vars(player) | means | {"gradient": 0 * means["point"]})
        stepsize = torch.ones_like(means["point"]) * self.node_stepsize(player)
        stepsize = stepsize * self.coordinate_stepsize(typical)
        return Report(stepsize, stepsize, -1.0)

    @property
    def has_one_stepsize(self) -> bool:
        return not self.defines("coordinate_stepsize")

    @property
    def knows_metric(self) -> bool:
        return self.averages_gradients or not self.defines("direction")

    def defines(self, *functions: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Rule, name) for name in functions)


def power(values: Tensor, exponent: float) -> Tensor:
    """Finite at zero. A CPU is several times slower at `pow` than at any of these forms."""
    floored = values.clamp(torch.finfo(values.dtype).tiny, torch.finfo(values.dtype).max)
    if exponent == 0.5:
        return floored.sqrt_()
    is_fused = torch.compiler.is_compiling() and values.is_cpu and values.dtype == torch.float32
    if not is_fused or abs(exponent) not in (0.4, 0.6):
        return floored.log2_().mul_(exponent).exp2_()
    root = _inverse_fifth_root(floored)
    factor = root * root if exponent in (0.6, -0.4) else root * root * root
    return floored * factor if exponent > 0 else factor


def _inverse_fifth_root(values: Tensor) -> Tensor:
    """A float's bits are nearly its logarithm, which gives a guess within 4%. Each turn then takes
    three terms of the series of (1 − miss)^(−1/5)."""
    root = (1_277_977_000.0 - 0.2 * values.view(torch.int32)).int().view(torch.float32)
    for _ in range(2):
        square = root * root
        miss = 1 - values * square * square * root
        root = root + root * miss * (0.2 + miss * (0.12 + 0.088 * miss))
    return root
