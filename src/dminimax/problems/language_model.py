"""Causal language modelling, on the nodes' mean or on the worst of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError
from dminimax.problems import libraries
from dminimax.problems.building import freeze_backbone
from dminimax.problems.supervised import shares_of
from dminimax.problems.worst_group import Groups, WorstGroup, untested
from dminimax.sets import Simplex
from dminimax.settings.options import Count, Flag, NonNegative, checked


class LanguageModel(WorstGroup):
    """f_i = the mean over node i's tokens of −log p(token | those before it).

    With `groups="nodes"`, y weighs the nodes towards the one whose loss is largest, as DoReMi
    (Xie et al., arXiv 2305.10429) weighs domains, but with no reference model.
    """

    @checked
    def __init__(
        self,
        *,
        model: Any,
        shape: Sequence[int],
        group_shares: Sequence[float] = (1.0,),
        data_encoding: Encoding | None = None,
        pretrained: Flag = True,
        lora: Annotated[Count, Field(le=4096)] | None = None,
        lora_targets: list[str] | str | None = None,
        groups: Groups = None,
        eta: NonNegative = 0.0,
    ) -> None:
        super().__init__()
        if data_encoding and not data_encoding.text:
            raise DminimaxError("language_model needs text; set data=text and data.path")
        if lora_targets is not None and lora is None:
            raise OptionError("lora_targets has no effect without lora")
        if eta and groups is None:
            raise OptionError("eta has no effect without groups")
        self.network = libraries.load_causal(model, shape[0], pretrained=pretrained)
        if lora is not None:
            freeze_backbone(self.network, lora, lora_targets)
        self.x: nn.Module = self.network.module
        self.shares_frozen, self._has_groups = self.network.is_frozen, groups is not None
        if groups is not None:
            self.project_y = Simplex()
            self.weigh_groups(shares_of(torch.tensor(group_shares), None), eta, groups)

    def loss(self, batch: Any) -> Tensor:
        sums, tokens = self.surprises(batch[0])
        losses = sums * (len(sums) / tokens.sum().clamp(min=1))
        return self.weighted(losses, batch[-1]) if self._has_groups else losses.mean()

    def surprises(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """For each text, the sum of −log p over the tokens that are predicted, and their count."""
        ids, counts = inputs["input_ids"], inputs["attention_mask"][:, 1:]
        if ids.max() >= (known := self.network.module.get_input_embeddings().weight.shape[0]):
            raise OptionError(f"problem.model has {known:,} tokens, and the tokenizer has more")
        logits = self.x(**inputs, use_cache=False).logits
        # The targets are shifted, and not the logits, which would copy them.
        losses = cross_entropy(logits.flatten(0, 1), ids.roll(-1, 1).flatten(), reduction="none")
        return (losses.view_as(ids)[:, :-1] * counts).sum(1), counts.sum(1)

    def tally(self, batches: Iterable[Any]) -> dict[str, Tensor]:
        parts = [(batch[-1], *self.surprises(batch[0])) for batch in batches]
        if self._has_groups:
            return self.tally_groups(parts)
        sums = [[tokens.sum().item(), losses.sum().item()] for _, losses, tokens in parts]
        return {"total": torch.tensor([[0, 0], *sums], dtype=torch.float64).sum(0)}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        tokens, total = sums["total"]
        metrics = {"test_perplexity": float((total / tokens).exp())} if tokens else {}
        if self._has_groups and tokens:
            metrics["worst_group_perplexity"] = float(self.group_means(sums)[1].max().exp())
            metrics |= untested(sums["samples"], self.inverse_shares)
        return metrics
