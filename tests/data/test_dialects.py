"""Random tables, written by pandas in many dialects and formats, read back the same."""

import csv
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from dminimax import data
from dminimax.errors import DminimaxError


def random_table(rng):
    count = int(rng.integers(25, 60))
    words = rng.choice(["clerk", "nurse, senior", "über uns", 'the "boss"'], count)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=count) * 10.0 ** rng.integers(-3, 7),
            "visits per year": rng.integers(-5, 2000, count).astype(float),
            "job": words,
            "smoker": rng.choice(["yes", "no"], count),
            "label": rng.choice(["ill", "well"], count),
        }
    )
    frame.iloc[rng.integers(count), 1] = np.nan
    return frame[rng.permutation(frame.columns)]


def save(frame, rng, folder):
    """Returns the options that read it."""
    form = rng.choice(["csv", "csv", "csv", "csv.gz", "zip", "xlsx", "parquet"])
    path, index = folder / f"t.{form}", bool(rng.integers(2))
    if form in ("xlsx", "parquet"):
        (frame.to_excel if form == "xlsx" else frame.to_parquet)(path, index=index)
        return {"path": path}
    separator, encoding = rng.choice(list(",;\t| ")), rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    text = frame.to_csv(
        sep=separator,
        index=index,
        decimal=rng.choice([".", ","]),
        na_rep=rng.choice(["NA", "?", ""][: 2 + (separator != " ")]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item(),
        lineterminator=rng.choice(["\n", "\r\n"]),
        index_label=False if separator == " " else None,  # as R's write.table has it
    )
    title, ending = rng.choice(["", "Patients by label\n\n"]), rng.choice(["", "\n\n"])
    content = (title + text + ending).encode(encoding)
    if form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("folder/t.csv", content)
            archive.writestr("__MACOSX/._t.csv", "")
    else:
        path.write_bytes(gzip.compress(content) if form == "csv.gz" else content)
    return {"path": path} | ({"encoding": "utf-16"} if encoding == "utf-16" else {})


@pytest.mark.parametrize("seed", range(120))
def test_a_table_reads_back_its_own_values(load, tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = random_table(rng)
    options = save(frame, rng, tmp_path)
    shards = load(data.table, **options, test_path=options["path"])
    inputs, labels = shards.pooled["train"].take(range(len(frame)))
    expected = pd.get_dummies(frame.drop(columns="label"), columns=["job"], prefix_sep="=")
    expected = expected.assign(smoker=frame.smoker == "yes").astype(float)
    table = shards.encoding.standardisation
    assert sorted(table["features"]) == sorted(expected)
    expected = expected.fillna(expected.mean())[table["features"]]
    np.testing.assert_allclose(inputs, (expected - table["mean"]) / table["scale"], atol=1e-5)
    assert [shards.encoding.class_names[label] for label in labels] == list(frame.label)


@pytest.mark.parametrize("suffix", ["csv.gz", "zip"])
def test_a_file_that_unpacks_past_the_limit_is_refused(load, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(data.table_files, "MAX_BYTES", 2**20)
    pd.DataFrame({"a": [0] * 300_000, "label": 1}).to_csv(path := tmp_path / f"t.{suffix}")
    with pytest.raises(DminimaxError, match="more than the limit of 1 MiB"):
        load(data.table, path=path)


def test_a_hugging_face_folder_keeps_its_class_names_and_splits(load, tmp_path):
    datasets = pytest.importorskip("datasets")
    part = datasets.Dataset.from_dict({"a": [1.0, 3.0], "label": [1, 0]})
    part = part.cast_column("label", datasets.ClassLabel(names=["spam", "ham"]))
    hidden = part.map(lambda _: {"label": -1})
    splits = {"train": part, "test": hidden, "validation": part.select([0])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "set")
    shards = load(data.huggingface, path=tmp_path / "set")
    assert shards.encoding.class_names == ["spam", "ham"]
    assert [each.tolist() for each in shards.pooled["test"].take([0])] == [[[-1]], [1]]


def test_hugging_face_images(load, tmp_path):
    datasets = pytest.importorskip("datasets")
    from PIL import Image

    images = [Image.new("L", (3, 2), shade) for shade in (0, 255)]
    datasets.Dataset.from_dict({"image": images, "label": ["b", "a"]}).save_to_disk(
        tmp_path / "set"
    )
    inputs, labels = load(data.huggingface, path=tmp_path / "set").train[0].take([0, 1])
    assert (inputs.shape, inputs[:, 0, 0, 0].tolist(), labels.tolist()) == (
        (2, 1, 2, 3),
        [0, 1],
        [1, 0],
    )
