"""The objective that a user writes for one node."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.errors import DminimaxError
from dminimax.sets import Projection

# Where an item that is a dict has its label and its group.
LABEL_KEYS, GROUP_KEY = ("label", "labels", "target"), "group"


class Problem(nn.Module):
    """One node's share f_i of the objective: `x` descends it and `y` ascends it.

    Set `self.x` and, optionally, `self.y` to a module or a parameter, and write `loss`.

    The trainer passes the constructor its config keys, and whichever of these it names:

    - `shape`, `classes`: one input's shape and the number of classes
    - `node`, `nodes`, `seed`: which node this is, of how many, and the run's seed
    - `class_counts`, `group_counts`: training samples per class and per group, over all nodes
    - `class_shares`, `group_shares`: the same as shares, with nodes weighted as in the objective
    - `cell_shares`: by group and then by class, if the data has groups
    - `training_rows`: the training samples of all nodes
    - `class_names`: in the order of the classes' numbers
    - `target_scaling`: in regression, the training targets' `mean` and `scale`; otherwise None
    - `bounded`: whether the inputs are images in [0, 1]
    """

    x: Any
    y: Any

    project_y: Projection | None = None
    """The set that y stays in, unless the run chooses another."""

    project_x: Projection | None = None
    """The same for x."""

    batchable: bool = False
    """Whether `torch.func.vmap` may run `loss` for all of a process's nodes at once.

    `loss` must then change no buffer but batch norm's, draw only through dropout, `torch.rand`,
    `randn` and `randint`, and differ between nodes only through parameters, buffers and the batch.
    """

    shares_frozen: bool = False
    """Whether a process's nodes may share one copy of the parameters that are frozen at the start.

    They must then never change or train. The other nodes are copies of the first, so the
    constructor must not ask for `node`.
    """

    collate: Callable[..., Any] | None = None
    """Optional: a method from a list of the Dataset's items to the batch that `loss` gets."""

    def loss(self, batch: Any) -> Tensor | tuple[Tensor, Tensor]:
        """f_i on this batch, or (x_loss, y_loss): a loss for each player to minimise.

        With a `players` parameter it is told whose gradient is wanted: "x", "y" or "xy".
        """
        raise NotImplementedError

    def evaluate(self, batches: Iterable[Any]) -> dict[str, float]:
        """Metrics of the averaged model on test batches."""
        sums = self.tally(batches)
        return self.summarize(sums) if sums else {}

    def tally(self, batches: Iterable[Any]) -> dict[str, Tensor]:
        """Sums over test batches, which the trainer adds up over nodes for `summarize`.

        The pair replaces `evaluate` where a metric is no mean over samples and the samples must
        stay on their nodes. The shapes must not depend on the batches, which may be none.

        With a `total` parameter, as `prepare` has, it is called once with all of a process's nodes.
        """
        return {}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        """Metrics from the network's total of `tally`."""
        return {name: float(total) for name, total in sums.items()}

    def answer(self, inputs: Any) -> Tensor:
        """For `dminimax predict` and ONNX, from the first part of a batch: each sample's
        probabilities of the classes, or in regression its value in the target's units."""
        raise DminimaxError(
            f"{type(self).__name__} has no answer(inputs) method, which says what x's outputs mean"
        )

    def noise(self) -> Any:
        """The batch of a problem without data. Gradient metrics pass None for no noise."""
        return None

    def phi_gradient(self) -> Tensor | None:
        """∇Φ at x, where Φ(x) = max_y f(x, y) is known in closed form."""
        return None

    def samples(self) -> Tensor | None:
        """Images in [0, 1] to save as a grid at each evaluation."""
        return None

    def prepare(self, batches: Iterable[Any], *, total: Callable[[Tensor], Tensor]) -> None:
        """Called once before training, on the instance that evaluates in each process.

        `batches` is the training data that the process may read, and `total` adds a tensor up
        over whatever other processes hold the rest.
        """

    def after_step(self, step: int) -> None:
        """Called on every node after each step, without gradients. Steps count from 1."""

    def forward(self, batch: Any, **keywords: Any) -> Tensor | tuple[Tensor, Tensor]:
        return self.loss(batch, **keywords)


def running_statistics(module: nn.Module) -> set[str]:
    """The names of the buffers that its norm layers change in training."""
    return {
        name
        for prefix, layer in module.named_modules()
        if isinstance(layer, nn.modules.batchnorm._NormBase) and layer.training
        for name, _ in layer.named_buffers(prefix)
    }


@contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    """Each submodule has its own mode back afterwards."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    cudnn, had_cudnn = torch.backends.cudnn, torch.backends.cudnn.enabled
    # An attack needs a backward pass, which cuDNN's RNNs have only in training.
    cudnn.enabled = had_cudnn and not any(isinstance(each, nn.RNNBase) for each, _ in modes)
    try:
        yield
    finally:
        cudnn.enabled = had_cudnn
        for each, training in modes:
            each.training = training
