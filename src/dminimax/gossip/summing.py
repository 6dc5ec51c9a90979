"""The network's mean gradient over slow links: sketched, rounded, and relayed as one sum."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dminimax.comm.relay import Relay, Relays
from dminimax.comm.routes import mean_bytes_sent
from dminimax.comm.transport import Missed
from dminimax.gossip import overshoot
from dminimax.gossip.fixed_point import FixedPoint
from dminimax.gossip.options import GossipOptions
from dminimax.gossip.sketches import Sketches

TAGS = 2**7  # of each `GradientSums`: more than it ever has relays. The first is for mending
_LIGHT = 2**12  # values, up to which a game is summed in 64 bits whatever its dtype


class _Flight(NamedTuple):
    relay: Relay
    bases: Sequence[Tensor]
    lasting: Tensor


class GradientSums:
    """A sum for each gradient of some players. Its mean comes back `delay` gradients later.

    The sums in flight take turns in delay + 1 slots. Each slot has its own run of bases, since a
    basis needs the sum before it. The errors of the `fading` players are kept from overshooting.

    Attributes:
        state: all that a checkpoint must hold beside the errors. Zeros are a fresh start.
    """

    def __init__(
        self,
        sketches: Sketches,
        options: GossipOptions,
        relays: Relays,
        first_tag: int,
        fading: Collection[str],
    ) -> None:
        self._sketches, self._relays, self._tag = sketches, relays, first_tag
        self._delay, self._slots = options.delay, options.delay + 1
        is_light = sum(sketches.exact_sizes) <= _LIGHT and not sketches.matrices
        wide = 64 if is_light or sketches.dtype == torch.float64 else 32
        narrow = 16 if options.wire == "int16" else wide
        self._codecs = [
            FixedPoint([(sketches.sizes(side), narrow), (sketches.exact_sizes, wide)], relays.nodes)
            for side in (0, 1)
        ]
        tensors, values = self._codecs[0].tensors, max(each.values for each in self._codecs)
        shapes = {
            "count": (1,),
            "scales": (2, 2, tensors),  # by side, the levels and their floors
            "last": (self._slots, max(sum(sketches.sizes(side)) for side in (0, 1))),
            "lasting": (self._slots, 2, max(sum(sketches.lasting_sizes(side)) for side in (0, 1))),
            "terms": (self._delay, values),  # of the sums in flight
            "levels": (self._delay, tensors),
        }
        self._fading = [i for i, each in enumerate(sketches.matrices) if each.player in fading]
        if self._fading:
            shapes |= {"basis": shapes["last"], "excess": (2, len(self._fading))}
        self.state = {
            name: torch.zeros(sketches.rows, *shape, dtype=torch.float64, device="cpu")
            for name, shape in shapes.items()
        }
        self._held = {name: tensor.numpy() for name, tensor in self.state.items()}
        self._flights: deque[_Flight] = deque()
        self._ahead: deque[Relay] = deque()
        self.public_size: Callable[[], float | None] = lambda: None
        self.bytes_sent = 0.0  # per node, by the last call

    @property
    def usual_bytes(self) -> float:
        """Of one sum, per node."""
        return sum(mean_bytes_sent(each.words, self._relays.nodes) for each in self._codecs) / 2

    def mean(self, gradients: Mapping[str, Tensor]) -> bool:
        """Of what has been added to the errors, into a vector for each player.

        Returns False if a member is gone. The mean is then zero, as it is before the first is due.
        """
        count, held, self.bytes_sent = int(self._held["count"][0, 0]), self._held, 0.0
        if not self._ahead:
            self._take_up(count)
        side, (bases, lasting) = self._side(count), self._bases(count)
        levels = held["scales"][0, side, 0].copy()
        terms = self._sketches.terms(bases, side).to("cpu", torch.float64).numpy()
        words, terms = self._codecs[side].encode(terms, levels)
        self._flights.append(_Flight(self._next_relay(count).start(words), bases, lasting))
        self.bytes_sent += mean_bytes_sent(len(words), self._relays.members())
        self._sketches.remove(torch.from_numpy(terms), bases, side)
        held["count"] += 1
        if self._delay:
            self._advance()
            due = self._kept(count)
            held["terms"][:, count % self._delay, : terms.shape[1]] = terms
            held["levels"][:, count % self._delay] = levels
            terms, levels = due
        try:
            if count >= self._delay:
                self._deliver(count - self._delay, terms, levels, gradients)
                return True
        except Missed:
            pass
        for gradient in gradients.values():
            gradient.zero_()
        return count < self._delay

    def settle(self) -> list[Relay]:
        """Wait for the hops in flight, and give up the relays, which are to be abandoned. The next
        sum goes on from `state`, whatever that then is."""
        relays = [*(flight.relay for flight in self._flights), *self._ahead]
        self._flights, self._ahead = deque(), deque()
        for relay in relays:
            relay.settle()
        return relays

    def _take_up(self, count: int) -> None:
        for turn in range(max(0, count - self._delay), count):
            (terms, levels), codec = self._kept(turn), self._codecs[self._side(turn)]
            words, _ = codec.encode(terms[:, : codec.values], levels)
            self._flights.append(_Flight(self._next_relay(turn).start(words), *self._bases(turn)))

    def _kept(self, turn: int) -> tuple[np.ndarray, np.ndarray]:
        place = turn % self._delay
        return self._held["terms"][:, place].copy(), self._held["levels"][0, place].copy()

    def _next_relay(self, turn: int) -> Relay:
        """Those of the next two sums are made now, so that their messages have been asked for."""
        for later in range(turn + len(self._ahead), turn + 3):
            words = self._codecs[self._side(later)].words
            self._ahead.append(self._relays.make(self._tag + 1 + later % (TAGS - 1), words))
        return self._ahead.popleft()

    def _advance(self) -> None:
        """Each sum by its share of the hops, and in turns, so that their waits coincide."""
        ages = range(len(self._flights) - 1, -1, -1)
        shares = [
            (each.relay, age / self._delay) for each, age in zip(self._flights, ages, strict=True)
        ]
        while behind := [relay for relay, share in shares if relay.is_behind(share)]:
            for relay in behind:
                relay.advance()

    def _deliver(
        self, turn: int, terms: np.ndarray, levels: np.ndarray, gradients: Mapping[str, Tensor]
    ) -> None:
        (relay, bases, lasting), side = self._flights.popleft(), self._side(turn)
        codec, scales = self._codecs[side], self._held["scales"][:, side]
        sums, is_wrong = codec.decode(relay.total(), levels)
        if is_wrong.any():
            floors = codec.mend(
                sums, is_wrong, terms[:, : codec.values], self._add_up, self.public_size()
            )
            scales[0, 1, is_wrong] = floors
        codec.follow(sums, *scales[0])
        scales[1:] = scales[0]
        if self._fading:
            self._fade(turn, sums, bases)
        sketched = sum(self._sketches.sizes(side))
        self._held["last"][:, turn % self._slots, :sketched] = sums[:sketched]
        self.state["lasting"][:, turn % self._slots, side] = lasting
        means = torch.from_numpy(sums / self._relays.members())
        self._sketches.expand(means, bases, side, gradients)

    def _fade(self, turn: int, sums: np.ndarray, bases: Sequence[Tensor]) -> None:
        held, split, side = self._held, self._sketches.split, self._side(turn)
        sent, basis = held["last"][0, turn % self._slots], held["basis"][:, turn % self._slots]
        qs = [q.to("cpu", torch.float64).numpy() for q in bases]
        ps, earlier_ps, earlier_qs = split(sums, side), split(sent, 1 - side), split(basis[0], side)
        excesses = [
            overshoot.excess(qs[i] @ earlier_ps[i].T, ps[i] @ earlier_qs[i].T) for i in self._fading
        ]
        shares = overshoot.fading(held["excess"][0], np.array(excesses))
        for index, share in zip(self._fading, shares.tolist(), strict=True):
            self._sketches.fade(self._sketches.matrices[index], share)
        held["excess"][1:] = held["excess"][0]
        basis[:, : sum(q.size for q in qs)] = np.concatenate(qs, axis=None)

    def _add_up(self, words: np.ndarray) -> np.ndarray:
        self.bytes_sent += mean_bytes_sent(len(words), self._relays.members())
        return self._relays.make(self._tag, len(words)).start(words).total()

    def _side(self, turn: int) -> int:
        return turn // self._slots % 2

    def _bases(self, turn: int) -> tuple[list[Tensor], Tensor]:
        slot, side = turn % self._slots, self._side(turn)
        earlier, lasting = self.state["last"][0, slot], self.state["lasting"][0, slot, side]
        return self._sketches.bases(earlier, lasting, side, turn)
