"""A run's model, built anew from its folder: the one way by which every command gets it."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dminimax.comm.processes import SETUP_SECONDS, Processes
from dminimax.config.assembly import build_problem
from dminimax.config.components import recorded
from dminimax.config.inheritance import with_saved_values
from dminimax.config.keys import key_of
from dminimax.config.recipe import problem_component
from dminimax.data.samples import borrowed_generators
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError
from dminimax.launch import exits
from dminimax.launch.placing import default_dtype_kept
from dminimax.problem import Problem
from dminimax.problems.supervised import Supervised
from dminimax.reporting.run_folder import read_run
from dminimax.runs.checkpoints import Checkpoints
from dminimax.runs.model_files import BEST_FILE, model_file, read_model
from dminimax.settings.options import Count, check
from dminimax.training.weights import load_model

_USED_KEYS = ("problem", "data", "partition", "device", "batch_size", "node")
_INHERITED = ("problem", "batch_size", "nodes", "seed", "dtype", "weighting", "validation")

_logger = logging.getLogger(__name__)


class TrainedModel:
    """Its file is read at once, and its code is imported only when it is rebuilt.

    Args:
        which: "best", "last" or "local". By default it is the best, if the run kept one.
        config: the defaults under the user's `overrides`.
        inherits: the run's groups that are needed beside its problem.
    """

    def __init__(
        self,
        folder: str | Path,
        which: str | None,
        config: dict[str, Any],
        overrides: list[str],
        inherits: Collection[str] = (),
    ) -> None:
        if exits.is_among_ranks():
            raise DminimaxError("this runs in one process; start it without torchrun")
        for key in map(key_of, overrides):
            if key.lstrip("~").partition(".")[0] not in _USED_KEYS:
                raise DminimaxError(
                    f"{key} has no effect on a trained model; the keys that have are "
                    f"{', '.join(_USED_KEYS)} and their options"
                )
        self.run = run = read_run(folder)
        if config.get("node") is not None and which != "local":
            raise DminimaxError("node has no effect on a trained model, unless it is the local one")
        self.file = model_file(run.folder, which, config.get("node"))
        self.node = int(self.file.stem.removeprefix("node-")) if which == "local" else None
        self.saved = read_model(self.file)
        self.overrides = overrides
        self._given, self._inherited = config | {"out": str(run.folder)}, (*_INHERITED, *inherits)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The run's own, under the user's overrides. Only what is trusted may be named in it."""
        saved = {key: value for key, value in self.run.config.items() if key in self._inherited}
        config, _ = with_saved_values(self._given, self.overrides, saved, self.run.overrides())
        check("batch_size", config["batch_size"], Count)
        for key, value in config["problem"].items():
            if isinstance(value, str) and re.fullmatch(r"<\w+ object>", recorded(value)):
                raise DminimaxError(
                    f"{self.run.folder} was trained from Python, on an object; give problem.{key} "
                    f"again, or add problem.{key}._target_=MODULE.NAME"
                )
        return config

    @property
    def encoding(self) -> Encoding:
        if self.saved.encoding is None:
            raise DminimaxError(f"{self.run.folder} was trained without data, so it has no inputs")
        return self.saved.encoding

    @contextmanager
    def rebuilt(
        self, sample: Encoding | None = None, *, untrained: bool = False
    ) -> Iterator[Problem]:
        """The problem with its weights. A run that recorded no shape takes `sample`'s."""
        config, encoding = self.config, self.saved.encoding
        facts = {"nodes": config["nodes"], "seed": config["seed"]}
        facts |= {} if encoding is None else self._facts(encoding, sample)
        dtype = torch.float64 if config["dtype"] == "float64" else torch.float32
        with default_dtype_kept(), borrowed_generators("trained"):
            torch.set_default_dtype(dtype)
            problem = build_problem(problem_component(config["problem"]), 0, facts)
            if not untrained:
                self._load(problem)
            yield problem

    def _load(self, problem: Problem) -> None:
        if not type(problem).__module__.startswith("dminimax."):  # ours keep only constants
            self._load_own_state(problem)
        load_model(problem, self.saved, encoding := self.saved.encoding)
        if isinstance(problem, Supervised) and encoding:
            problem.output = encoding.output

    def _facts(self, encoding: Encoding, sample: Encoding | None) -> dict[str, Any]:
        with self.run.reading("run.json", "its data"):
            if facts := (self.run.manifest.get("data") or {}).get("facts"):
                return facts | {"shape": encoding.shape, "data_encoding": encoding}
            counts = np.sum(self.run.manifest["label_counts"], 0).tolist()
        if sample is None and (table := encoding.standardisation):
            sample = encoding.updated(shape=(len(table["features"]),))
        if sample is None:
            raise DminimaxError(
                f"{self.run.folder} does not record its inputs' shape; train with init_from set to "
                "it and steps=0, and use that run"
            )
        # The saved weights say how many groups there were.
        y = self.saved.players["y"].get("value")
        return {
            "shape": sample.shape,
            "bounded": sample.bounded,
            "classes": len(counts),
            "class_counts": counts,
            "class_names": encoding.class_names,
            "group_counts": [1] * (len(counts) if y is None else y.shape[-1]),
        }

    def _load_own_state(self, problem: Problem) -> None:
        """What it keeps beside its players may come from a site's data, so model.pt lacks it."""
        node = self.run.config.get("node") or 0
        hosted = range(node, node + 1)
        try:
            files = Checkpoints(self.run.folder, hosted, Processes(SETUP_SECONDS), 1).load_newest()
        except DminimaxError as error:
            _logger.warning("only the players are restored: %s", error)
            return
        if not files:
            if any(key.partition(".")[0] not in ("x", "y") for key in problem.state_dict()):
                _logger.warning("only the players are restored: the run has no checkpoint")
            return
        state = files[0]["state"]
        own = next(iter(state["nodes"].values()))["problem"]["state"]
        if self.file.name == BEST_FILE and (step := state["best"]["step"]) != files[0]["step"]:
            if (kept := state.get("beside_best") or {}).get("step") == step:
                own = kept["state"]
            elif own:
                _logger.warning("the state beside the players is the last step's, not the best's")
        problem.load_state_dict(own, strict=False)
