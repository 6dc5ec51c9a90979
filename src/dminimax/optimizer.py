"""The optimizer: a method, run on two players, over a network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from dminimax import diagnostics, node_states
from dminimax.errors import DminimaxError
from dminimax.methods import Method
from dminimax.methods.engine import Engine
from dminimax.methods.oracle import Request
from dminimax.network import Network
from dminimax.replicas import Replicas
from dminimax.sets import Projection, describe_projection
from dminimax.sides import Side, per_holder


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

    # Without this, GradScaler skips step() after an overflow, and the neighbours wait for it.
    _step_supports_amp_scaling = True

    _model: Replicas
    _engine: Engine
    _averaging: bool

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
        with network.processes.together():
            xs, ys = (per_holder(side, len(network.hosted), stacked=stacked) for side in (x, y))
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
        for player in self._model.players.values():
            player.clear_gradient()

    def backward(self, x_loss: Tensor | None = None, y_loss: Tensor | None = None) -> None:
        """Give each player its own loss to minimise. Neither loss reaches the other player."""
        passes = []
        for name, loss in (("x", x_loss), ("y", None if y_loss is None else -y_loss)):
            parameters = [p for p in self._model.players[name].parameters if p.requires_grad]
            if loss is not None and parameters and name in self.request.players:
                passes.append((loss, parameters))
        for turn, (loss, parameters) in enumerate(passes, start=1):
            torch.autograd.backward(loss, inputs=parameters, retain_graph=turn < len(passes))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """Update, gossip and project. Returns what the closure's first call returned."""
        self._refuse_while_averaged("step")
        with torch.no_grad():
            self._model.bind()
            if (scale := getattr(self, "grad_scale", None)) is not None:  # set by GradScaler
                self._unscale(scale)
            loss = self._engine.step(self._rates(), closure)
            self._model.keep_statistics_finite()
        return loss

    @contextmanager
    def averaged(self, *modules: nn.Module) -> Iterator[None]:
        """The network's mean inside, this node's own values after. Every rank must enter.

        Floating-point buffers are averaged too: those of the players, if they were given as
        modules, and those of `modules`.
        """
        outer, self._averaging = self._averaging, True
        try:
            with self._model.averaged(modules):
                yield
        finally:
            self._averaging = outer

    def metrics(self, *, per_node: bool = False) -> dict[str, Any]:
        """Consensus, stepsizes and costs over the whole network. Every rank must call it.

        Raises on every rank if the run has diverged. With `per_node`, the entry of that name
        has the consensus and the stepsizes again, as lists by node.
        """
        metrics, by_node = diagnostics.diagnose(self._engine, self._network, self._rates())
        return {**metrics, "per_node": by_node} if per_node else metrics

    @torch.no_grad()
    def state_dict(self) -> dict[str, Any]:
        """The whole state of the hosted nodes, their parameters and buffers included.

        `["nodes"]` is keyed by node id. Unite the ranks' to resume on another process count.
        """
        self._refuse_while_averaged("state_dict")
        self._model.bind()
        return {
            "format": node_states.FORMAT,
            "setup": dict(self._setup),
            "counters": self._engine.workspace.counts(),
            "param_groups": [
                node_states.plain({key: value for key, value in group.items() if key != "params"})
                for group in self.param_groups
            ],
            "nodes": node_states.by_node(self._rows(), self._network.hosted),
        }

    @torch.no_grad()
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._refuse_while_averaged("load_state_dict")
        node_states.check_matches(state_dict, self._setup)
        rows = node_states.as_rows(state_dict["nodes"], self._network.hosted, self._rows())
        self._model.bind()
        self._engine.workspace.restore(rows, state_dict["counters"])
        self._model.write(rows)
        self._model.keep_statistics_finite()  # so that a repair goes back to these statistics
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group.update(saved)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._model.players):
            raise DminimaxError("Minimax has two groups, x and y, which are fixed when it is made")
        self.param_groups.append(param_group)

    def __getstate__(self) -> NoReturn:
        raise DminimaxError("Minimax cannot be pickled or copied; save its state_dict()")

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
            self._model = Replicas(xs, ys, network, stacked=stacked)
        self._setup = node_states.plain(
            network.settings() | method.describe() | self._model.layout()
        )
        rates = {"x": float(method.lr_x), "y": float(method.lr_y)}
        network.processes.require_agreement(
            self._setup
            | self._model.message_layout()
            | {f"lr_{name}": rate for name, rate in rates.items()}
            | {"project_y": describe_projection(project_y)}
        )
        self._model.start_from_node_zero()
        self._engine = Engine(method, self._model.players, network, project_y)
        groups = [
            {"name": name, "params": player.parameters, "lr": rates[name]}
            for name, player in self._model.players.items()
        ]
        super().__init__(groups, {})

    def _rates(self) -> dict[str, float]:
        return {group["name"]: float(group["lr"]) for group in self.param_groups}

    def _rows(self) -> dict[str, Tensor]:
        return self._model.rows() | self._engine.workspace.rows()

    def _unscale(self, scale: Tensor) -> None:
        for player in self._model.players.values():
            for parameter in player.parameters:
                if parameter.grad is not None:
                    parameter.grad.div_(scale)

    def _refuse_while_averaged(self, call: str) -> None:
        if self._averaging:
            raise DminimaxError(f"{call}() cannot be called inside averaged()")


def _check_types(method: object, network: object, project_y: object) -> None:
    if not isinstance(method, Method):
        raise DminimaxError(f"method must be like dminimax.methods.dadast(), not {method!r}")
    if not isinstance(network, Network):
        raise DminimaxError(f"network must be a dminimax.Network, not {network!r}")
    if project_y is not None and not callable(project_y):
        raise DminimaxError(f"project_y must be a set or a function, not {project_y!r}")
