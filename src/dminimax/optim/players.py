"""What the user hands Minimax for a player, sorted into groups, modules and optimizers.

A group's "params" are those of all hosted nodes, one node after another.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from dminimax.errors import DminimaxError, OptionError, options_of, require_one_of, suggest
from dminimax.methods import Method
from dminimax.methods.torch_optimizers import TorchOptimizer
from dminimax.optim.buffers import Buffers
from dminimax.sets import describe_projection
from dminimax.settings.options import NonNegative, check

PlayerSpec = nn.Module | Tensor | Iterable[Any] | None
Group = dict[str, Any]

_KEYS = ("params", "lr", "weight_decay", "project", "name", "initial_lr")
# Schedulers and people note things of their own in groups, so later only these are refused.
_OTHER_OPTIMIZERS_KEYS = {"alpha", "amsgrad", "betas", "centered", "dampening", "eps", "lr_decay"}
_OTHER_OPTIMIZERS_KEYS |= {"maximize", "momentum", "nesterov"}


class Given(NamedTuple):
    """A parameter. It has a copy for each hosted node, or one that is stacked for them all."""

    group: int
    copies: Sequence[Tensor]
    is_stacked: bool

    def of_node(self, row: int) -> Tensor:
        return self.copies[0].detach()[row] if self.is_stacked else self.copies[row]


@dataclass
class Players:
    groups: dict[str, list[Group]]
    buffers: Buffers
    hosted: int
    stacked: bool = False
    optimizers: dict[str, list[Optimizer]] = field(default_factory=dict)
    """For each player whose method is torch's, one for each hosted node."""
    borrows: bool = False
    """Whether the optimizers, and so the groups, are the user's own."""

    @classmethod
    def of(
        cls,
        given: Mapping[str, Sequence[PlayerSpec]],
        method: Method,
        hosted: int,
        *,
        stacked: bool = False,
    ) -> "Players":
        """`given` has an entry for each hosted node or, if `stacked`, one for them all."""
        if not isinstance(method, Method):
            raise DminimaxError(f"method must be like dminimax.methods.dadast(), not {method!r}")
        groups, modules = {}, {}
        for name, nodes in given.items():
            groups[name], modules[name] = _sort_out(name, nodes, method.group_defaults(name))
        return cls(groups, Buffers(modules, stacked=stacked), hosted, stacked)

    @classmethod
    def of_optimizers(cls, x: Optimizer, y: Optimizer | None) -> "Players":
        optimizers = {"x": [x]} if y is None else {"x": [x], "y": [y]}
        players = cls({"x": [], "y": []}, Buffers({}, stacked=False), 1, False, optimizers, True)
        players.follow_optimizers([])
        return players

    def given(self, name: str) -> list[Given]:
        """The player's parameters. An index into them is a parameter's place."""
        given = []
        for number, group in enumerate(self.groups[name]):
            count = len(group["params"]) // (1 if self.stacked else self.hosted)
            given += [Given(number, group["params"][i::count], self.stacked) for i in range(count)]
        return given

    def follow_optimizers(self, param_groups: list[Group]) -> None:
        """The user's optimizers gain groups, and get new dicts when they load a state."""
        if self.borrows:
            for name, (optimizer,) in self.optimizers.items():
                self.groups[name][:] = optimizer.param_groups
                for group in optimizer.param_groups:
                    group["player"] = name
            param_groups[:] = [*self.groups["x"], *self.groups["y"]]

    def add_group(self, given: Group, method: Method) -> Group:
        options = dict(given)
        name = options.pop("player", "x")
        require_one_of("player", name, self.optimizers if self.borrows else self.groups)
        if self.borrows:
            self.optimizers[name][0].add_param_group(options)
            self.follow_optimizers([])
        elif self.hosted > 1 and not self.stacked:
            raise DminimaxError(
                "add_param_group needs one node a process, or stacked parameters; give for_nodes "
                "the group frozen, and unfreeze it later"
            )
        else:
            self.groups[name] += _sort_out(name, [[options]], method.group_defaults(name))[0]
        return self.groups[name][-1]

    def extend_optimizers(self, name: str, method: TorchOptimizer) -> None:
        """Give each node's optimizer the groups that it lacks."""
        if not (given := self.given(name)):
            return
        optimizers = self.optimizers.setdefault(name, [])
        for row in range(self.hosted):
            own = [
                {key: group[key] for key in ("lr", "weight_decay")}
                | {"params": [each.of_node(row) for each in given if each.group == number]}
                for number, group in enumerate(self.groups[name])
            ]
            if row == len(optimizers):
                optimizers.append(method.build(own))
            for group in own[len(optimizers[row].param_groups) :]:
                optimizers[row].add_param_group(group)


def per_node(given: Any, hosted: int) -> list[PlayerSpec]:
    if given is None:
        return [None] * hosted
    if isinstance(given, Tensor | nn.Sequential) or not isinstance(given, Iterable):
        raise DminimaxError(
            f"for_nodes takes a list, with an entry for each node, not a {type(given).__name__}"
        )
    entries = list(given)
    if len(entries) != hosted:
        raise DminimaxError(f"this process hosts {hosted} nodes, but {len(entries)} were given")
    return entries


def _sort_out(
    player: str, nodes: Sequence[PlayerSpec], defaults: Mapping[str, float]
) -> tuple[list[Group], list[nn.Module]]:
    """The player's groups, and for each node a module that has its buffers."""
    parsed = [_parse(player, given) for given in nodes]
    outlines = [list(map(_outline, own)) for own, _ in parsed]
    if any(outline != outlines[0] for outline in outlines):
        raise DminimaxError(f"the hosted nodes differ in {player}'s parameters or groups")
    groups = [
        {"name": player, **defaults, **copies[0], "player": player}
        | {"params": [parameter for group in copies for parameter in group["params"]]}
        for copies in zip(*(own for own, _ in parsed), strict=True)
    ]
    return groups, [module for _, module in parsed]


def refuse_idle_keys(groups: Iterable[Group]) -> None:
    for group in groups:
        if idle := _OTHER_OPTIMIZERS_KEYS.intersection(group):
            raise DminimaxError(
                f"{min(idle)} in a group of {group['player']} has no effect: a group sets lr and "
                "weight_decay. Give it to the method, or use Minimax.from_optimizers"
            )


def _parse(player: str, given: PlayerSpec) -> tuple[list[Group], nn.Module]:
    entries = _entries(player, given)
    if not any(isinstance(entry, Mapping) for entry in entries):
        entries = [{"params": entries}]
    groups, modules = [], []
    for entry in entries:
        _check_group(player, entry)
        members = _entries(player, entry["params"])
        modules += [member for member in members if isinstance(member, nn.Module)]
        tensors = {id(t): t for member in members for t in _tensors(player, member)}
        groups.append({**entry, "params": list(tensors.values())})
    return groups, given if isinstance(given, nn.Module) else nn.ModuleList(modules)


def _entries(player: str, given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, nn.Module | Tensor | Mapping) or not isinstance(given, Iterable):
        return [given]
    entries = list(given)
    if isinstance(given, Iterator) and not entries:  # or the player would silently never train
        raise DminimaxError(f"{player} is an empty iterator; was it used up before Minimax got it?")
    return entries


def _tensors(player: str, member: Any) -> list[Tensor]:
    if isinstance(member, tuple) and len(member) == 2 and isinstance(member[0], str):
        member = member[1]  # from named_parameters()
    if not isinstance(member, nn.Module | Tensor):
        raise DminimaxError(
            f"{player} must be modules, parameters or groups, but holds a {type(member).__name__}"
        )
    tensors: list[Any] = [member] if isinstance(member, Tensor) else list(member.parameters())
    if any(map(nn.parameter.is_lazy, tensors)):
        raise DminimaxError(f"{player} has a lazy module: run one forward pass before Minimax")
    return tensors


def _check_group(player: str, group: Any) -> None:
    if not isinstance(group, Mapping) or "params" not in group:
        raise DminimaxError(f'{player} has groups, so each entry must be a dict with "params"')
    for key in group.keys() - _KEYS:
        raise DminimaxError(f"{key} in a group of {player} has no effect; {suggest(key, _KEYS)}")
    with options_of(f"{player}'s group"):
        for key in group.keys() & {"lr", "weight_decay"}:
            value = group[key]
            check(key, value.item() if isinstance(value, Tensor) else value, NonNegative)
        if group.get("project") is not None and not callable(group["project"]):
            raise OptionError(f"project must be a set or a function, not {group['project']!r}")


def _outline(group: Group) -> Group:
    shapes = [(parameter.shape, parameter.requires_grad) for parameter in group["params"]]
    return group | {"params": shapes, "project": describe_projection(group.get("project"))}
