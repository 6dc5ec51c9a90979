"""Zero mean and unit variance over the training samples of all nodes, from their sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dminimax.data.samples import Samples

Moments = tuple[int, list[float], list[float]]
"""The count, each feature's sum, and its sum of squared distances from its own mean."""


def moments(samples: Samples) -> Moments:
    values = samples.inputs[samples.rows]
    return len(values), values.sum(0).tolist(), (values.var(0) * len(values)).tolist()


def pool(parts: Sequence[Moments], columns: list[str]) -> dict[str, Any]:
    """Chan's formula, which keeps its precision where a feature's mean dwarfs its spread."""
    counts, sums, squares = (np.array(column) for column in zip(*parts, strict=True))
    mean = sums.sum(0) / counts.sum()
    between = counts @ (sums / counts[:, None] - mean) ** 2
    scale = np.sqrt((squares.sum(0) + between) / counts.sum())
    scale[scale <= 1e-10 * np.abs(mean)] = 1  # constant, but for rounding
    return {"mean": mean.tolist(), "scale": scale.tolist(), "features": columns}


def standardised(samples: Samples, standardisation: dict[str, Any]) -> Samples:
    values = (samples.inputs[samples.rows] - standardisation["mean"]) / standardisation["scale"]
    return Samples(values.astype(np.float32), samples.labels, samples.groups)
