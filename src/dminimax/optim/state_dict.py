"""The method's state, keyed by node so that it outlives the placement."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.registry import Part, State
from dminimax.errors import DminimaxError
from dminimax.optim.executor import Executor
from dminimax.optim.migrations import RETIRED
from dminimax.optim.plain import group_options
from dminimax.optim.torch_runner import TorchRunner


def method_part(current: Callable[[], Executor], hosted: range, is_shared: bool) -> Part:
    def tensors() -> dict[str, Tensor]:
        state = current().state
        chosen = {k: each for k, each in state.tensors.items() if state.is_shared(k) == is_shared}
        return current().model.rows() | chosen if is_shared else chosen

    def runners() -> list[TorchRunner]:
        return [*current().torch_runners.values()] if is_shared else []

    def save() -> State:
        # Copies, because saving a view would save its whole storage.
        rows, local = tensors(), {k: v for each in runners() for k, v in each.save().items()}
        nodes = {
            node: {name: tensor[row].to("cpu", copy=True) for name, tensor in rows.items()}
            | {name: states[row] for name, states in local.items()}
            for row, node in enumerate(hosted)
        }
        players = current().model.players.values()
        groups = [group_options(group) for player in players for group in player.groups]
        shared = {"counters": current().state.counts(), "param_groups": groups}
        return {"nodes": nodes} | (shared if is_shared else {})

    def check(state: Mapping[str, Any]) -> None:
        targets, own = tensors(), current().state
        optional = own.transient if state.get(RETIRED) else own.messages  # a migration drops them
        for node in hosted:
            saved = _node(state, node)
            for name in {*targets, *(each.key for each in runners())} - optional - saved.keys():
                raise DminimaxError(f"the saved state of node {node} lacks {name}")
            for name in targets.keys() & saved.keys():
                if saved[name].shape != targets[name].shape[1:]:
                    raise DminimaxError(
                        f"the saved state of node {node} differs in the size of {name}"
                    )

    def load(state: Mapping[str, Any]) -> None:
        executor, nodes = current(), [_node(state, node) for node in hosted]
        executor.state.restore_counts(state["counters"])
        rows = {
            name: torch.stack([node[name] for node in nodes]) if name in nodes[0] else 0 * target
            for name, target in tensors().items()
        }
        for name in rows.keys() & executor.state.tensors.keys():
            executor.state.tensors[name].copy_(rows[name])
        if not is_shared:
            return
        executor.model.write(rows)
        executor.model.buffers.keep_statistics_finite()  # so that a repair goes back to these
        for name, player in executor.model.players.items():
            saved = [group for group in state["param_groups"] if group["player"] == name]
            for group, options in zip(player.groups, saved, strict=True):
                group.update(options)
        for runner in runners():
            runner.restore(nodes)

    return Part(save, load, is_shared, check)


def _node(state: Mapping[str, Any], node: int) -> dict[str, Any]:
    nodes = state["nodes"]
    if node not in nodes:
        raise DminimaxError(
            f"the saved state lacks node {node}, which this process hosts; it has "
            f"{sorted(nodes, key=int)}. Save a state_dict on every rank"
        )
    # torch.distributed.checkpoint returns what is no tensor under the key's string.
    return {**nodes[node], **nodes.get(str(node), {})}
