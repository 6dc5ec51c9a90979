"""A method's description, and the options that every method shares."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from dminimax.errors import (
    DminimaxError,
    OptionError,
    check_choice,
    check_count,
    check_flag,
    check_number,
)
from dminimax.methods.schedules import Alternating, Extragradient, Optimistic, Simultaneous

_SCHEDULES = {kind.name: kind for kind in (Simultaneous, Alternating, Extragradient, Optimistic)}


class Parts(TypedDict, total=False):
    """The keyword options of every method. See `compose`."""

    gradient_tracking: bool
    schedule: str | None
    critic_steps: int
    separate_samples: bool


@dataclass(frozen=True, repr=False)
class Method:
    """What the functions of `dminimax.methods` return. It has no state, and may be used again."""

    name: str
    lr_x: float
    lr_y: float
    rule: partial[Any]  # of a Rule
    schedule: partial[Any]  # of a Simultaneous
    gradient_tracking: bool
    separate_samples: bool
    variance_reduction: float | None

    @property
    def needs_closure(self) -> bool:
        evaluates_once = self.schedule.func in (Simultaneous, Optimistic)
        return not evaluates_once or self.separate_samples or self.variance_reduction is not None

    def describe(self) -> dict[str, Any]:
        """What ranks must agree on, and what a saved state must match. Checkpoints store it."""
        return {
            "method": self.name,
            "rule": _name(self.rule),
            **self.rule.keywords,
            "schedule": _name(self.schedule),
            **self.schedule.keywords,
            "gradient_tracking": self.gradient_tracking,
            "separate_samples": self.separate_samples,
            "b": self.variance_reduction,
        }

    def check_network(self, *, overlap: bool) -> None:
        looks_ahead = self.schedule.func in (Extragradient, Optimistic)
        if overlap and (looks_ahead or self.variance_reduction is not None):
            part = f"the {_name(self.schedule)} schedule" if looks_ahead else self.name
            raise DminimaxError(
                f"overlap cannot go with {part}, which moves the parameters to a second point "
                "while the last step would still be on the wire"
            )

    def __repr__(self) -> str:
        return f"Method(lr_x={self.lr_x}, lr_y={self.lr_y}, {self.describe()})"


def compose(
    name: str,
    lr_x: float,
    lr_y: float,
    rule: partial[Any],
    /,
    *,
    gradient_tracking: bool = False,
    schedule: str | None = None,
    critic_steps: int = 1,
    separate_samples: bool = False,
    **unknown: object,
) -> Method:
    """
    Args:
        gradient_tracking: follow a gossiped estimate of the network's mean gradient.
        schedule: "simultaneous", "alternating", "extragradient" or "optimistic". By default
            the first, or the second when `critic_steps` is above 1.
        critic_steps: y's moves before each of x's.
        separate_samples: evaluate once for each player.
    """
    if unknown:
        raise OptionError(f"{min(unknown)} is not an option of this method")
    check_number("lr_x", lr_x, at_least=0)
    check_number("lr_y", lr_y, at_least=0)
    check_flag("gradient_tracking", gradient_tracking)
    check_flag("separate_samples", separate_samples)
    check_count("critic_steps", critic_steps)
    if schedule is None:
        schedule = "alternating" if critic_steps > 1 else "simultaneous"
    check_choice("schedule", schedule, _SCHEDULES)
    if critic_steps > 1 and schedule != "alternating":
        raise OptionError(f"critic_steps needs the alternating schedule, not the {schedule} one")
    options: dict[str, Any] = {"critic_steps": critic_steps} if schedule == "alternating" else {}
    order = partial(_SCHEDULES[schedule], **options)
    return Method(name, lr_x, lr_y, rule, order, gradient_tracking, separate_samples, None)


def with_fixed(name: str, parts: Parts, **fixed: Any) -> Parts:
    """The user's options, with those that make this method what it is."""
    for key, value in fixed.items():
        if parts.get(key, value) != value:
            raise OptionError(f"{key} cannot be {parts.get(key)!r} in {name}")
    return parts | fixed  # type: ignore[return-value]


def _name(part: partial[Any]) -> str:
    return part.func.name  # type: ignore[attr-defined]
