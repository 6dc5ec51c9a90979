"""Min-max training over a network with no server."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dminimax import graphs, methods, sets
    from dminimax.errors import DminimaxError
    from dminimax.launch.from_python import train
    from dminimax.network import Network
    from dminimax.optim.minimax import Minimax
    from dminimax.privacy.steps import Privacy
    from dminimax.problem import Problem
    from dminimax.trained.prediction import predict

__all__ = [
    "DminimaxError",
    "Minimax",
    "Network",
    "Privacy",
    "Problem",
    "graphs",
    "methods",
    "predict",
    "sets",
    "train",
]

_HOMES = {
    "DminimaxError": "errors",
    "Minimax": "optim.minimax",
    "Network": "network",
    "Privacy": "privacy.steps",
    "Problem": "problem",
    "predict": "trained.prediction",
    "train": "launch.from_python",
}


def __getattr__(name: str) -> Any:
    # On demand, so that `dminimax --help` does not wait for torch.
    if name in _HOMES:
        return getattr(importlib.import_module(f"dminimax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"dminimax.{name}")
    raise AttributeError(f"module 'dminimax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
