"""A method of its own for each player."""

from typing import Any

from dminimax.errors import DminimaxError, OptionError
from dminimax.methods.method import Method
from dminimax.methods.order import Nestable

_ORDER = {"order": "simultaneous", "critic_steps": 1, "separate_samples": False, "kappa": None}


class PerPlayer(Nestable):
    x: Method
    y: Method

    def of(self, player: str) -> Method:
        return getattr(self, player)

    def group_defaults(self, player: str) -> dict[str, float]:
        own = self.of(player)
        decays = player == "x" or "weight_decay" in _given(own)
        return own.group_defaults(player) | ({"weight_decay": own.weight_decay} if decays else {})

    def describe(self) -> dict[str, Any]:
        return {"method": self.name} | {
            f"{player}'s {key}": value
            for player in "xy"
            for key, value in self.of(player).describe().items()
        }


def per_player(*, x: Method, y: Method) -> Method:
    """x moves by one method's rule and estimator, and y by another's.

    The players share one order of moves, so a `schedule`, `critic_steps` or `separate_samples`
    on either holds for both. x's stepsize is coupled to y's only where the rules are of one kind.

    Example:
        dm.methods.per_player(x=dm.methods.dadast_adam(lr_x=1e-3), y=dm.methods.dgda(lr_y=0.01))
    """
    for player, other, method in (("x", "y", x), ("y", "x", y)):
        if not isinstance(method, Method) or isinstance(method, PerPlayer):
            raise OptionError(f"{player} must be like dminimax.methods.dadast(), not {method!r}")
        if _given(method) & {"lr_x", "lr_y"} == {f"lr_{other}"}:
            raise OptionError(f"{player} has lr_{other}, which has no effect; give lr_{player}")
    if x.fresh_weight != y.fresh_weight:
        raise DminimaxError("dm_hsgd takes both players to their last point, so both must use it")
    order: dict[str, Any] = {}
    for key, usual in _ORDER.items():
        # A user's rule may have a kappa that means something else.
        asking = [method for method in (x, y) if key != "kappa" or isinstance(method, Nestable)]
        chosen = {getattr(method, key) for method in asking} - {usual}
        if len(chosen) > 1:
            name = key.replace("order", "schedule")
            raise DminimaxError(f"the players share one {name}, but x and y ask for different ones")
        order[key] = chosen.pop() if chosen else usual
    method = PerPlayer(x=x, y=y, lr_x=x.lr_x, lr_y=y.lr_y, schedule=order.pop("order"), **order)
    method._preset, method._fresh_weight = "per_player", x.fresh_weight
    return method


def _given(method: Method) -> frozenset[str]:
    return frozenset(method.model_fields_set) if method._given is None else method._given
