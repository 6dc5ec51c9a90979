"""Measuring a finished run's model."""

import json
import logging
import math
import sys
from dataclasses import replace
from typing import Any

import torch

from dminimax.config.assembly import choose_device
from dminimax.config.components import Component
from dminimax.config.description import OWN_DATA, scaling_of
from dminimax.config.keys import key_of
from dminimax.config.recipe import data_components, problem_component
from dminimax.config.sites_data import agreement_of, node_groups
from dminimax.data.agreement import Channels
from dminimax.data.distribution import Distribution, options_of_node, templates_in
from dminimax.data.loading import load, together
from dminimax.data.new_data import in_terms_of
from dminimax.data.partitions import Local
from dminimax.data.shards import Splits
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError
from dminimax.graphs import ring
from dminimax.network import Network
from dminimax.runs.records import read_totals
from dminimax.trained.model import TrainedModel
from dminimax.training.feed import Feed
from dminimax.training.scoring import Scorer

_logger = logging.getLogger(__name__)
Data = tuple[dict[int, Splits], Splits | None, Encoding | None]
"""The samples by node and pooled, and what they are like."""


def evaluate(model: TrainedModel, split: str | None) -> None:
    config, overrides, group = model.config, model.overrides, Network(ring(1)).group
    source, partition = data_components(config, problem_component(config["problem"]), overrides)
    given = {key_of(word) for word in overrides}
    data: Data = {0: {}}, None, None
    if source is not None and any(key.partition(".")[0] == "data" for key in given):
        if split is not None:
            raise DminimaxError("--split chooses among the run's own samples, not other data")
        data = _other_data(model, source, given)
    elif source is not None:
        data = _own_data(model, source, partition)
    (by_node, pooled, sample), split = data, split or "test"
    if source is not None and split not in next(iter(by_node.values())):
        raise DminimaxError(f"{model.run.folder} was trained without validation")
    device = choose_device(config["device"])
    count = sum(len(splits.get(split, ())) for splits in by_node.values())
    with model.rebuilt(sample) as problem:
        feed = Feed(problem.to(device), device, torch.get_default_dtype())
        scorer = Scorer(problem, feed, by_node, pooled, group, config["seed"], config["batch_size"])
        scorer.prepare(read_totals(model.run.folder))
        print(f"Evaluating {model.file} on {count:,} samples", file=sys.stderr, flush=True)
        metrics = scorer.score(split)
    if config["problem"].get("groups") == "nodes" and len(by_node) < config["nodes"]:
        metrics = {k: value for k, value in metrics.items() if "group" not in k}  # of no sites
    if not metrics:
        cause = ", or the samples lack a class that it needs"
        cause = cause if source is not None else "; summary.json has the run's last gradient"
        raise DminimaxError(f"the problem gives no metrics: it has no evaluate method{cause}")
    print(json.dumps({k: value if math.isfinite(value) else None for k, value in metrics.items()}))


def _own_data(model: TrainedModel, source: Component, partition: Any) -> Data:
    """A site that read its own files has those alone, and what all sites agreed on."""
    run, config = model.run, model.config
    site = run.config.get("node") if isinstance(partition, Local) else None
    is_private = (run.config.get("privacy") or {}).get("epsilon") is not None
    earlier = agreement_of(run) if site is not None or is_private else None
    shards = Distribution(
        nodes=config["nodes"],
        hosted=range(config["nodes"]) if site is None else range(site, site + 1),
        seed=config["seed"],
        weighting=config["weighting"] or "equal",
        validation=config["validation"],
        known=model.encoding,
        node_groups=node_groups(config | {"key": run.config.get("key")}),
        is_stratified=not is_private,
        channels=Channels(has_own_disk=site is not None, earlier=earlier),
    ).of(source.target, source.arguments(), partition)
    then = scaling_of(model.encoding) | run.manifest.get("identity", {})
    now = shards.identity | {OWN_DATA: shards.own_fingerprint or then.get(OWN_DATA)}
    now |= scaling_of(shards.measured) if shards.measured and not is_private else {}
    if any(then.get(key, value) != value for key, value in now.items()):
        raise DminimaxError(
            f"the data is no longer that which {run.folder} was trained on. To evaluate on it as "
            "it is now, name it again, as in data.path=FILE"
        )
    if model.node is not None:
        return {model.node: shards.at_site(model.node)}, None, shards.encoding
    return shards.by_node, shards.pooled, shards.encoding


def _other_data(model: TrainedModel, source: Component, given: set[str]) -> Data:
    """A file that the user names is read whole, and the run's training files are not needed."""
    options, known, seed = source.arguments(), model.encoding, model.config["seed"]
    if "test_path" in options and given & {"data.path", "data.test_path"}:
        named = "test_path" if "data.test_path" in given else "path"
        options |= {"path": options[named], "test_path": None}
    by_node = {}
    with together(lambda own: [own]):
        files, count = options.get("path"), model.config["nodes"]
        if isinstance(files, list | tuple):
            if len(files) > count and model.config["problem"].get("groups") == "nodes":
                raise DminimaxError(f"{len(files)} files are named, but the run has {count} sites")
            count = len(files)
        nodes = range(count) if model.node is None else [model.node]
        for node in nodes if templates_in(options) else [0]:
            own = options_of_node(options, node)
            corpus = load(source.target, own, seed, known=known, picks=True)
            samples, notes = in_terms_of(corpus, known)
            if model.config["problem"].get("groups") == "nodes":
                samples = replace(samples, node=node)
            by_node[node] = {"train": corpus.train if corpus.test else samples, "test": samples}
            for note in notes:
                _logger.warning("%s", note)
    sample = known.updated(shape=samples.shape, bounded=corpus.bounded)
    return by_node, by_node[node] if len(by_node) == 1 else None, sample
