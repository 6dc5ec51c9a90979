"""The optimizer: a method, run on two players, over a network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dminimax import diagnostics, node_states
from dminimax.errors import DminimaxError
from dminimax.methods import Method
from dminimax.methods.engine import Engine
from dminimax.methods.oracle import Request
from dminimax.network import Network
from dminimax.player import Player
from dminimax.sets import Projection
from dminimax.sides import Holding, Side, check_holdings


class Minimax(torch.optim.Optimizer):
    """x descends and y ascends, on this node's loss, in step with the neighbours.

    Only `step` moves parameters and talks, so forward passes and `autograd.grad` are free.
    Every node starts from node 0's values.

    Args:
        x, y: each a module, or its parameters; y may be None. Give the module if it has buffers,
            such as batch norm's: they stay local in training, and `averaged` averages them.
        method: from `dminimax.methods`.
        network: with one node on this process. For several, see `for_nodes`.
        project_y: a set from `dminimax.sets`, or a function from y's vector to its projection.
    """

    def __init__(
        self,
        x: Side,
        y: Side,
        method: Method,
        network: Network,
        *,
        project_y: Projection | None = None,
    ) -> None:
        _check_types(method, network, project_y)
        if network.nodes > network.procs:
            raise DminimaxError(
                f"Minimax takes one node's parameters, but the graph has {network.nodes} nodes for "
                f"{network.procs} process(es). Start one process per node, or use Minimax.for_nodes"
            )
        self._set_up([x], [y], method, network, project_y, stacked=False)

    @classmethod
    def for_nodes(
        cls,
        x: Sequence[Side] | Side,
        y: Sequence[Side] | Side,
        method: Method,
        network: Network,
        *,
        project_y: Projection | None = None,
        stacked: bool = False,
    ) -> "Minimax":
        """For a process that hosts several nodes. Call backward on the *sum* of their losses.

        x and y have an entry for each node of `network.hosted`. With `stacked`, they are instead
        parameters with a leading dimension of hosted nodes, as for `torch.func.vmap`.
        """
        _check_types(method, network, project_y)
        xs, ys = (_per_holder(side, len(network.hosted), stacked) for side in (x, y))
        optimizer = cls.__new__(cls)
        optimizer._set_up(xs, ys, method, network, project_y, stacked=stacked)
        return optimizer

    @property
    def request(self) -> Request:
        """What `step` wants of the closure that it is calling."""
        return self._engine.oracle.request

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            super().zero_grad(set_to_none=False)
            return
        for player in self._players.values():
            player.clear_gradient()

    def backward(self, x_loss: Tensor | None = None, y_loss: Tensor | None = None) -> None:
        """Give each player its own loss to minimise. Neither loss reaches the other player."""
        wanted = [
            (loss, self._players[name].parameters)
            for name, loss in (("x", x_loss), ("y", None if y_loss is None else -y_loss))
            if loss is not None and name in self.request.players and self._players[name].size
        ]
        for turn, (loss, parameters) in enumerate(wanted, start=1):
            torch.autograd.backward(loss, inputs=parameters, retain_graph=turn < len(wanted))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """Update, gossip and project. Returns what the closure's first call returned."""
        if self._averaging:
            raise DminimaxError("step() cannot be called inside averaged()")
        if any(parameter.requires_grad for parameter in self._frozen):
            raise DminimaxError(
                "a parameter that was frozen when Minimax was made now requires a gradient; make "
                "a new Minimax, or freeze it only after making this one"
            )
        with torch.no_grad():
            for player in self._players.values():
                player.bind()
            rates = {group["name"]: float(group["lr"]) for group in self.param_groups}
            loss = self._engine.step(rates, closure)
            for holding in self._holdings:
                holding.keep_statistics_finite()
        return loss

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The network's mean inside, this node's own values after. Every rank must enter."""
        self._engine.workspace.settle()
        with torch.no_grad():
            for player in self._players.values():
                player.bind()
            own = {name: rows.clone() for name, rows in self._model_rows().items()}
            self._write_model(
                {
                    name: self._network.mean(rows).expand_as(rows)
                    for name, rows in own.items()
                    if rows.is_floating_point()
                }
            )
        outer, self._averaging = self._averaging, True
        try:
            yield
        finally:
            self._averaging = outer
            with torch.no_grad():
                self._write_model(own)

    def metrics(self) -> dict[str, float]:
        """Consensus, stepsizes and costs over the whole network. Every rank must call it.

        Raises on every rank if the run has diverged.
        """
        return self._diagnose()[0]

    def state_dict(self) -> dict[str, Any]:
        """The whole state of the hosted nodes, their parameters and buffers included.

        `["nodes"]` is keyed by node id. Unite the ranks' to resume on another process count.
        """
        rows = self._model_rows() | self._engine.workspace.rows()
        return {
            "format": node_states.FORMAT,
            "setup": dict(self._setup),
            "counters": self._engine.workspace.counts(),
            "param_groups": [
                {key: value for key, value in group.items() if key != "params"}
                for group in self.param_groups
            ],
            "nodes": node_states.by_node(rows, self._network.hosted),
        }

    @torch.no_grad()
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        workspace = self._engine.workspace
        node_states.check_matches(state_dict, self._setup)
        expected = self._model_rows() | workspace.rows()
        rows = node_states.as_rows(state_dict["nodes"], self._network.hosted, expected)
        workspace.restore(rows, state_dict["counters"])
        for player in self._players.values():
            player.bind()
        self._write_model(rows)
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group.update(saved)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._players):
            raise DminimaxError("Minimax has two groups, x and y, which are fixed when it is made")
        self.param_groups.append(param_group)

    def _set_up(
        self,
        xs: Sequence[Side],
        ys: Sequence[Side],
        method: Method,
        network: Network,
        project_y: Projection | None,
        *,
        stacked: bool,
    ) -> None:
        self._network, self._averaging = network, False
        with network.processes.together(), torch.no_grad():
            method.check_network(overlap=network.overlap)
            self._sides = {"x": [Holding("x", x) for x in xs], "y": [Holding("y", y) for y in ys]}
            self._holdings = self._sides["x"] + self._sides["y"]
            self._frozen = [tensor for holding in self._holdings for tensor in holding.frozen]
            self._players = self._make_players(stacked)
        self._setup = network.settings() | method.describe() | self._layout()
        rates = {"x": method.lr_x, "y": method.lr_y}
        network.processes.require_agreement(
            self._setup
            | {f"lr_{name}": rate for name, rate in rates.items()}
            | {f"{name}'s blocks": len(player.blocks) for name, player in self._players.items()}
            | {"frozen parameters": sum(t.numel() for t in self._frozen) // len(network.hosted)}
            | {"project_y": diagnostics.describe_projection(project_y)}
        )
        self._start_from_node_zero(stacked)
        self._engine = Engine(method, self._players, network, project_y)
        groups = [
            {"name": name, "params": player.parameters, "lr": rates[name]}
            for name, player in self._players.items()
        ]
        super().__init__(groups, {})

    def _make_players(self, stacked: bool) -> dict[str, Player]:
        check_holdings(self._sides["x"], self._sides["y"])
        hosted = len(self._network.hosted)
        if stacked and any(
            tensor.shape[:1] != (hosted,)
            for holding in self._holdings
            for tensor in (*holding.trained, *holding.frozen, *holding.buffers().values())
        ):
            raise DminimaxError(f"stacked tensors need a leading dimension of {hosted} nodes")
        players = {}
        for name, holdings in self._sides.items():
            like = (holdings[0].trained or self._sides["x"][0].trained)[0]
            players[name] = Player(name, [h.trained for h in holdings], like, stacked=stacked)
        self._stacked = stacked
        return players

    def _layout(self) -> dict[str, Any]:
        layout: dict[str, Any] = {}
        for name, player in self._players.items():
            layout[f"the dtype of {name}"] = str(player.rows.dtype)
            for index, shape in enumerate(player.shapes):
                layout[f"the shape of {name}'s parameter {index}"] = list(shape)
        for name, rows in self._model_rows().items():
            layout[f"the size of {name}"] = list(rows.shape[1:])
        return layout

    @torch.no_grad()
    def _start_from_node_zero(self, stacked: bool) -> None:
        first = self._network.processes.from_first
        model = self._model_rows()
        self._write_model({name: first(r[0].clone()).expand_as(r) for name, r in model.items()})
        for holdings in self._sides.values():
            for copies in zip(*(holding.frozen for holding in holdings), strict=True):
                value = first((copies[0][0] if stacked else copies[0]).clone())
                for copy in copies:
                    copy.copy_(value)
        for holding in self._holdings:
            holding.keep_statistics_finite()

    def _model_rows(self) -> dict[str, Tensor]:
        """The players, and copies of their buffers, with a row for each hosted node."""
        rows = {name: player.rows for name, player in self._players.items()}
        for name, copies in self._buffers().items():
            rows[name] = copies[0] if self._stacked else torch.stack(copies)
        return rows

    def _write_model(self, rows: dict[str, Tensor]) -> None:
        for name, player in self._players.items():
            player.rows.copy_(rows[name])
        for name, copies in self._buffers().items():
            if name in rows:
                values = [rows[name]] if self._stacked else rows[name]
                for copy, value in zip(copies, values, strict=True):
                    copy.copy_(value)

    def _buffers(self) -> dict[str, list[Tensor]]:
        buffers: dict[str, list[Tensor]] = {}
        for name, holdings in self._sides.items():
            for holding in holdings:
                for key, buffer in holding.buffers().items():
                    buffers.setdefault(f"{name}.{key}", []).append(buffer)
        return buffers

    def _diagnose(self) -> tuple[dict[str, float], dict[str, list[float]]]:
        rates = [float(group["lr"]) for group in self.param_groups]
        return diagnostics.diagnose(self._engine, self._network, rates)


def _check_types(method: object, network: object, project_y: object) -> None:
    if not isinstance(method, Method):
        raise DminimaxError(f"method must be like dminimax.methods.dadast(), not {method!r}")
    if not isinstance(network, Network):
        raise DminimaxError(f"network must be a dminimax.Network, not {network!r}")
    if project_y is not None and not callable(project_y):
        raise DminimaxError(f"project_y must be a set or a function, not {project_y!r}")


def _per_holder(side: Any, hosted: int, stacked: bool) -> list[Side]:
    if stacked:
        return [side]
    sides = [None] * hosted if side is None else list(side)
    if len(sides) != hosted:
        raise DminimaxError(f"this process hosts {hosted} nodes, but {len(sides)} were given")
    return sides
