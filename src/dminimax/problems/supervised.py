"""What the built-in classifiers and regressors share: x is a network that predicts a label."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dminimax.errors import DminimaxError, OptionError, first_line, require_one_of
from dminimax.problem import GROUP_KEY, LABEL_KEYS, Problem
from dminimax.problems.building import ModelOptions, build_network
from dminimax.problems.network import TARGET
from dminimax.settings.options import Natural, NonNegative, check

Inputs = Tensor | Mapping[str, Any]
Positive = int | str | Sequence[int | str] | None
_MOST_UNCENTRED = 5  # deviations
TargetScaling = Mapping[str, float] | None


class Supervised(Problem):
    """With a `target_scaling` it is regression, and x's outputs are about one deviation in size.

    The option `l2` adds l2 · ‖x‖² / (2 · the network's training rows) to the loss, for all of x
    but `auc`'s two numbers.

    Attributes:
        output: as in `Encoding`.
    """

    def __init__(
        self,
        shape: Sequence[int],
        outputs: Sequence[str],
        bounded: bool,
        target_scaling: TargetScaling,
        options: ModelOptions,
    ) -> None:
        super().__init__()
        self.shape, self._target = tuple(shape), target_scaling
        self._outputs = [TARGET] if target_scaling else list(outputs)
        others: Any = {k: v for k, v in options.items() if k not in ("l2", "training_rows")}
        self._decay = check("l2", options.get("l2", 0), NonNegative) / options.get(
            "training_rows", 1
        )
        self.network = build_network(self.shape, self._outputs, bounded, **others)
        self._is_known_to_fit = False
        self.x = self.network.module
        self._trained = {name for name, p in self.x.named_parameters() if p.requires_grad}
        self.shares_frozen = self.network.is_frozen
        self.batchable = self.network.is_ours and not self.network.is_frozen
        known = options.get("data_encoding")
        self.output = (
            self._output_line(target_scaling, known.output if known else None)
            if target_scaling
            else None
        )

    def forward(self, batch: Any, **keywords: Any) -> Any:
        loss: Any = self.loss(batch, **keywords)
        if not self._decay:
            return loss
        weights = [p for name, p in self.x.named_parameters() if name in self._trained]
        return loss + self._decay / 2 * torch.cat([p.flatten() for p in weights]).square().sum()

    def answer(self, inputs: Inputs) -> Tensor:
        outputs = self.predict(self._arguments(inputs) if isinstance(inputs, Mapping) else inputs)
        if self.output is None:
            return outputs.softmax(1)
        return outputs[:, 0].double() * self.output[0] + self.output[1]

    def unpack(self, batch: Any) -> tuple[Inputs, Tensor, Tensor]:
        """The inputs, labels and groups. Where the data has no groups, the labels serve."""
        if isinstance(batch, Mapping):
            labels = next((batch[key] for key in LABEL_KEYS if key in batch), None)
            others = {k: value for k, value in batch.items() if k not in (*LABEL_KEYS, GROUP_KEY)}
            batch = others, labels, batch.get(GROUP_KEY, labels)
        is_labelled = isinstance(batch, tuple | list) and len(batch) > 1
        if not is_labelled or not isinstance(batch[1], Tensor) or batch[1][:1].numel() > 1:
            raise DminimaxError(
                f"{type(self).__name__} needs one label for each sample: an item must be (input, "
                "label), or a dict with the key label"
            )
        inputs = batch[0]
        if isinstance(inputs, Mapping):
            inputs = self._arguments(inputs)
        return inputs, batch[1].flatten(), batch[-1].flatten()

    def predict(self, inputs: Inputs, shift: Tensor | None = None) -> Tensor:
        """A row for each sample. `shift` is added to the inputs or their embeddings."""
        if shift is None:
            return self._run(inputs)
        if self.embedding is None:
            return self._run(self.points(inputs) + shift)
        with self._embeddings_through(lambda vectors: vectors + shift):
            return self._run(inputs)

    def points(self, inputs: Inputs) -> Tensor:
        """What an attack moves: the inputs, or for text their embeddings."""
        named = {"input_ids": inputs} if isinstance(inputs, Tensor) else inputs
        first = named.get("input_ids", next(iter(named.values())))
        return first if self.embedding is None else self.embedding(first).detach()

    def predict_at(self, inputs: Inputs, points: Tensor) -> Tensor:
        if self.embedding is None:
            return self._run(points)
        with self._embeddings_through(lambda vectors: vectors + (points - vectors.detach())):
            return self._run(inputs)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Each sample's cross-entropy, or its squared error in units of the targets' variance."""
        if self._target is None or self.output is None:
            return cross_entropy(outputs, labels, reduction="none")
        scaled = (labels - self.output[1]) / self.output[0]
        return (
            outputs[:, 0] - scaled.to(torch.promote_types(outputs.dtype, torch.float32))
        ).square()

    def scores(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Whether each sample is classified correctly, or its squared error, on the CPU."""
        if self._target is None:
            return (outputs.argmax(1) == labels).double().cpu()
        return self.losses(outputs, labels).double().cpu() * self._target["scale"] ** 2

    @property
    def score_name(self) -> str:
        return "accuracy" if self._target is None else "mse"

    @property
    def embedding(self) -> Any:
        """The layer that looks tokens up, or None."""
        if len(self.shape) == 3 or self.network.is_ours:
            return None
        if hasattr(self.x, "get_input_embeddings"):
            return self.x.get_input_embeddings()
        tables = (m for m in self.x.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag))
        return next(tables, None)

    def _output_line(
        self, target: Mapping[str, float], known: tuple[float, float] | None
    ) -> tuple[float, float]:
        """A library's head with no bias could not take the mean when it is exported."""
        network, scale, offset = self.network, target["scale"], target["mean"]
        if network.reads_text and network.head and network.head.bias is None:
            is_small = abs(offset) <= _MOST_UNCENTRED * scale
            offset = (
                network.unit_offset if network.unit_offset is not None else offset * (not is_small)
            )
        scale, offset = known or (scale, offset)
        if network.unit_offset is not None:
            network.rescale_head(1 / scale, (network.unit_offset - offset) / scale)
        return scale, offset

    def _arguments(self, inputs: Mapping[str, Any]) -> Inputs:
        """The entries that the model names, or else the one that looks like an input."""
        model = self.x.get_base_model() if hasattr(self.x, "get_base_model") else self.x
        names = inspect.signature(model.forward).parameters
        if len(self.shape) != 3 and (named := {k: v for k, v in inputs.items() if k in names}):
            return self.network.align(named)
        arrays = [key for key, value in inputs.items() if getattr(value, "ndim", 0) > 1]
        if len(arrays) != 1:
            raise OptionError(
                f"problem.model takes none of the data's fields by name: {', '.join(inputs)}"
            )
        return inputs[arrays[0]]

    def _run(self, inputs: Inputs) -> Tensor:
        try:
            if isinstance(inputs, Mapping):
                result, count = self.x(**inputs), next(iter(inputs.values())).shape[0]
            else:
                result, count = self.x(self.network.prepare(inputs)), inputs.shape[0]
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            if self._is_known_to_fit or self.batchable:
                raise
            raise OptionError(
                f"problem.model cannot take this data's inputs, of shape {self.shape}: "
                f"{first_line(error)}"
            ) from error
        outputs = getattr(result, "logits", result)
        if getattr(outputs, "shape", None) == (count,) and len(self._outputs) == 1:
            outputs = outputs[:, None]
        if getattr(outputs, "shape", None) != (count, len(self._outputs)):
            found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise OptionError(
                f"problem.model must give {len(self._outputs)} output(s) for each sample here, "
                f"but gives {found} for {count} samples"
            )
        self._is_known_to_fit = True
        return outputs

    @contextmanager
    def _embeddings_through(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self.embedding.register_forward_hook(lambda _, __, vectors: change(vectors)):
            yield


def numbered(classes: int, names: Sequence[str] | None) -> list[str]:
    return list(names) if names and len(names) == classes else list(map(str, range(classes)))


def shares_of(counts: Sequence[int] | Tensor, shares: Sequence[float] | None) -> Tensor:
    """As the objective counts the nodes, which is not by their sizes unless they are weighted."""
    weights = torch.as_tensor(counts if shares is None else shares, dtype=torch.float64)
    return weights / weights.sum()


def positive_mask(positive: Positive, names: list[str], shares: Tensor) -> Tensor:
    """By number or name. By default the upper half of the classes, which is class 1 of two."""
    if len(names) < 2:
        raise DminimaxError("this problem needs at least two classes, and does no regression")
    if positive is None:
        positive = range(len(names) // 2, len(names))
    mask = torch.zeros(len(names), dtype=torch.bool)
    for label in positive if isinstance(positive, list | tuple | range) else [positive]:
        if isinstance(label, str):
            alike = [name for name in names if name.casefold() == label.casefold()]
            label = alike[0] if len(alike) == 1 else label
            require_one_of("positive", label, names)
            label = names.index(label)
        mask[check("positive", label, Annotated[Natural, Field(le=len(names) - 1)])] = True
    if not (shares[mask].any() and shares[~mask].any()):
        raise OptionError(
            "positive must leave training samples on both sides, but the classes "
            f"{mask.nonzero().flatten().tolist()} hold {float(shares[mask].sum()):.0%} of them"
        )
    return mask
