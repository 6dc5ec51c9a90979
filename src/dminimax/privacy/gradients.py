"""The gradient of DP-SGD (Abadi et al., CCS 2016), for both players at once.

Each row is given to the loss as a batch of its own, so no loss can make its gradient depend on
another row. Opacus's hooks would miss what is used outside a layer, as y usually is.
"""

import secrets
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from dminimax.data.samples import borrowed_generators
from dminimax.errors import DminimaxError, first_line
from dminimax.methods import Method
from dminimax.network import Network
from dminimax.optim.engine import Engine
from dminimax.privacy import entropy
from dminimax.problem import running_statistics

_MOST_VALUES = 2**24  # of the rows' gradients that are held at once


def require_fit(module: nn.Module, method: Method) -> None:
    if names := running_statistics(module) or any(
        isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training
        for layer in module.modules()
    ):
        where = f", as in {min(names)}" if isinstance(names, set) else ""
        raise DminimaxError(
            f"batch norm mixes the rows and keeps statistics with no noise{where}, which breaks "
            "the guarantee of privacy. Use group norm, as with problem.norm=group"
        )
    if method.needs_closure:
        raise DminimaxError(
            f"{method.name}, as set up here, takes several gradients in a step, and the account of "
            "privacy allows one"
        )


def noise_share(network: Network, engine: Engine, clip_norm: float, *, is_apart: bool) -> float:
    """Of the whole deviation, for each process's node. Under masked sums, the shares that any one
    site does not know add up to the whole."""
    group, share = network.group, network.procs_per_node**-0.5
    if not (engine.gossip.relays and group.mask_key):
        return share
    engine.gossip.public_size = clip_norm
    placement = group.members.placement
    sites = placement.procs // placement.procs_per_node
    known = -(-placement.nodes // sites) if is_apart and sites > 1 else 1
    return share / max(1, len(group.members.nodes) - known) ** 0.5


def noisy_sum(
    module: nn.Module,
    read: Callable[[np.ndarray], Any],
    rows: np.ndarray,
    clip_norm: float,
    deviation: float,
    *,
    at_once: bool,
    **keywords: Any,
) -> tuple[dict[Tensor, Tensor], Tensor]:
    """By trained parameter. Also the rows' mean loss, which has no noise and must stay here.

    With `at_once`, `module(batch)` runs under vmap.
    """
    named = {name: own for name, own in module.named_parameters() if own.requires_grad}
    sums = [(deviation * entropy.normal(own.shape)).to(own) for own in named.values()]
    stamps = {name: (each._version, each.data_ptr()) for name, each in module.named_buffers()}
    loss = sums[0].new_zeros(1)
    # With a known seed, a row's dropout would depend on its place, and so on the rows before it.
    with borrowed_generators(secrets.randbits(128)):
        parts = _at_once if at_once else _one_by_one
        for gradients, losses in parts(module, named, read, rows, keywords):
            flat = [each.reshape(len(losses), -1) for each in gradients]
            norms = torch.stack([each.norm(dim=1) for each in flat]).norm(dim=0)
            if not norms.isfinite().all():
                flat = [each.where(norms.isfinite()[:, None], 0) for each in flat]
            factors = (clip_norm / norms).clamp(max=1).nan_to_num(0)
            for total, each in zip(sums, flat, strict=True):
                total += (factors.to(each) @ each).view(total.shape)
            loss += losses.sum() / len(rows)
    for name, each in module.named_buffers():
        if stamps.get(name) != (each._version, each.data_ptr()):
            raise DminimaxError(f"the loss writes to the buffer {name}, which no noise would hide")
    return dict(zip(named.values(), sums, strict=True)), loss


def _at_once(
    module: nn.Module, named: dict[str, Any], read: Any, rows: np.ndarray, keywords: Any
) -> Iterator[tuple[list[Tensor], Tensor]]:
    def loss(values: dict[str, Tensor], row: Any) -> Tensor:
        batch = tree_map(lambda each: each[None], row)
        return _scalar(torch.func.functional_call(module, values, (batch,), keywords))

    work = torch.func.vmap(torch.func.grad_and_value(loss), (None, 0), randomness="different")
    size = max(1, _MOST_VALUES // sum(own.numel() for own in named.values()))
    for start in range(0, len(rows), size):
        values = {name: own.detach() for name, own in named.items()}
        try:
            gradients, losses = work(values, read(rows[start : start + size]))
        except RuntimeError as error:
            raise DminimaxError(
                f"the loss does not run under vmap; set batchable to False ({first_line(error)})"
            ) from error
        yield [*gradients.values()], losses


def _one_by_one(
    module: nn.Module, named: dict[str, Any], read: Any, rows: np.ndarray, keywords: Any
) -> Iterator[tuple[list[Tensor], Tensor]]:
    for place in range(len(rows)):
        with torch.enable_grad():
            loss = _scalar(module(read(rows[place : place + 1]), **keywords))
            found = torch.autograd.grad(loss, [*named.values()], materialize_grads=True)
        yield [each.to_dense() for each in found], loss.detach()[None]


def _scalar(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise DminimaxError("under privacy the loss must be one number, which both players share")
    return loss.reshape(())
