"""Measuring a finished run's model."""

import itertools
import json
import logging
import math
import sys
from typing import Any

import numpy as np
import torch

from dminimax.cli import trained
from dminimax.cli.overrides import key_of
from dminimax.comm.processes import Processes
from dminimax.config.assembly import choose_device
from dminimax.config.components import Component
from dminimax.config.recipe import data_components, problem_component
from dminimax.data.loading import Gather, across_sites, load, together
from dminimax.data.new_data import in_terms_of_run, table_of
from dminimax.data.shards import Splits, distribute, options_of_node, templates_in
from dminimax.errors import DminimaxError
from dminimax.graphs import ring
from dminimax.launch import exits
from dminimax.network import Network
from dminimax.reporting.run_folder import RunFolder, read_run
from dminimax.runs.checkpoints import Checkpoints
from dminimax.runs.records import read_census
from dminimax.settings.options import Count, check
from dminimax.training.feed import Feed
from dminimax.training.scoring import Scorer
from dminimax.training.weights import load_players, model_file, read_players

_logger = logging.getLogger(__name__)
Data = tuple[dict[int, Splits], Splits | None, dict[str, Any]]
"""The samples by node and pooled, and the facts for the problem's constructor."""


def evaluate(folder: str, overrides: list[str], model: str | None, split: str | None) -> None:
    if exits.is_among_ranks():
        raise DminimaxError("evaluate runs in one process; start it without torchrun")
    run = read_run(folder)
    file = model_file(run.folder, model)
    config, group = trained.config_of(run, overrides, needs_data=True), Network(ring(1)).group
    source, partition = data_components(config, problem_component(config["problem"]), overrides)
    given = {key_of(word) for word in overrides}
    data: Data = {0: {}}, None, {}
    if source is not None and any(key.partition(".")[0] == "data" for key in given):
        if split is not None:
            raise DminimaxError("--split chooses among the run's own samples, not other data")
        data = _other_data(run, config, source, given)
    elif source is not None:
        data = _own_data(run, config, source, partition, group.processes.gather)
    (by_node, pooled, facts), split = data, split or "test"
    if source is not None and split not in next(iter(by_node.values())):
        raise DminimaxError(f"{run.folder} was trained without validation")
    device = choose_device(config["device"])
    problem = trained.untrained(config, facts)
    if files := _checkpoint(run, group.processes):  # what the problem keeps beside its players
        own = next(iter(files[0]["state"]["nodes"].values()))
        problem.load_state_dict(own["problem"]["state"], strict=False)
    load_players(problem, read_players(file), file)
    feed = Feed(problem.to(device), device, torch.get_default_dtype())
    size = check("batch_size", config["batch_size"], Count)
    scorer = Scorer(problem, feed, by_node, pooled, group, config["seed"], size)
    scorer.prepare()
    count = sum(len(splits.get(split, ())) for splits in by_node.values())
    print(f"Evaluating {file} on {count:,} samples", file=sys.stderr, flush=True)
    if not (metrics := scorer.score(split)):
        cause = ", or the samples lack a class that it needs"
        cause = cause if source is not None else "; summary.json has the run's last gradient"
        raise DminimaxError(f"the problem gives no metrics: it has no evaluate method{cause}")
    print(json.dumps({k: value if math.isfinite(value) else None for k, value in metrics.items()}))


def _checkpoint(run: RunFolder, processes: Processes) -> list[dict[str, Any]] | None:
    try:
        node = run.config.get("node") or 0
        return Checkpoints(run.folder, range(node, node + 1), processes, keep=1).load_newest()
    except DminimaxError as error:
        _logger.warning("only the players are restored: %s", error)
        return None


def _own_data(
    run: RunFolder, config: dict[str, Any], source: Component, partition: Any, gather: Gather
) -> Data:
    """A site that read its own files has those alone, and what the others told it of theirs."""
    nodes, census, turns = range(config["nodes"]), read_census(run.folder), itertools.count()
    site = run.config.get("node") if census else None

    def recall(own: Any) -> list[Any]:
        turn = next(turns)
        return [own if node == site else census[turn, node] for node in nodes]

    shards = distribute(
        source.target,
        source.arguments(),
        partition,
        nodes=config["nodes"],
        hosted=nodes if site is None else nodes[site : site + 1],
        seed=config["seed"],
        gather=gather if site is None else across_sites(gather, recall),
        separate_disks=site is not None,
        validation=config["validation"],
    )
    saved, now = table_of(run.manifest), shards.standardisation
    is_same = shards.fingerprint == run.manifest.get("identity", {}).get("the fingerprint of data")
    if not is_same or (
        saved and now and not all(np.allclose(saved[k], now[k]) for k in ("mean", "scale"))
    ):
        raise DminimaxError(
            f"the data is no longer that which {run.folder} was trained on. To evaluate on it as "
            "it is now, name it again, as in data.path=FILE"
        )
    return shards.by_node, shards.pooled, shards.facts(config["weighting"])


def _other_data(run: RunFolder, config: dict[str, Any], source: Component, given: set[str]) -> Data:
    """A file that the user names is read whole, and the run's training files are not needed."""
    options, table = source.arguments(), table_of(run.manifest)
    if "test_path" in options and given & {"data.path", "data.test_path"}:
        named = "test_path" if "data.test_path" in given else "path"
        options |= {"path": options[named], "test_path": None}
    nodes = range(config["nodes"] if templates_in(options) else 1)
    with together(lambda own: [own]):
        features, seed = table and table["columns"], config["seed"]
        corpora = [
            load(source.target, options_of_node(options, n), seed, features=features) for n in nodes
        ]
        parts, notes = in_terms_of_run(corpora, run.manifest)
    for note in notes:
        _logger.warning("%s", note)
    by_node = {
        node: {"train": corpus.train if corpus.test else part, "test": part}
        for node, (corpus, part) in enumerate(zip(corpora, parts, strict=True))
    }
    counts = np.sum(run.manifest["label_counts"], 0).tolist()
    facts = trained.saved_facts(run) or {
        "shape": parts[0].shape,
        "classes": len(counts),
        "class_counts": counts,
        "group_counts": [1] * len(corpora[0].group_names or counts),
        "bounded": corpora[0].bounded,
    }
    return by_node, by_node[0] if len(by_node) == 1 else None, facts
