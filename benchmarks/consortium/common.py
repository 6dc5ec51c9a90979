"""Sites' files for one split, the same rows as scikit-learn takes them, and a quiet run."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dminimax as dm

SHARES = (0.45, 0.3, 0.15, 0.1)


def read(path: str) -> pd.DataFrame:
    return pd.read_csv(path, na_values="?", skipinitialspace=True)


def unevenly(frame: pd.DataFrame, key: pd.Series) -> list[pd.DataFrame]:
    """Four sites of unlike sizes, each of which leans to its own values of the key."""
    ranks = key.rank().fillna(0).to_numpy() / len(key)
    order = np.argsort(ranks + np.random.default_rng(0).normal(0, 0.3, len(key)))
    cuts = (np.cumsum(SHARES)[:-1] * len(key)).astype(int)
    return [frame.iloc[np.sort(rows)] for rows in np.split(order, cuts)]


def split(sites: list[pd.DataFrame], label: str, seed: int) -> tuple[list[Any], list[Any]]:
    def one(site: pd.DataFrame) -> Any:
        strata = site[label] if site[label].value_counts().min() > 1 else None
        return train_test_split(site, test_size=0.2, random_state=seed, stratify=strata)

    train, test = zip(*map(one, sites), strict=True)
    return list(train), list(test)


def encoder(features: pd.DataFrame) -> Any:
    numbers = list(features.select_dtypes("number"))
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(features)


@contextlib.contextmanager
def trained(
    problem: Any, train: list[Any], test: list[Any], data: dict[str, Any], **keys: Any
) -> Iterator[Path]:
    """The run's folder."""
    with tempfile.TemporaryDirectory() as folder, quiet():
        for key, parts in (("path", train), ("test_path", test)):
            data = data | {key: [f"{folder}/{key}{node}.csv" for node in range(len(parts))]}
            for part, file in zip(parts, data[key], strict=True):
                part.to_csv(file, index=False)
        out = Path(folder, "run")
        dm.train(problem, {"name": "table", **data}, partition="local", out=out, **keys)
        yield out


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield
