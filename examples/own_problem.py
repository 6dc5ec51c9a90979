"""A problem of your own: a linear classifier against the worst weighting of the classes.

From this folder:  dminimax train problem._target_=own_problem.FairClassifier
"""

import math

import torch
from torch import nn

import dminimax as dm


class FairClassifier(dm.Problem):
    project_y = dm.sets.Simplex()

    def __init__(self, shape, classes, pull=1.0):
        super().__init__()
        self.x = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))
        self.y = nn.Parameter(torch.full((classes,), 1 / classes))
        self.pull = pull  # towards equal weights; set it with problem.pull=10

    def loss(self, batch):
        inputs, labels = batch
        losses = nn.functional.cross_entropy(self.x(inputs), labels, reduction="none")
        return len(self.y) * ((self.y[labels] * losses).mean() - self.pull * self.y.square().sum())

    def evaluate(self, batches):
        hits = torch.cat([self.x(inputs).argmax(1) == labels for inputs, labels in batches])
        return {"test_accuracy": hits.float().mean().item()}

    def answer(self, inputs):
        return self.x(inputs).softmax(1)
