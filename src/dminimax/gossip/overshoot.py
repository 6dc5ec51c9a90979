"""Letting the unsent errors fade where they would overshoot.

A direction that has waited T steps gets T gradients at once, all from the same point. If one
step would have shrunk its gradient by a share κ, that overshoots once κ·T > 1, and diverges once
κ·T > 2. An error that fades by κ a step is what the steps in between would have left of it.

The next sum shows the excess, κ − 1/T: its basis spans this sum, and u has just lost all that it
had there, so what it has now is the fresh gradient.
"""

import numpy as np

_MEMORY = 0.1  # the weight of the latest excess in its running moments
_STANDARD_ERROR = (_MEMORY / (2 - _MEMORY)) ** 0.5  # of that mean, over the deviation
_GAIN = 3.0


def excess(sent: np.ndarray, found: np.ndarray) -> float:
    """How far the gradient that is `found` opposes what was `sent`, both in the same two bases.

    The weaker half of the directions count, since they are the most like those that still wait.
    """
    left, sizes, right = np.linalg.svd(sent)
    weak, along = sizes[len(sizes) // 2 :], (left.T @ found @ right.T).diagonal()[len(sizes) // 2 :]
    return float(np.clip(-(weak @ along) / (weak @ weak), -1, 1)) if weak @ weak > 0 else 0.0


def fading(moments: np.ndarray, excesses: np.ndarray) -> np.ndarray:
    """Each matrix's share, which is zero unless its excess is clear of the noise. It brings the
    running mean and mean square in `moments` up to date."""
    moments += _MEMORY * (np.stack([excesses, excesses**2]) - moments)
    mean, square = moments
    doubt = 2 * _STANDARD_ERROR * np.sqrt((square - mean**2).clip(min=0))
    return (_GAIN * (mean - doubt)).clip(0, 1)
