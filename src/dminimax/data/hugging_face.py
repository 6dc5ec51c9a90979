"""Hugging Face data sets in a local folder or file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Unpack

from dminimax.data.cells import Cells, Dialect, from_frame
from dminimax.data.corpus import Corpus, existing_path
from dminimax.data.datasets import from_datasets
from dminimax.data.table_files import DateOrder
from dminimax.data.tables import Names, RoleOptions, Roles, from_cells
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError, first_line, require_one_of, requiring
from dminimax.settings.options import checked

_BUILDERS = {".json": "json", ".jsonl": "json", ".parquet": "parquet", ".arrow": "arrow"}


@checked
def huggingface(
    *,
    path: str,
    label: str = "label",
    split: str = "train",
    test_split: str | None = None,
    group: Names = None,
    ignore: Names = (),
    dates: DateOrder | None = None,
    _site: str | None = None,
    _known: Encoding | None = None,
    _picks: bool = False,
    **options: Unpack[RoleOptions],
) -> Corpus:
    """What `save_to_disk` wrote, a folder that `load_dataset` reads, or one of its files.

    The columns are read as a table's, unless one holds images. The test samples are the split
    called test or, if that has no labels, validation.
    """
    roles = Roles(label, group, ignore, _site, _known, _picks, **options)
    place = Path(str(path)).expanduser()
    splits = _load(existing_path("path", path, folder=place.is_dir()))
    require_one_of("split", split, splits)
    if test_split is None:
        others = [name for name in ("test", "validation") if name in splits and name != split]
        test_split = next((name for name in others if _has_labels(splits[name], roles)), None)
    else:
        require_one_of("test_split", test_split, splits)
    parts = {f"{path} ({name})": splits[name] for name in (split, test_split) if name is not None}
    features = splits[split].features
    if not roles.classes and roles.task == "classification":
        roles.classes = list(getattr(features.get(roles.label), "names", ()))
    images = [name for name, kind in features.items() if type(kind).__name__ == "Image"]
    if images and roles.text is None:
        return _from_images(parts, images[0], roles)
    return from_cells([_cells(origin, part, dates) for origin, part in parts.items()], roles)


def _load(path: Path) -> Any:
    with requiring("datasets"):
        import datasets

    if path.is_file() and path.suffix.lower() not in _BUILDERS:
        raise OptionError(f"path must end in one of {', '.join(_BUILDERS)}; data=table reads a CSV")
    datasets.disable_progress_bars()
    try:
        if path.is_file():
            files = [str(path.absolute())]
            return datasets.load_dataset(_BUILDERS[path.suffix.lower()], data_files=files)
        if not any((path / name).exists() for name in ("dataset_dict.json", "state.json")):
            return datasets.load_dataset(str(path.absolute()))
        loaded = datasets.load_from_disk(str(path))
    except Exception as error:  # datasets raises many kinds
        cause = first_line(error.__cause__ or error)
        raise DminimaxError(f"{path} is not a data set that can be read: {cause}") from error
    return loaded if isinstance(loaded, dict) else {"train": loaded}


def _has_labels(dataset: Any, roles: Roles) -> bool:
    """Benchmarks hide their test labels behind -1."""
    has_column = roles.label in dataset.column_names
    return has_column and set(dataset.unique(roles.label)) - {-1, None} != set()


def _cells(origin: str, dataset: Any, dates: str | None = None) -> Cells:
    frame = dataset.to_pandas()
    for name, kind in dataset.features.items():
        if hasattr(kind, "names"):
            frame[name] = frame[name].map(dict(enumerate(kind.names)))
    return from_frame(origin, frame, Dialect(dates=dates))


def _from_images(parts: dict[str, Any], column: str, roles: Roles) -> Corpus:
    """The other columns are read as a table with one feature, the row's number."""
    if roles.ignore or roles.categorical:
        raise OptionError("ignore and categorical have no effect where the inputs are images")
    tables = []
    for origin, part in parts.items():
        cells = _cells(origin, part.remove_columns(column))
        named = cells.frame[list(dict.fromkeys(filter(None, map(cells.find, roles.named))))]
        tables.append(from_frame(origin, named.assign(**{column: np.arange(len(named))})))
    roles.stated.numeric.append(column)
    corpus = from_cells(tables, roles)
    for samples, cells, part in zip(corpus.parts, tables, parts.values(), strict=True):
        images = from_datasets(_Images(part.select_columns(column)), str(cells.path))
        samples.inputs, samples.rows = images.train.inputs, cells.frame[column].to_numpy()
    return replace(corpus, bounded=True)


class _Images:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._mode = "L" if self._image(0).mode in ("1", "L") else "RGB"

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: int) -> Any:
        return self._image(row).convert(self._mode)

    def _image(self, row: int) -> Any:
        return next(iter(self._dataset[row].values()))
