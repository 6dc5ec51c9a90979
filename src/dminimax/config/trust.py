"""Which code a run folder may name. It may be someone else's, so `os.system` is not among it."""

import importlib.util
import inspect
import pkgutil
import site
import sysconfig
from pathlib import Path

from torch import nn, optim

from dminimax.config.keys import COMPONENTS, choices
from dminimax.errors import DminimaxError
from dminimax.methods import Method


def require_trusted(key: str, name: object, folder: Path, *, built_in_only: bool) -> None:
    """A built-in choice, or else a model, optimizer or rule class, or the user's own code."""
    built_in = [target for group in COMPONENTS for target in choices(group).values()]
    if name in (None, "dminimax.methods.per_player", *built_in):
        return
    if built_in_only:
        raise DminimaxError(
            f"{folder / 'config.yaml'} names {name}, which is not run on a folder's word alone. "
            f"To resume, give {key.partition('._target_')[0]} again"
        )
    if str(name).startswith("<"):
        raise DminimaxError(
            f"{folder} was trained from Python, on an object; add {key}=MODULE.NAME"
        )
    if not _is_harmless(str(name), folder):
        raise DminimaxError(
            f"{folder / 'config.yaml'} names {name}, which is not here or is not run on a folder's "
            f"word alone. If you trust it, add {key}={name}"
        )


def _is_harmless(name: str, folder: Path) -> bool:
    parts = name.replace(":", ".").split(".")
    try:
        spec = importlib.util.find_spec(parts[0])
        # Importing runs code too, so none may come from the folder itself.
        roots = [*(spec.submodule_search_locations or [str(spec.origin)])] if spec else []
        places = [Path(root, *parts[1:-1]).resolve() for root in roots]
        if "__main__" in parts or any(p.is_relative_to(folder.resolve()) for p in places):
            return False
        target = pkgutil.resolve_name(name)
        if inspect.isclass(target) and issubclass(target, nn.Module | optim.Optimizer | Method):
            return True
        source = Path(inspect.getfile(inspect.unwrap(target))).resolve()
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError):
        return False
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    ours = Path(__file__).resolve().parents[1]
    return source.is_file() and not any(
        source.is_relative_to(Path(str(place)).resolve()) for place in (*libraries, ours)
    )
