"""CSV tables: a column of classes, perhaps one of groups, and numeric features."""

from collections.abc import Sequence
from typing import Any

from dminimax.data.corpus import Corpus, encode, existing_path
from dminimax.data.samples import Samples
from dminimax.data.schema import check_same_columns, match_columns
from dminimax.data.sheet import Sheet
from dminimax.errors import DminimaxError, OptionError


def table(
    *,
    path: str,
    label: str = "label",
    test_path: str | None = None,
    group: str | None = None,
    ignore: str | Sequence[str] = (),
) -> Corpus:
    """A CSV file whose header names the `label` column, in any letter case.

    Every column but `label`, `group` and those in `ignore` is a feature. Features are
    standardised with the training samples' mean and deviation.
    """
    if label is None or not str(label).strip():
        raise OptionError("label must name the column of classes")
    label, group = str(label), None if group is None else str(group)
    named = [label] if group is None else [label, group]
    ignored = _as_list(ignore)
    sheets = [Sheet(existing_path("path", path), named)]
    if test_path is not None:
        sheets.append(Sheet(existing_path("test_path", test_path), named))
    for name in ignored:
        sheets[0].require("ignore", name)

    columns = _feature_columns(sheets[0], named + ignored)
    class_names, labels = _categories(sheets, "label", label)
    group_names, groups = (None, None) if group is None else _categories(sheets, "group", group)
    parts = []
    for index, sheet in enumerate(sheets):
        own = _feature_columns(sheet, named + ignored)
        check_same_columns(sheets[0].file, columns, sheet.file, own)
        values = sheet.numbers([own[position] for position in match_columns(columns, own)])
        parts.append(Samples(values, labels[index], groups[index] if groups else None))
    return Corpus(
        origin=str(sheets[0].file),
        train=parts[0],
        test=None if test_path is None else parts[1],
        test_origin=None if test_path is None else str(sheets[1].file),
        class_names=class_names,
        group_names=group_names,
        columns=columns,
    )


def _as_list(names: object) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in (names if isinstance(names, list | tuple) else [names])]


def _feature_columns(sheet: Sheet, excluded: list[str]) -> list[str]:
    others = {sheet.find(name) for name in excluded}
    columns = [name for name in sheet.columns if name not in others]
    if not columns:
        raise DminimaxError(f"{sheet.file} has no feature columns")
    return columns


def _categories(sheets: list[Sheet], option: str, name: str) -> tuple[list[str], list[Any]]:
    texts = [sheet.texts(sheet.require(option, name)) for sheet in sheets]
    return encode(f"{sheets[0].file}, column {name!r}", *texts)
