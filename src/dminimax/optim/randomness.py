"""Noticing that nodes draw the same random numbers, as they do with one seed on every rank."""

import warnings
import zlib

import torch

from dminimax.comm.group import Group


class SharedSeedCheck:
    """The members compare their generators when they meet. The steps only look at their own.

    Seeding all ranks alike is usual until the model is built, and harmless if nothing is drawn.
    """

    def __init__(self, device: torch.device) -> None:
        self.has_twin = False
        self._device, self._seed, self._states = device, torch.initial_seed(), list[int]()
        self._at_start = self._state()

    def compare(self, group: Group) -> None:
        """A collective. Of those that are like the first, one will warn."""
        own = self._at_start, group.hosted[0], group.processes.rank
        first, *others = sorted(group.gather(own), key=lambda each: each[1:])
        twins = [each for each in others if each[0] == first[0]]
        self.has_twin = twins[:1] == [own] and len(self._states) < 2

    def after_step(self) -> None:
        self._states.append(self._state())
        self.has_twin = len(self._states) < 2
        if len(set(self._states)) == 2 and torch.initial_seed() == self._seed:
            warnings.warn(
                "the nodes share one seed, so all draw the same latents, noise and dropout masks. "
                "Give each its own, as in torch.manual_seed(seed + net.rank), or by the node's id "
                "among peers",
                stacklevel=1,
            )

    def _state(self) -> int:
        states = [torch.get_rng_state()]
        if self._device.type == "cuda":
            states.append(torch.cuda.get_rng_state(self._device))
        return zlib.crc32(torch.cat(states).numpy().data)
