"""After a run, each site by itself: did it gain, and does a little more training there help?"""

import json
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dminimax.comm.preemption import Stopped
from dminimax.comm.processes import Processes
from dminimax.data.census import members_facts
from dminimax.data.samples import Samples
from dminimax.errors import DminimaxError, OptionError
from dminimax.files.storage import read_whole, serialize, write_whole
from dminimax.graphs import ring
from dminimax.network import Network
from dminimax.problem import Problem
from dminimax.problems import AUC, Fair, LanguageModel
from dminimax.problems.fair import MissedConstraint
from dminimax.reporting.run_folder import SITES
from dminimax.runs.model_files import SavedModel, as_model, local_file, model_file, read_model
from dminimax.training.feed import Feed
from dminimax.training.gains import RowScores, gain, has_lower_loss, row_scores
from dminimax.training.job import Job
from dminimax.training.loop import train
from dminimax.training.weights import load_model, read_start

_FINE_TUNING_SHARE = 0.1  # of the run's stepsizes


def is_wanted(job: Job) -> bool:
    """Raises if it is asked for, and cannot be done."""
    settings, problem = job.settings, job.first
    generates = isinstance(problem, LanguageModel)
    answers = type(problem).answer is not Problem.answer
    for key in (key for key in ("alone", "fine_tune") if getattr(settings, key)):
        if job.shards is None or not (answers or generates):
            raise OptionError(f"{key} needs a problem with data and an answer for each sample")
        if key == "fine_tune" and isinstance(problem, Fair):
            raise OptionError("fine_tune cannot go with fair, whose constraint is the network's")
        job.shards.at_site(min(job.problems))
    if job.shards is not None and job.shards.shares_test_file:
        return False
    is_by_site = generates or (answers and job.config["problem"].get("groups") == "nodes")
    return bool(settings.alone or settings.fine_tune or is_by_site)


def compare_sites(job: Job, processes: Processes, step: int) -> dict[str, Any] | None:
    """A collective. The table of the nodes that this host holds, if this process writes it."""
    first, about = min(job.problems), {"step": step, "fine_tune": job.settings.fine_tune}
    about["alone"], file = job.settings.alone, job.out / SITES / f"table-{first}.json"
    writes = job.place == 0 and (job.is_apart or processes.rank == 0)
    with processes.sharing_errors():
        table = _saved(file, about) if writes else {}
        content = read_model(model_file(job.out)).content() if processes.rank == 0 else None
    if None not in processes.gather(table):
        return table or None
    with processes.sharing_errors():
        source = job.settings.init_from if processes.rank == 0 else None
        first_values = None if source is None else read_start(source).content()
    given, found = processes.gather((content, first_values))[0], {}
    shared, start = (each and as_model(each, "the shared model") for each in given)
    with processes.sharing_errors():
        for node in job.problems if job.place == 0 else ():
            found[node] = _visit(job, node, shared, start)
    if not job.is_apart:
        found = {node: own for each in processes.gather(found) for node, own in each.items()}
    with processes.sharing_errors():
        if writes:
            write_whole(file, json.dumps(table := about | _table(job, found)).encode())
    return table or None


def _saved(file: Path, about: dict[str, Any]) -> dict[str, Any] | None:
    try:
        table = json.loads(read_whole(file))
        return table if about.items() <= table.items() else None
    except (AttributeError, ValueError):  # it is made anew
        return None


def _visit(job: Job, node: int, shared: SavedModel, start: SavedModel | None) -> dict[str, Any]:
    """Each model's scores on the node's test samples, as tensors."""
    assert job.shards is not None
    splits, settings = job.shards.at_site(node), job.settings
    problem = job.builder(node, {})

    def scores(model: SavedModel | None, samples: Samples) -> RowScores:
        if model is not None:
            load_model(problem, model, job.encoding)
            if isinstance(problem, AUC):  # under privacy it has no calibration
                problem.output = (model.encoding and model.encoding.output) or (1.0, 0.0)
        feed = Feed(problem, job.device, getattr(torch, settings.dtype))
        return row_scores(problem, feed, samples, 4 * settings.batch_size)

    test, columns, notes = splits["test"], {}, list[str]()
    if isinstance(problem, LanguageModel):
        columns["before"] = scores(start, test)
    columns["together"] = scores(shared, test)
    own = members_facts([job.shards.counts[node]], "samples", None)
    own["training_rows"] = len(splits["train"])
    if settings.alone:
        with _failure_noted("train alone", notes):
            columns["alone"] = scores(_train_alone(job, node, own, start, "alone"), test)
    if settings.fine_tune:
        kept = shared
        changes: dict[str, Any] = {"steps": settings.fine_tune, "best": None, "patience": None}
        changes |= {"lr_schedule": "linear", "warmup": 0, "ema": None}
        with _failure_noted("fine-tune, so its local model is the shared one", notes):
            tuned = _train_alone(job, node, own, shared, "fine-tuning", **changes)
            held = splits["validation"]
            if has_lower_loss(scores(tuned, held), scores(shared, held)):
                kept = tuned
            else:
                notes.append("fine-tuning did not help, so its local model is the shared one")
        write_whole(local_file(job.out, node), serialize(kept.content()))
        columns["local"] = scores(kept, test)
    return {
        "metric": columns["together"].metric,
        "columns": {name: torch.from_numpy(each.values) for name, each in columns.items()},
        "groups": None if test.groups is None else torch.from_numpy(test.groups),
        "training_rows": len(splits["train"]),
        "notes": notes,
    }


@contextmanager
def _failure_noted(what: str, notes: list[str]) -> Iterator[None]:
    """One site's failure, as with a single class, must not cost the others their table."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", MissedConstraint)
            yield
        if any(each.category is MissedConstraint for each in caught):
            notes.append("its own model misses the constraint, even on its own rows")
    except Stopped:
        raise
    except DminimaxError as error:
        notes.append(f"it cannot {what}: {error}")


def _train_alone(
    job: Job, node: int, facts: dict[str, Any], start: SavedModel | None, title: str, **changes: Any
) -> SavedModel:
    """By the loop that trained all of them, with one node."""
    assert job.shards is not None
    if isinstance(job.first, AUC):
        sides = set(job.first.is_positive.cpu()[job.shards.train[node].labels].tolist())
        if len(sides) < 2:
            raise DminimaxError(
                f"its training rows are all {'positive' if any(sides) else 'negative'}"
            )
    problem, settings = job.builder(node, facts), job.settings
    if start is not None:
        load_model(problem, start, job.encoding)
    changes |= {"batch_size": settings.batch_size * settings.procs_per_node, "procs_per_node": 1}
    changes |= {"checkpoint_every": 0, "log_every": settings.steps + 1, "weighting": "equal"}
    if not changes.get("best", settings.best):
        changes |= {"eval_every": 0, "gradient_samples": 0}
    splits = job.shards.at_site(node)
    untested = splits | {"test": splits["test"].subset(np.arange(0))}
    with tempfile.TemporaryDirectory(dir=job.out, prefix=".at-home-") as folder:
        alone = replace(
            job,
            title=f"node {node}, {title}",
            settings=settings.model_copy(update=changes),
            lr_share=1.0 if title == "alone" else _FINE_TUNING_SHARE,
            graph=(network := Network(ring(1), _alone=True)).graph,
            network=network,
            problems={0: problem},
            shards=replace(
                job.shards,
                by_node={0: splits if settings.best else untested},
                pooled=None,
                counts={0: job.shards.counts[node]},
            ),
            budget=None,
            is_apart=False,
            out=Path(folder),
            resume=False,
            config=job.config
            | {"resume": "never", "wandb": job.config["wandb"] | {"mode": "disabled"}},
        )
        train(alone, lambda reason: None)
        return read_model(model_file(Path(folder)))


def _table(job: Job, found: dict[int, dict[str, Any]]) -> dict[str, Any]:
    assert job.shards is not None
    first, names = next(iter(found.values())), job.shards.site_names

    def row(name: str, parts: list[tuple[dict[str, Any], Any]]) -> dict[str, Any]:
        keys = [key for key in first["columns"] if all(key in own["columns"] for own, _ in parts)]
        keys = keys if parts[1:] else list(parts[0][0]["columns"])
        columns = {}
        for key in keys:
            values = [own["columns"][key][at] for own, at in parts]
            starts = np.cumsum([len(each) for each in values])[:-1].tolist()
            columns[key] = RowScores(first["metric"], torch.cat(values).numpy(), starts)
        cells = {key: each.total() for key, each in columns.items()}
        interval = gain(columns["together"], columns["alone"]) if "alone" in columns else None
        return {
            "name": name,
            "test_rows": len(columns["together"].values),
            **cells,
            "gain": interval,
        }

    sites = [
        row(", ".join(names[node]) if names else f"node {node}", [(own, slice(None))])
        | {"node": node, "training_rows": own["training_rows"], "notes": own["notes"]}
        for node, own in sorted(found.items())
    ]
    groups = [
        row(name, [(own, own["groups"] == group) for own in found.values()])
        for group, name in enumerate(job.shards.encoding.group_names or ())
    ]
    whole = [row("all", [(own, slice(None)) for own in found.values()])] * (len(found) > 1)
    return {"metric": first["metric"], "sites": sites + whole, "groups": groups}
