"""How far apart the nodes are, in their iterates and in their stepsizes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dminimax.comm.group import Group
from dminimax.errors import Diverged
from dminimax.optim.executor import Executor
from dminimax.optim.gradient import MOST_BAD_STEPS
from dminimax.optim.parameters import FlatParameters

_INCONSISTENCIES = {"x": "zeta_v_sq", "y": "zeta_u_sq"}


class Survey:
    """The network's mean, by one collective, and what each hosted node can then say of itself.

    It raises on every rank if the run has diverged. `extras` are more rows to average.
    """

    @torch.no_grad()
    def __init__(self, executor: Executor, group: Group, extras: Mapping[str, Tensor]) -> None:
        self._executor, self._group = executor, group
        guard, rows = executor.oracle.guard, executor.model.rows()
        has_failed = (guard.failed_at > 0).to(rows["x"].dtype)
        self.means = floating_means(rows | {"failures": has_failed, **extras}, group)
        self.extras = {name: self.means.pop(name) for name in extras}
        if self.means.pop("failures"):
            raise _bad_gradients(group.table(guard.failed_at), group.members.nodes)
        if not all(self.means[name].isfinite().all() for name in "xy"):
            raise Diverged(
                f"the run diverged at step {executor.steps}: the parameters are not finite. Lower "
                "the stepsizes"
            )
        self._exponents = {}
        columns = {"skipped": guard.skipped}
        for name in executor.players:
            report = executor.runners[name].report()
            self._exponents[name] = report.exponent
            player = executor.model.players[name]
            columns[f"consensus_{name}"] = _squared_distances(player, self.means[name])
            columns[f"stepsize_{name}"] = float(player.groups[0]["lr"]) * report.stepsize
            columns[f"accumulator_{name}"] = report.accumulator
        self._names, self.rows = list(columns), torch.column_stack(list(columns.values()))

    def summarize(
        self, table: Tensor, own: Tensor | None = None
    ) -> tuple[dict[str, float], dict[str, list[float]]]:
        """From the members' `rows`: the network's metrics, and some of them node by node.

        If only this process's `own` rows are known, each row of `table` is their mean.
        """
        nodes, state = dict(zip(self._names, table.T, strict=True)), self._executor.state
        shown = [name for name in nodes if name.startswith(("consensus", "stepsize"))]
        metrics = {name: nodes[name].mean().item() for name in shown}
        for name, exponent in self._exponents.items() if own is None else ():
            metrics[_INCONSISTENCIES[name]] = _inconsistency(nodes[f"accumulator_{name}"], exponent)
        metrics["gradient_calls"] = state.counters["gradient_calls"]
        metrics["bytes_sent"] = state.bytes_sent()
        metrics["skipped_gradients"] = round(nodes["skipped"].sum().item())
        nodes = nodes if own is None else dict(zip(self._names, own.T, strict=True))
        return metrics | self._group.metrics(), {name: self.by_node(nodes[name]) for name in shown}

    def by_node(self, values: Tensor) -> list[float]:
        """The members' values or the hosted nodes', with NaN for the other nodes."""
        group, members = self._group, self._group.members.nodes
        everybody = values.new_full((max(group.placement.nodes, members[-1] + 1),), torch.nan)
        everybody[list(members if len(values) == len(members) else group.hosted)] = values
        return everybody.tolist()


def floating_means(rows: Mapping[str, Tensor], group: Group) -> dict[str, Tensor]:
    """Integers, such as batch norm's count of batches, stay local. A collective."""
    floating = {name: tensor for name, tensor in rows.items() if tensor.is_floating_point()}
    return dict(zip(floating, group.means(list(floating.values())), strict=True))


def _squared_distances(player: FlatParameters, mean: Tensor) -> Tensor:
    total = torch.zeros(len(player.rows), dtype=torch.float64, device=mean.device)
    for block in player.blocks:
        total += (player.rows[:, block] - mean[block]).square_().sum(1)
    return total


def _inconsistency(accumulators: Tensor, exponent: float) -> float:
    """ζ²: the largest squared relative gap between a node's stepsize and that of the mean."""
    if not accumulators.any():
        return 0.0
    return ((accumulators / accumulators.mean()).pow(-exponent) - 1).square().max().item()


def _bad_gradients(failed_at: Tensor, nodes: Sequence[int]) -> Diverged:
    step = failed_at[failed_at > 0].min()
    first = (failed_at == step).nonzero().flatten().tolist()
    who = f"node {nodes[first[0]]}" + (f" and {len(first) - 1} more" if len(first) > 1 else "")
    return Diverged(
        f"the run diverged at step {int(step)}: from then on the gradient of {who} was not "
        f"finite for {MOST_BAD_STEPS} steps. Lower the stepsizes, or check the data"
    )
