"""Tables: a column of labels, perhaps one of groups, and either features or a text."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from pydantic import Field
from typing_extensions import Unpack

from dminimax.data.cells import Cells, read_delimited, read_parquet
from dminimax.data.columns import read_features, read_numbers
from dminimax.data.corpus import UNLABELLED, Corpus, Task, existing_path
from dminimax.data.encoding import Kinds, is_one_number
from dminimax.data.labels import drop_unlabelled, lone_classes, read_classes
from dminimax.data.samples import Inputs, Samples
from dminimax.data.tokens import Tokens, load_tokenizer
from dminimax.errors import DminimaxError, OptionError
from dminimax.settings.options import Count, Flag, check, checked

Names = str | Sequence[str] | None


class RoleOptions(TypedDict, total=False):
    """See `Roles`."""

    task: Task
    classes: Names
    categorical: Names
    text: str | None
    tokenizer: str | None
    max_length: int | None


@dataclass
class Roles:
    """What each column is for. Those that are not named here are features.

    Args:
        classes: all the classes, in order. Any other label is then refused.
        categorical: columns to encode one-hot whatever they hold.
        text: the column that a language model reads, in place of any features.
        site: the column that the partition follows.
        features: those of a finished run, which settles `ignore` and `categorical`.
    """

    label: Any
    group: Any = None
    ignore: Any = ()
    site: str | None = None
    features: Kinds | None = None
    task: Task = "classification"
    classes: Any = ()
    categorical: Any = ()
    text: Any = None
    tokenizer: str | None = None
    max_length: int | None = None
    named: list[str] = field(init=False)

    def __post_init__(self) -> None:
        if self.label is None or not str(self.label).strip():
            raise OptionError("label must name the column of labels")
        check("task", self.task, Task)
        check("max_length", self.max_length, Annotated[Count, Field(le=2**20)] | None)
        for key in ("label", "group", "text"):
            setattr(self, key, None if getattr(self, key) is None else str(getattr(self, key)))
        for key in ("ignore", "classes", "categorical"):
            setattr(self, key, _as_list(getattr(self, key)))
        if self.features is not None:
            self.ignore = []
            self.categorical = [n for n, kind in self.features.items() if not is_one_number(kind)]
        self.named = [n for n in (self.label, self.group, self.site, self.text) if n is not None]
        idle = {"classes": "in regression"} if self.task == "regression" else {}
        if self.text is None:
            idle |= dict.fromkeys(("tokenizer", "max_length"), "without data.text")
        else:
            idle |= dict.fromkeys(("ignore", "categorical"), "with data.text, the only input")
        for key in (key for key in idle if getattr(self, key)):
            raise OptionError(f"{key} has no effect {idle[key]}")
        if self.text is not None and self.tokenizer is None:
            raise OptionError("text needs a transformers model as problem.model, or data.tokenizer")


@checked
def table(
    *,
    path: str,
    label: str = "label",
    test_path: str | None = None,
    group: str | None = None,
    ignore: Names = (),
    header: Flag = True,
    encoding: str = "utf-8",
    decimal: Literal["point", "comma"] | None = None,
    _site: str | None = None,
    _features: Kinds | None = None,
    **options: Unpack[RoleOptions],
) -> Corpus:
    """A delimited text file, perhaps compressed, or an Excel or Parquet file."""
    roles = Roles(label, group, ignore, _site, _features, **options)
    try:
        codecs.getincrementaldecoder(str(encoding))
    except LookupError:
        raise OptionError(f"encoding: Python knows no {encoding}; try latin-1 or cp1252") from None
    text: dict[str, Any] = {"header": header, "encoding": str(encoding)}
    text["decimal"] = decimal and {"point": ".", "comma": ","}[decimal]

    def read(option: str, value: str) -> Cells:
        file = existing_path(option, value)
        if file.suffix.lower() not in (".parquet", ".pq"):
            return read_delimited(file, [*roles.named, *roles.categorical], **text)
        if not header or decimal or encoding != "utf-8":
            raise OptionError("header, encoding and decimal have no effect on a Parquet file")
        return read_parquet(file)

    paths = {"path": path} if test_path is None else {"path": path, "test_path": test_path}
    return from_cells([read(*pair) for pair in paths.items()], roles)


def from_cells(parts: Sequence[Cells], roles: Roles) -> Corpus:
    """The training table, and perhaps the test table."""
    first, notes = parts[0], list[str]()
    for key in ("ignore", "categorical") if roles.features is None else ():
        for name in getattr(roles, key):
            first.require(key, name)
    for cells in parts:
        notes += drop_unlabelled(cells, cells.require("label", roles.label), roles.classes)
    class_names, columns = [UNLABELLED], dict[str, Sequence[Any]]()
    if roles.task == "regression":
        columns["targets"] = [read_numbers(c, c.require("label", roles.label)) for c in parts]
        columns["labels"] = [np.zeros(len(cells.frame)) for cells in parts]
    else:
        class_names, columns["labels"] = read_classes(parts, "label", roles.label, roles.classes)
        notes += lone_classes(first, roles.label, class_names, columns["labels"][0])
    group_names = site_names = None
    if roles.group is not None:
        group_names, columns["groups"] = read_classes(parts, "group", roles.group)
    if roles.site is not None:
        if first.find(roles.site) is None:
            raise DminimaxError(f"partition.column: {first.path} has no column {roles.site!r}")
        site_names, (sites,) = read_classes([first], "site", roles.site)
        columns["sites"] = [sites, None]
    samples = [
        Samples(inputs, **{name: column[index] for name, column in columns.items()})
        for index, inputs in enumerate(_inputs(parts, roles))
    ]
    return Corpus(
        origin=str(first.path),
        train=samples[0],
        test=samples[1] if parts[1:] else None,
        test_origin=str(parts[1].path) if parts[1:] else None,
        class_names=class_names,
        group_names=group_names,
        site_names=site_names,
        has_stated_classes=bool(roles.classes),
        roles={
            role: first.require(role, name)
            for role in ("label", "group", "text")
            if (name := getattr(roles, role)) is not None
        },
        notes=notes,
    )


def _inputs(parts: Sequence[Cells], roles: Roles) -> list[Inputs]:
    if roles.text is not None:
        texts = [cells.words(cells.require("text", roles.text)) for cells in parts]
        tokenizer = load_tokenizer(str(roles.tokenizer))
        length = roles.max_length or min(128, tokenizer.model_max_length)
        return [Tokens([each[i] for i in codes], tokenizer, length) for codes, each in texts]
    inputs: list[Inputs] = []
    for cells in parts:
        others = {cells.find(name) for name in (*roles.named, *roles.ignore)}
        names = [name for name in cells.frame.columns if name not in others]
        if roles.features is not None:
            if absent := [name for name in roles.features if cells.find(name) is None]:
                raise DminimaxError(f"{cells.path} lacks the run's column {absent[0]!r}")
            names = [cells.require("path", name) for name in roles.features]
        if not names:
            raise DminimaxError(f"{cells.path} has no feature columns")
        inputs.append(read_features(cells, names, roles.categorical, roles.ignore))
    return inputs


def _as_list(names: object) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
