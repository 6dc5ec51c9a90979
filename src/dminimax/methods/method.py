"""The options that every method shares."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, ParamSpec, TypedDict

from pydantic import model_validator
from typing_extensions import Self

from dminimax.errors import OptionError, suggest
from dminimax.settings.options import Count, Flag, NonNegative, Options, Positive, checked

_P = ParamSpec("_P")
Schedule = Literal["simultaneous", "alternating", "extragradient", "optimistic"]


class Shared(TypedDict, total=False):
    """The keyword options of every preset. See `Method`."""

    weight_decay: float
    clip_norm: float | None
    gradient_tracking: bool
    schedule: Schedule | None
    critic_steps: int
    separate_samples: bool


class Method(Options):
    """What the functions of `dminimax.methods` return. It has no state, and may be used again.

    Args:
        weight_decay: adds this multiple of x to its gradient. y is left alone, since decay would
            change what a multiplier or a group's weight converges to.
        clip_norm: the longest that each player's gradient may be, on each node.
        gradient_tracking: follow a gossiped estimate of the network's mean gradient.
        schedule: the order of the moves. By default "simultaneous", or "alternating" when
            `critic_steps` is above 1.
        critic_steps: y's moves before each of x's.
        separate_samples: evaluate once for each player.
    """

    lr_x: NonNegative = 0.1
    lr_y: NonNegative = 0.1
    weight_decay: NonNegative = 0.0
    clip_norm: Positive | None = None
    gradient_tracking: Flag = False
    schedule: Schedule | None = None
    critic_steps: Count = 1
    separate_samples: Flag = False

    family: ClassVar[str | None] = None  # a key of the trainer's `stepsizes` tables
    tracking_rate: ClassVar[float] = 1.0  # below 1, a running mean of the gradients is tracked
    _preset: str | None = None
    _given: frozenset[str] | None = None
    _fresh_weight: float | None = None

    @model_validator(mode="after")
    def _check_critic_steps(self) -> Self:
        if self.critic_steps > 1 and self.order != "alternating":
            raise OptionError(
                f"critic_steps needs the alternating schedule, not the {self.order} one"
            )
        return self

    @property
    def name(self) -> str:
        return self._preset or type(self).__name__

    @property
    def order(self) -> Schedule:
        return self.schedule or ("alternating" if self.critic_steps > 1 else "simultaneous")

    @property
    def fresh_weight(self) -> float | None:
        """If it reduces the variance, which takes a second point: the b of `dm_hsgd`."""
        return self._fresh_weight

    @property
    def needs_closure(self) -> bool:
        evaluates_once = self.order in ("simultaneous", "optimistic")
        return not evaluates_once or self.separate_samples or self.fresh_weight is not None

    @property
    def needs_mean_gradient(self) -> bool:
        """Whether it would settle at a wrong point on each node's own."""
        return False

    @property
    def has_one_stepsize(self) -> bool:
        """For all of a player's coordinates, as far as is known."""
        return False

    def y_moves(self, step: int) -> int:
        """Before x's. It depends on the step alone, or nodes would disagree on the exchanges."""
        return self.critic_steps

    def of(self, player: str) -> "Method":
        """The method that moves this player."""
        return self

    def with_momentum_up_to(self, most: float) -> "Method":
        """For gradients that come through error feedback, which is itself a momentum."""
        return self

    def with_rounding(self, share: float) -> "Method":
        """For a wire that shakes the point by up to this share of its norm at each exchange."""
        return self

    def group_defaults(self, player: str) -> dict[str, float]:
        if player == "x":
            return {"lr": self.lr_x, "weight_decay": self.weight_decay}
        return {"lr": self.lr_y, "weight_decay": 0.0}

    def describe(self) -> dict[str, Any]:
        """What ranks must agree on, and what a saved state must match."""
        options = self.model_dump(mode="json", exclude={"lr_x", "lr_y", "weight_decay"})
        fixed = {"schedule": self.order, "kappa": None, "b": self.fresh_weight}
        return {"method": self.name, "rule": self.family} | options | fixed

    def canonical(self, described: Mapping[str, Any]) -> dict[str, Any]:
        """In one form, however the options were given."""
        return dict(described)

    @property
    def second_point(self) -> str | None:
        """What makes it take gradients at a point where it will not stay, if anything does."""
        if self.order in ("extragradient", "optimistic"):
            return f"the {self.order} schedule"
        return None if self.fresh_weight is None else self.name


def preset(function: Callable[_P, Method]) -> Callable[_P, Method]:
    """Check the function's arguments, and give its name to the method that it returns."""
    signature, checking = inspect.signature(function), checked(function)
    known = [*list(signature.parameters)[:-1], *Shared.__annotations__]

    @functools.wraps(function)
    def make(*arguments: _P.args, **keywords: _P.kwargs) -> Method:
        if unknown := [key for key in keywords if key not in known]:
            raise OptionError(f"{unknown[0]} is not an option; {suggest(unknown[0], known)}")
        method = checking(*arguments, **keywords)
        method._preset = function.__name__
        method._given = frozenset(signature.bind(*arguments, **keywords).arguments)
        return method

    return make


def variant(base: Callable[_P, Method], name: str, doc: str, **fixed: Any) -> Callable[_P, Method]:
    """A preset with the signature of `base`, some of whose shared options are fixed."""

    @functools.wraps(base)
    def make(*arguments: Any, **keywords: Any) -> Method:
        return base(*arguments, **with_fixed(name, keywords, **fixed))

    make.__name__, make.__qualname__, make.__doc__ = name, name, doc
    return preset(make)


def with_fixed(name: str, shared: Mapping[str, Any], **fixed: Any) -> Any:
    """The user's options, with those that make this method what it is."""
    for key, value in fixed.items():
        if shared.get(key, value) != value:
            raise OptionError(f"{key} cannot be {shared.get(key)!r} in {name}")
    return {**shared, **fixed}
