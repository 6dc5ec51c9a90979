"""Compiling a pass over the model into one kernel, where the model is large enough to repay it."""

import types
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Compiling takes half a minute at first, and saves a few milliseconds a step for each million.
LEAST_PARAMETERS = 2**20
_LEAST_BLOCK = 2**15  # below this, the call costs more than it saves


def eager(function: Callable[..., None]) -> Callable[..., None]:
    return function


class Fused:
    """A function that works in place on blocks, the first of its arguments being one."""

    _has_warned = False

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: Callable[..., None] | None = None

    def __call__(self, block: Tensor, *others: Any) -> None:
        if block.numel() < _LEAST_BLOCK or self._compiled is self._function or _is_lossy(block):
            return self._function(block, *others)
        from torch._dynamo import config, exc

        if self._compiled is None:
            copy = _with_own_code(self._function)
            self._compiled = copy if config.disable else _compile(copy)
        try:
            return self._compiled(block, *others)
        except (exc.TorchDynamoException, exc.FailOnRecompileLimitHit) as error:
            self._compiled = self._function
            self._function(block, *others)  # one whole graph or none, so nothing is written yet
            if Fused._has_warned:
                return None
            Fused._has_warned, cause = True, " ".join(str(error).split())[:300]
            warnings.warn(
                "the step could not be compiled, so it runs unfused, with the same results but "
                f"up to three times slower. On a CPU, fusing needs a C++ compiler. ({cause})",
                stacklevel=1,
            )


def _is_lossy(block: Tensor) -> bool:
    """There, a kernel works on a copy of an input that is not aligned, and never copies it back."""
    return block.is_cuda and torch.__version__ < "2.8"


def _compile(function: Callable[..., None]) -> Callable[..., None]:
    return torch.compile(function, dynamic=True, fullgraph=True)


def _with_own_code(function: Any) -> Callable[..., None]:
    """torch compiles at most eight variants of one code object, over all rules and wires."""
    code = function.__code__.replace()
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)
