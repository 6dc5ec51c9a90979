"""The keys under `privacy`."""

from typing import Annotated, Any

from pydantic import Field

from dminimax.errors import OptionError
from dminimax.settings.options import Count, Flag, Options, Positive

Epsilon = Annotated[Positive, Field(ge=0.05, le=100)]
Delta = Annotated[Positive, Field(ge=1e-12, le=0.01)]
DELTA, CLIP_NORM, MIN_ROWS = 1e-5, 1.0, 5


class PrivacyOptions(Options):
    """conf/config.yaml has their meanings."""

    masks: Flag = True
    min_rows: Annotated[Count, Field(ge=MIN_ROWS)] = MIN_ROWS
    epsilon: Epsilon | None = None
    delta: Delta = DELTA
    clip_norm: Positive = CLIP_NORM

    @classmethod
    def settled(cls, config: dict[str, Any], *, is_local: bool) -> "PrivacyOptions":
        """`config` gets the defaults that apply, and keeps None for the others."""
        options = cls(**{key: value for key, value in config.items() if value is not None})
        idle = dict.fromkeys(("delta", "clip_norm") * (not options.epsilon), "privacy.epsilon")
        idle |= {} if is_local else {"min_rows": "partition=local"}
        for key in (key for key in idle if config[key] is not None):
            raise OptionError(f"{key} has no effect without {idle[key]}")
        config.update(options.model_dump(exclude=set(idle)))
        return options
