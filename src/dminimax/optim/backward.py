"""A backward pass that reaches one player alone."""

from collections.abc import Sequence

import torch
from torch import Tensor


def backward_into(
    loss: Tensor, wanted: Sequence[Tensor], others: Sequence[Tensor], *, retain_graph: bool
) -> None:
    """Add the loss's gradient to the `.grad` of `wanted`, and leave that of `others` alone."""
    if not _has_reentrant_checkpoint(loss):
        torch.autograd.backward(loss, inputs=list(wanted), retain_graph=retain_graph)
        return
    # Such a checkpoint hides its parameters from `inputs`, which would then get no gradient.
    kept = [parameter.grad for parameter in others]
    for parameter in others:
        parameter.grad = None
    try:
        torch.autograd.backward(loss, retain_graph=retain_graph)
    finally:
        for parameter, gradient in zip(others, kept, strict=True):
            parameter.grad = gradient


def _has_reentrant_checkpoint(loss: Tensor) -> bool:
    pending, seen = [loss.grad_fn], {None, loss.grad_fn}
    for node in filter(None, pending):
        if "Checkpoint" in type(node).__name__:
            return True
        for earlier, _ in node.next_functions:
            if earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)
    return False
