"""torch's own optimizers as methods: each node takes their step, and then gossips."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import Field, PrivateAttr, model_validator
from torch import Tensor, optim
from typing_extensions import Self, Unpack

from dminimax.errors import DminimaxError, OptionError, suggest
from dminimax.methods.adam import BETAS, EPS, Betas
from dminimax.methods.method import Method, Shared, preset
from dminimax.methods.pairing import per_player
from dminimax.settings.options import Count, Flag, NonNegative

# The steps of these are linear in the gradients, given the second moments that are named here. So
# gossip of those makes them right. No other class can be assumed to be so, not even a subclass.
_SECOND_MOMENTS: dict[type, tuple[str, ...]] = {
    optim.SGD: (),
    optim.ASGD: (),
    optim.Adagrad: ("sum",),
    optim.RMSprop: ("square_avg",),
    optim.Adam: ("exp_avg_sq",),
    optim.AdamW: ("exp_avg_sq",),
    optim.NAdam: ("exp_avg_sq",),
    optim.RAdam: ("exp_avg_sq",),
}
_KNOWN_STEPSIZES = (optim.SGD, optim.Adagrad, optim.RMSprop, optim.Adam, optim.AdamW)
_ADAMS = (optim.Adam, optim.AdamW, optim.Adamax, optim.RAdam)


class TorchOptimizer(Method):
    """
    Args:
        optimizer, options: the class, and its keywords beside `lr` and `weight_decay`.
        gossip_moments: mix the second moments after each inner step, as D-AdaST does.
        track_every: mix them only at every so many steps.
    """

    optimizer: type[optim.Optimizer] = Field(exclude=True)
    options: dict[str, Any] = Field(default={}, exclude=True)
    gossip_moments: Flag = True
    track_every: Count = 1

    _most_momentum: float = 1.0
    _is_centered: bool = False
    _defaults: dict[str, Any] = PrivateAttr({})  # of the class, where its options are ours

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if self.track_every > 1 and not self.gossip_moments:
            raise OptionError("track_every has no effect with gossip_moments off")
        if self.order == "optimistic":
            raise OptionError("schedule cannot be optimistic: a torch optimizer would adapt twice")
        name, step = self.optimizer.__name__, inspect.signature(self.optimizer.step)
        if "closure" in step.parameters and step.parameters["closure"].default is step.empty:
            raise DminimaxError(
                f"{name} cannot take a plain step() on one gradient, as Minimax needs: it "
                "evaluates the loss by itself. Neither gradient_tracking nor graph=centralized "
                "changes that"
            )
        return self

    @property
    def needs_mean_gradient(self) -> bool:
        is_centered = self._is_centered or self.options.get("centered")  # on the node's own mean
        return bool(is_centered) or self.optimizer not in _SECOND_MOMENTS

    @property
    def has_one_stepsize(self) -> bool:
        return self.optimizer is optim.SGD

    @property
    def knows_metric(self) -> bool:
        """Whether the formula of its stepsizes is known here."""
        return self.optimizer in _KNOWN_STEPSIZES and not self.needs_mean_gradient

    def stepsize(
        self, group: Mapping[str, Any], moments: Mapping[str, Tensor], steps: float
    ) -> Tensor | float:
        """Over `lr`, of the coordinates that have these second moments. 1 if it is not known."""
        if not (moments and self.knows_metric):
            return 1.0
        own = "max_exp_avg_sq" if group.get("amsgrad") else _SECOND_MOMENTS[self.optimizer][0]
        squares = moments[own]
        if self.family == "adam":
            squares = squares / (1 - float(group["betas"][1]) ** max(steps, 1))
        return 1 / (squares.double().sqrt() + group["eps"]).clamp(min=1e-150)

    def second_moments(self, optimizer: optim.Optimizer) -> tuple[str, ...]:
        """The keys of its state that the nodes are to agree on."""
        if self.needs_mean_gradient:
            return ()
        has_peak = any(group.get("amsgrad") for group in optimizer.param_groups)
        return _SECOND_MOMENTS[self.optimizer] + ("max_exp_avg_sq",) * has_peak

    @property
    def family(self) -> str | None:  # type: ignore[override]
        if issubclass(self.optimizer, optim.Adam | optim.AdamW):
            return "adam"
        return "constant" if self.optimizer is optim.SGD else None

    def describe(self) -> dict[str, Any]:
        own = {"optimizer": self.optimizer.__name__, **self.options}
        return self.canonical(super().describe() | own)

    def canonical(self, described: Mapping[str, Any]) -> dict[str, Any]:
        """A resumed run spells out every default, and has lists for tuples."""
        return {
            key: _listed(value) if key in self._defaults else value
            for key, value in described.items()
            if key not in self._defaults or _listed(value) != _listed(self._defaults[key])
        }

    def with_momentum_up_to(self, most: float) -> Method:
        method = self.model_copy()
        method._most_momentum = most if issubclass(self.optimizer, _ADAMS) else 1.0
        return method

    def step(self, optimizer: optim.Optimizer) -> None:
        """The groups keep their own betas, which may be the user's or a scheduler's."""
        most = self._most_momentum
        own = [(group, group["betas"]) for group in optimizer.param_groups if most < 1]
        try:
            for group, (first, second) in own:
                group["betas"] = min(first, 0.0 * first + most), second  # a tensor stays one
            optimizer.step()
        finally:
            for group, betas in own:
                group["betas"] = betas

    def build(self, groups: Iterable[dict[str, Any]]) -> optim.Optimizer:
        """Each group has its own `lr` and `weight_decay`."""
        groups, name = list(groups), self.optimizer.__name__
        options = {"lr": groups[0]["lr"], **self.options}
        if "weight_decay" not in inspect.signature(self.optimizer).parameters and any(
            group["weight_decay"] for group in groups
        ):
            raise OptionError(f"weight_decay is not an option of {name}")
        try:
            optimizer = self.optimizer(groups, **options)  # type: ignore[call-arg]
        except (TypeError, ValueError, RuntimeError) as error:
            raise DminimaxError(f"{name} refuses its options: {error}") from error
        if hasattr(optimizer, "train"):  # a schedule-free one has modes
            optimizer.train()
        return optimizer


def around(x: object, y: object, **options: Any) -> Method:
    """The method that stands for the user's own optimizers."""
    known = ["gossip_moments", "track_every", *(Shared.__annotations__.keys() - {"weight_decay"})]
    for key in options.keys() - known:
        raise OptionError(f"{key} is not an option of from_optimizers; {suggest(key, known)}")
    methods: dict[str, TorchOptimizer] = {}
    given = {"x": x} if y is None else {"x": x, "y": y}
    for name, optimizer in given.items():
        if not isinstance(optimizer, optim.Optimizer):
            raise DminimaxError(
                f"{name}_optimizer must be a torch optimizer, not a {type(optimizer).__name__}"
            )
        if any(group.get("maximize") for group in optimizer.param_groups):
            raise DminimaxError(
                f"{name}_optimizer has maximize=True; leave that out, as Minimax itself makes x "
                "descend and y ascend"
            )
        methods[name] = TorchOptimizer(optimizer=type(optimizer), **options)
        methods[name]._preset = type(optimizer).__name__
        methods[name]._is_centered = any(group.get("centered") for group in optimizer.param_groups)
    return methods["x"] if y is None else per_player(**methods)


def as_preset(optimizer: type[optim.Optimizer]) -> Callable[..., Method]:
    """A function with the class's options, for `method._target_`. `lr` is both players'."""
    own = {
        name: parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, parameter in list(inspect.signature(optimizer).parameters.items())[1:]
        if name != "maximize" and parameter.kind is not parameter.VAR_KEYWORD
    }
    ours = {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=NotImplemented)
        for name in TorchOptimizer.model_fields.keys() - {"optimizer", "options"}
    }

    def make(**options: Any) -> Method:
        usual = {name: own[name].default for name in ("lr", "weight_decay") if name in own}
        options = usual | options
        rate = options.pop("lr", None)
        shared = {name: options.pop(name) for name in ours if name in options}
        shared = {"lr_x": rate, "lr_y": rate} | shared
        method = TorchOptimizer(optimizer=optimizer, options=options, **shared)
        method._preset = optimizer.__name__
        method._defaults = {name: own[name].default for name in own.keys() - ours.keys()}
        return method

    make.__signature__ = inspect.Signature([*(ours | own).values()])  # type: ignore[attr-defined]
    return make


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


@preset
def adamw(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    betas: Betas = BETAS,
    eps: NonNegative = EPS,
    amsgrad: Flag = False,
    gossip_moments: bool = True,
    track_every: int = 1,
    **shared: Unpack[Shared],
) -> Method:
    """torch's AdamW, with its second moments gossiped. x's decoupled `weight_decay` is 0.01."""
    return TorchOptimizer(
        optimizer=optim.AdamW,
        options={"betas": tuple(map(float, betas)), "eps": eps, "amsgrad": amsgrad},
        lr_x=lr_x,
        lr_y=lr_y,
        gossip_moments=gossip_moments,
        track_every=track_every,
        **(Shared(weight_decay=0.01) | shared),
    )


@preset
def sgd(
    lr_x: float = 0.1,
    lr_y: float = 0.1,
    *,
    momentum: NonNegative = 0.0,
    nesterov: Flag = False,
    **shared: Unpack[Shared],
) -> Method:
    """torch's SGD. The momentum stays local."""
    if nesterov and not momentum:
        raise OptionError("nesterov needs a momentum above 0")
    options = {"momentum": momentum, "nesterov": nesterov}
    return TorchOptimizer(optimizer=optim.SGD, options=options, lr_x=lr_x, lr_y=lr_y, **shared)
