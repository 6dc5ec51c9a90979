"""A network's options, and the preset that fills in those left unset."""

import math
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator
from typing_extensions import Self

from dminimax.errors import DminimaxError, OptionError
from dminimax.gossip.lanes import TRAIL_RATE
from dminimax.graphs import Graph
from dminimax.settings.options import Count, Flag, Natural, NonNegative, Options, check

LinkSpeed = Literal["fast", "slow"]
MOST_DELAY = 64  # of a sum
_LOCAL_STEPS = ". With local_steps, links=slow gossips instead"
_TRIED_ROUNDS = 1000


class GossipOptions(Options):
    """See `Network`."""

    rank: Annotated[Natural, Field(le=4096)] | Literal["auto"] = 0
    wire: Literal["exact", "bfloat16", "int16", "int8"] = "exact"
    overlap: Flag = False
    gossip_rounds: Count = 1
    local_steps: Count = 1
    delay: Natural = 0
    outer_momentum: Annotated[NonNegative, Field(lt=1)] = 0.0

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.rank:
            self._check_sums()
        elif self.wire == "int16":
            raise OptionError("wire cannot be int16 in gossip: it is for the sums of links=slow")
        elif self.delay > self.local_steps:
            raise OptionError(
                f"delay ({self.delay}) cannot be above local_steps ({self.local_steps}): an "
                "exchange ends before the next begins"
            )
        if self.overlap and self.gossip_rounds > 1:
            raise OptionError("overlap hides one round only, so it cannot go with gossip_rounds")
        if self.streams and (self.overlap or self.gossip_rounds > 1):
            key = "overlap" if self.overlap else "gossip_rounds"
            raise OptionError(f"{key} cannot go with delay or outer_momentum")
        return self

    @property
    def streams(self) -> bool:
        """Whether local steps are taken while the model travels in fragments."""
        return not self.rank and bool(self.delay or self.outer_momentum)

    def check_method(self, second_point: str | None) -> None:
        """Given what makes a method take gradients at a second point, if anything does."""
        late = "overlap" if self.overlap else "delay" if self.delay else "outer_momentum"
        if second_point and (self.overlap or self.delay or self.outer_momentum):
            raise DminimaxError(
                f"{late} cannot go with {second_point}, which needs each gradient and each "
                "exchange at the point where it asks for them"
            )

    def _check_sums(self) -> None:
        for key in self.model_dump(exclude_defaults=True, exclude={"rank", "wire", "delay"}):
            raise OptionError(
                f"{key} is an option of gossip, and has no effect where gradients are summed, as "
                "under links=slow or a rank" + _LOCAL_STEPS * (key == "outer_momentum")
            )
        if self.wire not in ("exact", "int16"):
            raise OptionError(
                f"wire must be int16 or exact where gradients are summed{_LOCAL_STEPS}"
            )
        if self.delay > MOST_DELAY:
            raise OptionError(f"delay cannot be above {MOST_DELAY} where gradients are summed")


def gossip_options(graph: Graph, links: LinkSpeed | None = None, **given: Any) -> GossipOptions:
    """For a graph that has its size. An option that is None is unset."""
    chosen = {key: value for key, value in given.items() if value is not None}
    is_slow = check("links", links or "fast", LinkSpeed) == "slow"
    period = check("local_steps", chosen.get("local_steps", 1), Count)
    if chosen.get("rank", is_slow and period == 1):
        chosen = {"rank": "auto", "wire": "int16"} | chosen
    elif is_slow:
        chosen = {"wire": "int8", "delay": math.ceil(0.75 * period)} | chosen
    options = GossipOptions(**chosen)
    if graph.averages_gradients:
        for key in ["links"] * is_slow or options.model_dump(exclude_defaults=True):
            raise OptionError(f"{key} has no effect on the centralized graph, which never gossips")
    if options.rank and graph.loses_links:
        raise DminimaxError(
            "link_loss has no effect where gradients are summed, as under links=slow"
        )
    if stable_on(graph, options) is not options:
        raise OptionError(
            f"outer_momentum is too strong for the {graph.name} graph on {graph.size} nodes, which "
            "it would drive apart; lower it"
        )
    return options


def stable_on(graph: Graph, options: GossipOptions) -> GossipOptions:
    """Without an outer momentum that would drive this graph's nodes apart."""
    if not options.outer_momentum or _is_stable(graph, options.outer_momentum):
        return options
    return options.model_copy(update={"outer_momentum": 0.0})


@lru_cache(maxsize=64)
def _is_stable(graph: Graph, outer_momentum: float) -> bool:
    """Whether a random disagreement stops growing where the loss is flat, and so damps nothing.

    An outer momentum feeds the nodes' disagreement back into their steps. A graph that mixes
    slowly, or one way round, answers too late for a strong feedback.
    """
    point = np.random.default_rng(0).normal(size=graph.size)
    trail, sizes = point.copy(), []
    for round_ in range(_TRIED_ROUNDS):
        lead = point - trail
        trail += TRAIL_RATE * lead
        point += TRAIL_RATE * outer_momentum * lead
        point = graph.links(round_).mix(point)
        sizes.append(point.std())
        if sizes[-1] < 1e-9 or sizes[-1] > 1e3:
            return bool(sizes[-1] < 1)
    *_, third, fourth = np.reshape(sizes, (4, -1)).max(1)
    return bool(fourth < third)
