"""The optimizer: a method, run on two players, over a network."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from dminimax.comm.group import Group, Interrupted
from dminimax.comm.process_group import Alone
from dminimax.errors import DminimaxError
from dminimax.methods import Method
from dminimax.methods.torch_optimizers import around
from dminimax.network import Network
from dminimax.optim import frameworks
from dminimax.optim.backward import backward_into
from dminimax.optim.buffers import Buffers
from dminimax.optim.engine import Engine
from dminimax.optim.hyperparameters import Hyperparameters
from dminimax.optim.metrics import Survey, floating_means
from dminimax.optim.oracle import GradientRequest
from dminimax.optim.plain import is_plain, plain
from dminimax.optim.players import Players, PlayerSpec, per_node
from dminimax.sets import Projection

_T = TypeVar("_T")


class Minimax(Optimizer):
    """x descends and y ascends, on this node's loss, in step with the neighbours.

    Only `step` moves parameters and talks, so forward passes and `autograd.grad` are free.
    Every node starts from node 0's values.

    Args:
        x, y: each a module, a list of modules or parameters, or torch's group dicts; y may be
            None. Give modules if they have buffers, such as batch norm's: those stay local in
            training, and `averaged` averages them.
        method: from `dminimax.methods`.
        network: with one node on this process. For several, see `for_nodes`.
        project_y, project_x: a set from `dminimax.sets`, or a function from the player's vector
            to its projection.
    """

    # Without this, GradScaler skips step() after an overflow, and the neighbours wait for it.
    _step_supports_amp_scaling = True

    _engine: Engine
    _may_be_wrapped: bool

    def __init__(
        self,
        x: PlayerSpec,
        y: PlayerSpec,
        method: Method,
        network: Network,
        *,
        project_y: Projection | None = None,
        project_x: Projection | None = None,
    ) -> None:
        sets = {"x": project_x, "y": project_y}
        with _checking(network, "use Minimax.for_nodes"):
            engine = Engine(Players.of({"x": [x], "y": [y]}, method, 1), method, network, sets)
        self._start(engine)

    @classmethod
    def for_nodes(
        cls,
        x: Sequence[PlayerSpec] | PlayerSpec,
        y: Sequence[PlayerSpec] | PlayerSpec,
        method: Method,
        network: Network,
        *,
        project_y: Projection | None = None,
        project_x: Projection | None = None,
        stacked: bool = False,
    ) -> "Minimax":
        """For a process that hosts several nodes. Call backward on the *sum* of their losses.

        x and y have an entry for each node of `network.hosted`. With `stacked`, they are instead
        parameters with a leading dimension of hosted nodes, as for `torch.func.vmap`.
        """
        sets = {"x": project_x, "y": project_y}
        with _checking(network):
            hosted = len(network.hosted)
            xs, ys = ([each] if stacked else per_node(each, hosted) for each in (x, y))
            players = Players.of({"x": xs, "y": ys}, method, hosted, stacked=stacked)
            engine = Engine(players, method, network, sets)
        return cls.__new__(cls)._start(engine)

    @classmethod
    def from_optimizers(
        cls,
        x_optimizer: Optimizer,
        y_optimizer: Optimizer | None,
        network: Network,
        *,
        project_y: Projection | None = None,
        project_x: Projection | None = None,
        **options: Any,
    ) -> "Minimax":
        """Gossip around ordinary torch optimizers: y's is made to ascend. Step only this one.

        Their second moments are mixed after each of their steps, unless `gossip_moments=False`,
        or after every `track_every`-th. The other options are those that all methods share.
        """
        with _checking(network, "use Minimax.for_nodes with a method such as methods.adamw()"):
            method = around(x_optimizer, y_optimizer, **options)
            players = Players.of_optimizers(x_optimizer, y_optimizer)
            engine = Engine(players, method, network, {"x": project_x, "y": project_y})
        return cls.__new__(cls)._start(engine)

    @property
    def request(self) -> GradientRequest:
        """What `step` wants of the closure that it is calling."""
        return self._engine.executor.oracle.request

    @property
    def steps(self) -> int:
        """So far. Among peers it jumps to the others', so loop on it and not on a range."""
        return self._engine.executor.steps

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._engine.players.follow_optimizers(self.param_groups)
        if not set_to_none:
            super().zero_grad(set_to_none=False)
            return
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def backward(self, x_loss: Tensor | None = None, y_loss: Tensor | None = None) -> None:
        """Give each player its own loss to minimise. Neither loss reaches the other player."""
        self._engine.players.follow_optimizers(self.param_groups)
        x, y = (
            [p for group in groups for p in group["params"] if p.requires_grad]
            for groups in self._engine.players.groups.values()
        )
        passes = []
        if x_loss is not None and x and "x" in self.request.players:
            passes.append((x_loss, x, y))
        if y_loss is not None and y and "y" in self.request.players:
            passes.append((-y_loss, y, x))
        for turn, (loss, wanted, others) in enumerate(passes, start=1):
            backward_into(loss, wanted, others, retain_graph=turn < len(passes))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """Update, gossip and project. Returns what the closure's first call returned."""
        self._refuse_while_averaged("step")
        with torch.no_grad():
            if self._may_be_wrapped:
                frameworks.refuse_ddp(self.param_groups)
                self._may_be_wrapped = False
            self._hyperparameters.follow_the_members()
            while self._engine.group.is_broken:
                self._engine.sync()
                self._hyperparameters.follow_the_members()
            is_scaled, scale = hasattr(self, "found_inf"), getattr(self, "grad_scale", None)
            loss = self._engine.step(closure, is_scaled, scale)  # GradScaler leaves those two
            self._hyperparameters.after_step()
            for scheduler in self._schedulers:
                scheduler.step()
            self._engine.sync()
        return loss

    @contextmanager
    def averaged(self, *modules: nn.Module) -> Iterator[None]:
        """The network's mean inside, this node's own values after. Every rank must enter.

        Floating-point buffers are averaged too: those of the players, if they were given as
        modules, and those of `modules`.
        """
        self._engine.announce("averaged()" if not modules else "averaged(modules)")
        with torch.no_grad():
            others = _buffers_of(modules, self._engine.network) if modules else None
            rows = self._engine.executor.model.rows() | (others.rows() if others else {})
            means = self._among_members("averaged()", lambda group: floating_means(rows, group))
        with self._engine.holding(means, others):
            yield

    def metrics(self, *, per_node: bool = False) -> dict[str, Any]:
        """Consensus, stepsizes and costs over the whole network. Every rank must call it.

        Raises on every rank if the run has diverged. With `per_node`, the entry of that name
        has the consensus and the stepsizes again, as lists by node.
        """

        def measure(group: Group) -> dict[str, Any]:
            survey = Survey(self._engine.executor, group, {})
            metrics, by_node = survey.summarize(group.table(survey.rows))
            return {**metrics, "per_node": by_node} if per_node else metrics

        self._engine.announce("metrics()")
        return self._among_members("metrics()", measure)

    @torch.no_grad()
    def state_dict(self) -> dict[str, Any]:
        """The whole state of the hosted nodes, their parameters and buffers included.

        `["nodes"]` is keyed by node id. Unite the ranks' to resume on another process count.
        """
        self._refuse_while_averaged("state_dict")
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        state = self._engine.state.save()
        for post_hook in self._optimizer_state_dict_post_hooks.values():
            state = post_hook(self, state) or state
        return state

    def full_state_dict(self) -> dict[str, Any]:
        """The state of all nodes, on every rank, for a framework that saves on one rank alone.

        Every rank must call it. It loads on any number of processes.
        """
        state, processes = self.state_dict(), self._engine.group.processes
        processes.note("full_state_dict()")
        ranks = processes.gather(state["nodes"])
        return state | {"nodes": {node: own for nodes in ranks for node, own in nodes.items()}}

    @torch.no_grad()
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Every rank must load its own state of the same step. The next call checks that."""
        self._refuse_while_averaged("load_state_dict")
        for hook in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = hook(self, dict(state_dict)) or state_dict
        self._engine.load(state_dict)
        self._engine.sync()
        for post_hook in self._optimizer_load_state_dict_post_hooks.values():
            post_hook(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """To x, unless the group has "player": "y". Every rank must add it before the same step."""
        players, method = self._engine.players, self._engine.method
        is_ours = any(param_group is g for own in players.groups.values() for g in own)
        self.param_groups.append(param_group if is_ours else players.add_group(param_group, method))

    def add_scheduler(self, scheduler: LRScheduler) -> None:
        """From now on `step` steps it, and its state is saved and handed to a site that joins."""
        if not isinstance(scheduler, LRScheduler) or isinstance(scheduler, ReduceLROnPlateau):
            raise DminimaxError(f"add_scheduler takes a schedule by steps, not {scheduler!r}")
        for key in (key for key, value in scheduler.state_dict().items() if not is_plain(value)):
            raise DminimaxError(
                f"the scheduler's {key} is no plain data; leave it out of its state_dict()"
            )
        self._schedulers.append(scheduler)
        step, states = self._loaded_schedules
        if step == self.steps:  # this site joined before it had made the scheduler
            self._load_schedules(states)

    def __getstate__(self) -> NoReturn:
        raise DminimaxError("Minimax cannot be pickled or copied; save its state_dict()")

    def _start(self, engine: Engine) -> "Minimax":
        self._engine, players = engine, engine.players
        self._may_be_wrapped = engine.network.procs > 1  # DDP may come later, so a step checks
        inner = [each[0].defaults for each in players.optimizers.values() if players.borrows]
        defaults = inner[0] if inner and inner[0].keys() == inner[-1].keys() else {}
        super().__init__([*engine.param_groups], dict(defaults))  # for schedulers
        self.state, engine.param_groups = frameworks.NoParameterState(dict), self.param_groups
        self._schedulers: list[LRScheduler] = []
        self._loaded_schedules: tuple[int, list[dict[str, Any]]] = 0, []
        engine.start()
        self._hyperparameters = Hyperparameters(engine, self)
        engine.state.add(
            "schedulers",
            lambda: [plain(each.state_dict()) for each in self._schedulers],
            self._load_schedules,
            shared=True,
        )
        engine.sync()
        return self

    def _load_schedules(self, states: list[dict[str, Any]]) -> None:
        self._loaded_schedules = self.steps, states
        for scheduler, state in zip(self._schedulers, states, strict=False):
            scheduler.load_state_dict(dict(state))
            rates = scheduler.get_last_lr()
            for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=False):
                group["lr"] = rate  # making the scheduler has set its first

    def _among_members(self, call: str, work: Callable[[Group], _T]) -> _T:
        try:
            return work(self._engine.group)
        except Interrupted:
            cause = "a peer has just been lost, or has not made this call"
            warnings.warn(f"{call} is of this site alone: {cause}", stacklevel=1)
            return work(Alone(self._engine.group))

    def _refuse_while_averaged(self, call: str) -> None:
        if self._engine.is_averaged:
            raise DminimaxError(f"{call}() cannot be called inside averaged()")


def _buffers_of(modules: Sequence[nn.Module], network: Network) -> Buffers:
    """Of modules that the optimizer does not otherwise know. A collective."""
    for module in modules:
        if not isinstance(module, nn.Module):
            raise DminimaxError(f"averaged() takes modules, not a {type(module).__name__}")
    if not network.group.placement.is_one_to_a_process:
        raise DminimaxError(
            "averaged() takes modules only with one node a process; give them to for_nodes"
        )
    buffers = Buffers({f"module {i}": [each] for i, each in enumerate(modules)}, stacked=False)
    network.processes.require_agreement(
        {name: f"{row.dtype} {list(row.shape[1:])}" for name, row in buffers.rows().items()}
    )
    return buffers


@contextmanager
def _checking(network: Network, advice: str | None = None) -> Iterator[None]:
    """A rank whose arguments are bad tells the others. `advice` is for too many nodes."""
    if not isinstance(network, Network):
        raise DminimaxError(f"network must be a dminimax.Network, not {network!r}")
    if advice and not network.group.placement.is_one_to_a_process:
        raise DminimaxError(
            f"Minimax takes one node's parameters, but the graph has {network.nodes} nodes for "
            f"{network.procs} process(es). Start one process per node, or {advice}"
        )
    network.processes.note("Minimax()")
    with network.processes.sharing_errors(), torch.no_grad():
        yield
