"""A trained model's answers for inputs that have no labels."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tqdm import tqdm

from dminimax.config.assembly import choose_device
from dminimax.config.keys import key_of
from dminimax.data.loading import together
from dminimax.data.new_data import READING_OPTIONS, Unlabelled
from dminimax.data.samples import Samples
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, options_of, require_one_of
from dminimax.files.storage import replacing
from dminimax.launch.from_python import config_of
from dminimax.problem import Problem, in_eval_mode
from dminimax.problems import AUC
from dminimax.reporting.table_files import inert
from dminimax.trained.model import TrainedModel
from dminimax.training.feed import Feed

if TYPE_CHECKING:
    from pandas import DataFrame

_TABLE_ROWS = 1024  # at a time, where a row is no more than its features

_logger = logging.getLogger(__name__)


def predict(
    run: str | Path, data: Any, *, model: str | None = None, keep: Sequence[str] = (), **keys: Any
) -> "DataFrame":
    """What `dminimax predict` writes: `prediction`, and a `probability_<class>` for each class.

    Args:
        run: a run's folder.
        data: a table's file, a DataFrame, a list of texts, a folder of images, or an array.
        model: "best", "last" or "local". By default it is the best, if the run kept one.
        keep: columns of the table to copy.
        keys: as for `train`. Give again any object that it was given, such as the problem.

    Example:
        dm.predict("runs/first", "new.csv", keep=["patient"])
    """
    import pandas as pd

    require_one_of("model", model or "best", ["best", "last", "local"])
    config, words = config_of(keys)
    keep = [keep] if isinstance(keep, str) else keep
    frame = pd.concat(_answers(TrainedModel(run, model, config, words), data, keep))
    return frame.set_axis(data.index if isinstance(data, pd.DataFrame) else range(len(frame)))


def write_predictions(model: TrainedModel, file: str, keep: Sequence[str], out: str | None) -> None:
    frames = _answers(model, file, keep)
    if out is None:
        with contextlib.suppress(BrokenPipeError):  # as for `head`
            _write(frames, sys.stdout)
        return
    if (target := Path(out).expanduser()).exists():
        raise DminimaxError(f"{target} exists already; remove it, or choose another --out")
    with replacing(target) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        count = _write(frames, stream)
    print(f"Wrote {count:,} predictions of {model.file} to {target}", file=sys.stderr)


def answer_names(problem: Problem, encoding: Encoding) -> list[str]:
    """Of the columns of `problem.answer`. A regressor has none."""
    if isinstance(problem, AUC):
        return encoding.sides()
    return [] if encoding.target else encoding.class_names


def _write(frames: Iterator["DataFrame"], stream: Any) -> int:
    count = 0
    for frame in frames:
        for name, cells in frame.select_dtypes(exclude=["number", "bool"]).items():
            frame[name] = cells.map({cell: inert(str(cell)) for cell in cells.dropna().unique()})
        header = not count and list(map(inert, frame.columns))
        frame.to_csv(stream, header=header, index=False, lineterminator="\n")
        count += len(frame)
    return count


def _answers(model: TrainedModel, data: Any, keep: Sequence[str]) -> Iterator["DataFrame"]:
    import pandas as pd

    encoding, config = model.encoding, model.config
    if config["problem"].get("_target_") == "dminimax.problems.LanguageModel":
        raise DminimaxError(
            "a language model has no one answer for a text; export it with --format pretrained, "
            "and generate with transformers"
        )
    source = Unlabelled(data, encoding, _reading_options(model), list(map(str, keep)))
    device = choose_device(config["device"])
    size = max(4 * config["batch_size"], _TABLE_ROWS * bool(encoding.standardisation))
    progress = tqdm(desc="predict", unit=" rows", mininterval=0.1 if sys.stderr.isatty() else 30)
    with model.rebuilt() as problem, progress:
        feed = Feed(problem.to(device), device, torch.get_default_dtype())
        names = answer_names(problem, encoding)
        for samples, kept in _explained(source):
            progress.total, parts = source.count, []
            for start in range(0, len(samples), size):
                rows = np.arange(start, min(start + size, len(samples)))
                parts.append(_answer(problem, feed, samples, rows, len(names)))
                progress.update(len(rows))
            values = np.concatenate(parts)
            columns = {"prediction": _as_labels(names)[values.argmax(1)] if names else values}
            columns |= {f"probability_{name}": values[:, at] for at, name in enumerate(names)}
            for name in kept.keys() & columns.keys():
                raise DminimaxError(
                    f"the column {name!r} cannot be kept, since an answer has its name"
                )
            yield pd.DataFrame(kept | columns)
    for note in source.notes:
        _logger.warning("%s", note)


def _as_labels(names: list[str]) -> np.ndarray:
    """As pandas would read them, so that they can be compared with a frame's own."""
    if names == ["False", "True"]:
        return np.array([False, True])
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", name) for name in names)
    return np.array(names, dtype=np.int64 if are_whole else object)


def _explained(source: Unlabelled) -> Iterator[Any]:
    with together(lambda own: [own]), options_of("data"):
        yield from source


def _answer(
    problem: Problem, feed: Feed, samples: Samples, rows: np.ndarray, classes: int
) -> np.ndarray:
    with in_eval_mode(problem), torch.no_grad():
        values = problem.answer(feed.read(samples, rows)[0])
    shape = (len(rows), classes) if classes else (len(rows),)
    if not torch.is_tensor(values) or values.shape != shape:
        raise DminimaxError(f"the problem's answer must be a tensor of shape {shape} here")
    if not values.isfinite().all():
        raise DminimaxError("the model's answer is not finite for some of these inputs")
    if classes and ((values < 0).any() or ((values.sum(1) - 1).abs() > 1e-3).any()):
        raise DminimaxError("the problem's answer must be probabilities, which add up to 1")
    return (values.float() if classes else values.double()).cpu().numpy()


def _reading_options(model: TrainedModel) -> dict[str, Any]:
    """How the run's own files were written, unless the user says otherwise of this one."""
    saved, encoding = model.run.config.get("data", {}), model.encoding
    is_table = bool(encoding.standardisation or encoding.text)
    options = {key: saved[key] for key in READING_OPTIONS if key in saved and is_table}
    known = {f"data.{name}": name for name in READING_OPTIONS if is_table}
    for key in map(key_of, model.overrides):
        if key.startswith(("data", "partition")):
            require_one_of("a key of predict", key, known)
            options[known[key]] = model.config["data"][known[key]]
    return options
