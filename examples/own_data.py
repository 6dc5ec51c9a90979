"""Data of your own: a function that returns a torch Dataset, or a (train, test) pair of them.

From this folder:  dminimax train problem=auc data._target_=own_data.rings data.noise=0.2
"""

import torch
from torch.utils.data import TensorDataset


def rings(samples=2000, noise=0.1):
    """Points near two circles, of radius 1 and 2. The trainer seeds the random numbers."""
    labels = torch.randint(2, (samples,))
    directions = torch.nn.functional.normalize(torch.randn(samples, 2))
    points = directions * (1 + labels[:, None]) + noise * torch.randn(samples, 2)
    return TensorDataset(points, labels)
