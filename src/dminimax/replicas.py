"""The hosted nodes' copies of the model: both players, and what else their modules hold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.errors import DminimaxError
from dminimax.network import Network
from dminimax.player import Player
from dminimax.sides import Holding, Side, check_holdings


class Replicas:
    """x and y have an entry for each hosted node or, if `stacked`, one entry for them all."""

    def __init__(
        self, x: Sequence[Side], y: Sequence[Side], network: Network, *, stacked: bool
    ) -> None:
        self._network, self._stacked = network, stacked
        self._sides = {"x": [Holding("x", s) for s in x], "y": [Holding("y", s) for s in y]}
        self._holdings = self._sides["x"] + self._sides["y"]
        self._frozen = [tensor for holding in self._holdings for tensor in holding.frozen]
        check_holdings(self._sides["x"], self._sides["y"])
        if stacked:
            self._check_stacked()
        self.players = {name: self._make_player(name) for name in self._sides}

    def layout(self) -> dict[str, Any]:
        """What ranks must agree on, and what a saved state must match."""
        layout: dict[str, Any] = {}
        for name, player in self.players.items():
            layout[f"the dtype of {name}"] = str(player.rows.dtype)
            for index, shape in enumerate(player.shapes):
                layout[f"the shape of {name}'s parameter {index}"] = list(shape)
        for name, rows in self.rows().items():
            layout[f"the size of {name}"] = list(rows.shape[1:])
        return layout

    def message_layout(self) -> dict[str, Any]:
        """What else shapes the messages. A saved state may differ in it."""
        layout: dict[str, Any] = {}
        for name, player in self.players.items():
            frozen = self._sides[name][0].frozen
            layout[f"{name}'s blocks"] = len(player.blocks)
            layout[f"{name}'s frozen parameters"] = [list(self._first(t).shape) for t in frozen]
        return layout

    @torch.no_grad()
    def start_from_node_zero(self) -> None:
        from_first = self._network.processes.from_first
        self.write({name: from_first(r[0].clone()).expand_as(r) for name, r in self.rows().items()})
        for holdings in self._sides.values():
            for copies in zip(*(holding.frozen for holding in holdings), strict=True):
                value = from_first(self._first(copies[0]).clone())
                for copy in copies:
                    copy.copy_(value)
        self.keep_statistics_finite()

    def bind(self) -> None:
        """Make sure that the players' rows are still the model's parameters."""
        if any(parameter.requires_grad for parameter in self._frozen):
            raise DminimaxError(
                "a parameter that was frozen when Minimax was made now requires a gradient; make "
                "a new Minimax, or freeze it only after making this one"
            )
        for player in self.players.values():
            player.bind()

    def keep_statistics_finite(self) -> None:
        for holding in self._holdings:
            holding.keep_statistics_finite()

    def rows(self) -> dict[str, Tensor]:
        """The players and their buffers, with a row for each hosted node. For reading only."""
        rows = {name: player.rows for name, player in self.players.items()}
        for name, copies in self._buffers().items():
            rows[name] = copies[0] if self._stacked else torch.stack(copies)
        return rows

    @torch.no_grad()
    def write(self, rows: Mapping[str, Tensor]) -> None:
        for name, player in self.players.items():
            player.rows.copy_(rows[name])
        for name, copies in self._buffers().items():
            if name in rows:
                values = [rows[name]] if self._stacked else rows[name]
                for copy, value in zip(copies, values, strict=True):
                    copy.copy_(value)

    @contextmanager
    def averaged(self, modules: Sequence[nn.Module]) -> Iterator[None]:
        """The network's mean inside, in the buffers of `modules` too. A collective."""
        others = self._buffers_of(modules)
        with torch.no_grad():
            self.bind()
            own = {name: rows.clone() for name, rows in self.rows().items()}
            own |= {name: buffer[None].clone() for name, buffer in others.items()}
            means = {
                name: self._network.mean(rows).expand_as(rows)
                for name, rows in own.items()
                if rows.is_floating_point()
            }
        try:
            self._write_with(others, means)
            del means  # a model's worth of memory, which evaluation may want
            yield
        finally:
            self._write_with(others, own)

    @torch.no_grad()
    def _write_with(self, others: Mapping[str, Tensor], rows: Mapping[str, Tensor]) -> None:
        self.write(rows)
        for name in others.keys() & rows.keys():
            others[name].copy_(rows[name][0])

    def _buffers(self) -> dict[str, list[Tensor]]:
        buffers: dict[str, list[Tensor]] = {}
        for name, holdings in self._sides.items():
            for holding in holdings:
                for key, buffer in holding.buffers().items():
                    buffers.setdefault(f"{name}.{key}", []).append(buffer)
        return buffers

    def _buffers_of(self, modules: Sequence[nn.Module]) -> dict[str, Tensor]:
        if not modules:
            return {}
        for module in modules:
            if not isinstance(module, nn.Module):
                raise DminimaxError(f"averaged() takes modules, not a {type(module).__name__}")
        if self._network.nodes > self._network.procs:
            raise DminimaxError(
                "averaged() takes modules only with one node a process; give them to for_nodes"
            )
        buffers = {
            f"module {index}'s {key}": buffer
            for index, module in enumerate(modules)
            for key, buffer in module.named_buffers()
        }
        self._network.processes.require_agreement(
            {name: f"{buffer.dtype} {list(buffer.shape)}" for name, buffer in buffers.items()}
        )
        return buffers

    def _first(self, tensor: Tensor) -> Tensor:
        """The first hosted node's part of one of the first holding's tensors."""
        return tensor[0] if self._stacked else tensor

    def _check_stacked(self) -> None:
        hosted = len(self._network.hosted)
        for holding in self._holdings:
            for tensor in (*holding.trained, *holding.frozen, *holding.buffers().values()):
                if tensor.shape[:1] != (hosted,):
                    raise DminimaxError(
                        f"stacked tensors need a leading dimension of {hosted} nodes, but one "
                        f"has shape {list(tensor.shape)}"
                    )

    def _make_player(self, name: str) -> Player:
        holders = [holding.trained for holding in self._sides[name]]
        like = (holders[0] or self._sides["x"][0].trained)[0]
        return Player(name, holders, like, stacked=self._stacked)
