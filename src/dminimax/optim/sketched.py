"""The network's mean gradient under links=slow, for each gradient that a method asks for."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dminimax.gossip.ranks import Matrix, choose_matrices, most_momentum
from dminimax.gossip.sketches import Sketches
from dminimax.methods import Method
from dminimax.optim.gradient import Gradient, Gradients
from dminimax.optim.parameters import aligned_rows
from dminimax.optim.state import MethodState
from dminimax.sets import Projection


class SketchedMean:
    """A gradient at a second point has errors of its own, since it counts in another way.

    Attributes:
        most_momentum: for each player of which something is sketched.
    """

    def __init__(
        self, method: Method, state: MethodState, projections: Mapping[str, Projection | None]
    ) -> None:
        own = {name: player for name, player in state.players.items() if player.size}
        players = "".join(own)
        # What is kept in a set is exact: the set would clip an error that comes late, all at once.
        is_exact = {
            name: [
                projections[name] is not None
                or player.groups[span.group].get("project") is not None
                for span in player.spans
                for _ in span.members
            ]
            for name, player in own.items()
        }
        shapes = {name: player.shapes for name, player in own.items()}
        options = state.gossip.options
        matrices = choose_matrices(shapes, is_exact, options.rank)
        self.most_momentum = {each.player: most_momentum(each, options.delay) for each in matrices}
        is_apart = method.separate_samples or method.order == "alternating"
        has_second = method.order == "extragradient" or method.fresh_weight is not None
        # A stepsize for each coordinate makes a late sum no longer than a prompt one.
        fading = [name for name in players if method.of(name).has_one_stepsize]
        self._streams = {
            (names, is_second): _Stream(names, "second_" * is_second, state, matrices, fading)
            for names in (players if is_apart else [players])
            for is_second in (False, True)[: 1 + has_second]
        }

    def of(self, gradients: Gradients, *, is_second: bool) -> Gradients:
        return self._streams["".join(gradients), is_second].mean(gradients)


class _Stream:
    def __init__(
        self,
        names: str,
        prefix: str,
        state: MethodState,
        matrices: Sequence[Matrix],
        fading: Sequence[str],
    ) -> None:
        self._state = state
        self._errors = {name: _aligned_vector(state, f"{prefix}unsent", name) for name in names}
        self._means = {name: torch.empty_like(error[0]) for name, error in self._errors.items()}
        shapes = {name: state.players[name].shapes for name in names}
        own = [matrix for matrix in matrices if matrix.player in names]
        self._sums = state.gossip.sums(Sketches(self._errors, shapes, own), fading)
        for key, tensor in self._sums.state.items():
            state.keep(name := f"{prefix}sums_{key}_{names}", tensor)
            state.messages.add(name)
            state.transient.add(name)
        state.transient |= {f"{prefix}unsent_{name}" for name in names}

    def mean(self, gradients: Gradients) -> Gradients:
        for name, gradient in gradients.items():
            player, errors = gradient.player, self._errors[name]
            for error, span in zip(player.in_spans(errors), gradient.spans, strict=True):
                error.add_(span)
            for columns in player.frozen_columns():  # or it would move on after it was frozen
                errors[:, columns] = 0
        self._state.gossip.flush()
        if not self._sums.mean(self._means):
            self._state.note_missed_sum()
        self._state.counters["bytes/average"] += self._sums.bytes_sent
        return {name: self._for_all_rows(name) for name in gradients}

    def _for_all_rows(self, name: str) -> Gradient:
        player = self._state.players[name]
        spans = player.in_spans(self._means[name].to(player.rows.dtype).expand_as(player.rows))
        return Gradient(player, spans, is_local=False, is_spare=len(player.rows) == 1)


def _aligned_vector(state: MethodState, name: str, player: str) -> Tensor:
    """A product's last bits depend on where its row lies, and rounding would magnify that."""
    rows, key = state.players[player].rows, f"{name}_{player}"
    dtype, state.owners[key] = torch.promote_types(rows.dtype, torch.float32), player
    return state.keep(key, aligned_rows(len(rows), rows.shape[1], dtype, rows.device).zero_())
