"""Tables: a column of labels, perhaps one of groups, and either features or a text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from pydantic import Field
from typing_extensions import Unpack

from dminimax.data.cells import Cells, Words
from dminimax.data.columns import Stated, read_features, read_targets
from dminimax.data.corpus import UNLABELLED, Corpus, Task, existing_path
from dminimax.data.labels import drop_totals, drop_unnamed, lone_classes, read_classes
from dminimax.data.names import fold, name_of, positions
from dminimax.data.recoding import as_list, crossed, recoded, spellings
from dminimax.data.samples import Inputs, Samples
from dminimax.data.standardisation import is_one_number, unite_units
from dminimax.data.table_files import DateOrder, Reader
from dminimax.data.tokens import Tokens, load_tokenizer, usual_length
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError
from dminimax.settings.options import Count, Flag, check

Names = str | Sequence[str] | None
_LISTS = ("ignore", "categorical", "numeric", "missing")


class RoleOptions(TypedDict, total=False):
    """See `Roles`."""

    task: Task
    classes: Names | Mapping[str, Names]
    groups: Names | Mapping[str, Names]
    categorical: Names
    numeric: Names
    missing: Names
    text: str | None
    tokenizer: str | None
    max_length: int | None


@dataclass
class Roles:
    """What each column is for. Those that are not named here are features.

    Args:
        site: the column that the partition follows.
        known: of a trained model, which settles what its own columns hold.
        picks: read that model's columns, and ignore all others.
        group: a column, or several, whose values are then crossed.
        classes, groups: all of them, in order, or a mapping from each to the values that it stands
            for. Any other value is then refused.
        categorical: columns to encode one-hot whatever they hold.
        numeric: columns to take as numbers, though they look like ids or have wild values.
        missing: further values that stand for a gap.
        text: the column that a language model reads, in place of any features.
    """

    label: Any
    group: Any = None
    ignore: Any = ()
    site: str | None = None
    known: Encoding | None = None
    picks: bool = False
    task: Task = "classification"
    classes: Any = ()
    groups: Any = ()
    categorical: Any = ()
    numeric: Any = ()
    missing: Any = ()
    text: Any = None
    tokenizer: str | None = None
    max_length: int | None = None

    def __post_init__(self) -> None:
        if self.label is None or not str(self.label).strip():
            raise OptionError("label must name the column of labels")
        check("task", self.task, Task)
        check("max_length", self.max_length, Annotated[Count, Field(le=2**20)] | None)
        self.crossing = as_list(self.group)
        self.group = " & ".join(self.crossing) or None
        self.label, self.text = str(self.label), None if self.text is None else str(self.text)
        self.recodings = {key: spellings(key, getattr(self, key)) for key in ("classes", "groups")}
        for key in ("classes", "groups", *_LISTS):
            setattr(self, key, [*self.recodings.get(key, ())] or as_list(getattr(self, key)))
        named = (self.label, *self.crossing, self.group, self.site, self.text)
        self.named = [name for name in named if name is not None]
        idle = {"classes": "in regression"} if self.task == "regression" else {}
        idle |= {} if self.group else {"groups": "without data.group"}
        if self.text is None:
            idle |= dict.fromkeys(("tokenizer", "max_length"), "without data.text")
        else:
            of_features = _LISTS[:2] if self.task == "regression" else _LISTS
            idle |= dict.fromkeys(of_features, "with data.text, the only input")
        for key in (key for key in idle if getattr(self, key)):
            raise OptionError(f"{key} has no effect {idle[key]}")
        for name in set(map(fold, self.numeric)) & set(map(fold, self.categorical)):
            raise OptionError(f"numeric and data.categorical both name {name!r}")
        if self.text is not None and self.tokenizer is None:
            raise OptionError("text needs a transformers model as problem.model, or data.tokenizer")
        self.stated = Stated(*(list(getattr(self, key)) for key in _LISTS))
        if self.known and self.known.target:
            self.stated.numeric.append(self.label)
        self.knows_commas = False
        if table := self.known and self.known.standardisation:
            self.knows_commas = table.get("has_decimal_commas", False)
            kinds = table["columns"]
            self.stated.categorical += [name for name in kinds if not is_one_number(kinds[name])]
            self.stated.numeric += [name for name in kinds if kinds[name] is None]
            self.stated.missing += table.get("missing", [])
        self.stated.missing = sorted(set(map(name_of, self.stated.missing)))

    @cached_property
    def loaded_tokenizer(self) -> Any:
        return load_tokenizer(str(self.tokenizer))


def table(
    *,
    path: str,
    label: str = "label",
    test_path: str | None = None,
    group: Names = None,
    ignore: Names = (),
    columns: Mapping[str, Names] | None = None,
    header: Flag = True,
    encoding: str = "utf-8",
    decimal: Literal["point", "comma"] | None = None,
    dates: DateOrder | None = None,
    quotes: Flag | None = None,
    _site: str | None = None,
    _known: Encoding | None = None,
    _picks: bool = False,
    **options: Unpack[RoleOptions],
) -> Corpus:
    """A delimited text file, perhaps compressed, or an Excel, Parquet or ARFF file."""
    roles = Roles(label, group, ignore, _site, _known, _picks, **options)
    reader = Reader(
        header=header,
        encoding=encoding,
        decimal=decimal,
        dates=dates,
        quotes=quotes,
        columns=columns,
    )
    paths = {"path": path} if test_path is None else {"path": path, "test_path": test_path}
    parts: list[Cells] = []
    for file in (existing_path(*pair) for pair in paths.items()):
        if not _picks:  # there the options are the run's, of other files
            reader.refuse_idle(file)
        as_text = [*roles.named, *roles.stated.categorical]
        after_commas = roles.knows_commas or any(own.dialect.decimal == "," for own in parts)
        parts += reader.batches(file, [roles.label], as_text, after_commas=after_commas)
    for name, own in spellings("columns", columns).items():
        if not _picks and parts[0].find(name) is None:
            parts[0].require("columns", [*own, name][0])
    return from_cells(parts, roles)


def from_cells(parts: Sequence[Cells], roles: Roles) -> Corpus:
    """The training table, and perhaps the test table."""
    first = parts[0]
    for key in () if roles.picks else _LISTS[:3]:
        for name in getattr(roles, key):
            first.require(key, name)
    if roles.site is not None and first.find(roles.site) is None:
        raise DminimaxError(f"partition.column: {first.path} has no column {roles.site!r}")
    notes = [note for cells in parts for note in _drop_rows(cells, roles, cells is first)]
    if len(roles.crossing) > 1:
        first, *_ = parts = [crossed(cells, roles.crossing, roles.group) for cells in parts]
    as_written = parts  # a trained model may take the column of groups as a feature
    for key, role in (("classes", "label"), ("groups", "group")):
        if mapping := roles.recodings[key]:
            column = getattr(roles, role)
            first, *_ = parts = [recoded(c, key, c.require(role, column), mapping) for c in parts]
    class_names, columns, unit = [UNLABELLED], dict[str, Sequence[Any]](), dict[str, str]()
    if roles.task == "regression":
        targets = [read_targets(c, c.require("label", roles.label), roles.stated) for c in parts]
        units = [(str(c.path), {roles.label: t.unit}) for c, t in zip(parts, targets, strict=True)]
        unit = unite_units(units)
        columns["targets"] = [each.values for each in targets]
        outcomes = [1 * (each.values > np.median(each.values)) for each in targets]
    else:
        class_names, outcomes = read_classes(parts, "label", roles.label, roles.classes)
        columns["labels"] = outcomes
        notes += lone_classes(first, roles.label, class_names, outcomes[0])
    group_names = site_names = None
    if roles.group is not None:
        group_names, columns["groups"] = read_classes(parts, "group", roles.group, roles.groups)
    if roles.site is not None:
        site_names, (sites,) = read_classes([first], "site", roles.site)
        columns["sites"] = [sites, _sites(parts[-1], roles.site, site_names)]
    samples = [
        Samples(inputs_of(cells, roles, outcomes[i]), **{k: own[i] for k, own in columns.items()})
        for i, cells in enumerate(as_written)
    ]
    return Corpus(
        origin=str(first.path),
        parts=samples,
        test_origin=str(parts[1].path) if parts[1:] else None,
        class_names=class_names,
        group_names=group_names,
        site_names=site_names,
        has_stated_classes=bool(roles.classes),
        has_stated_groups=bool(roles.groups),
        roles={
            role: first.require(role, name)
            for role in ("label", "group", "text")
            if (name := getattr(roles, role)) is not None
        },
        target_unit=unit,
        has_decimal_commas=first.dialect.decimal == ",",
        notes=notes,
    )


def inputs_of(cells: Cells, roles: Roles, labels: np.ndarray | None = None) -> Inputs:
    known = roles.known
    if roles.text is not None:
        tokenizer, words = roles.loaded_tokenizer, Words(cells, cells.require("text", roles.text))
        length = usual_length(tokenizer, roles.max_length, known)
        return Tokens.of([words.texts[code] for code in words.codes], tokenizer, length)
    others = {cells.find(name) for name in (*roles.named, *roles.ignore)}
    names = [name for name in cells.frame.columns if name not in others]
    if roles.picks and known and known.standardisation:
        for name in known.standardisation["columns"]:
            if cells.find(name) is None:
                raise DminimaxError(f"{cells.path} lacks the run's column {name!r}")
        names = [cells.require("path", name) for name in known.standardisation["columns"]]
    if not names:
        raise DminimaxError(f"{cells.path} has no feature columns")
    return read_features(cells, names, roles.stated, labels)


def _drop_rows(cells: Cells, roles: Roles, has_sites: bool) -> list[str]:
    """Those that are no sample, or no sample of any group. Returns the notes."""
    label = cells.require("label", roles.label)
    codes = roles.stated.missing if roles.task == "regression" else []
    stated = [*roles.classes, *(n for own in roles.recodings["classes"].values() for n in own)]
    notes = drop_unnamed(cells, "label", label, stated, codes) + drop_totals(cells, label, stated)
    if not (roles.known and roles.known.has_first_split):
        named = [("group", name) for name in roles.crossing]
        for role, name in named + [("site", roles.site)] * (has_sites and roles.site is not None):
            notes += drop_unnamed(cells, role, cells.require(role, str(name)))
    return notes


def _sites(cells: Cells, name: str, known: list[str]) -> np.ndarray | None:
    """Of a test table, which need not have the column. A site that does not train gets -1."""
    if (column := cells.find(name)) is None:
        return None
    words = Words(cells, column)
    return positions(words.names, known)[words.codes]
