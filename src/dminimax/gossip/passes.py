"""The two passes through a codec, each of which may be compiled into one kernel.

With q a node's values z as they were sent, and δ = W·q − q,

    z ← z + δ

keeps the nodes' mean whatever the rounding, and whatever steps came between sending and mixing.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dminimax.gossip.codecs import Codec, Encoded
from dminimax.gossip.plan import Turn

TRAIL_RATE = 0.1  # so outer momentum remembers about ten exchanges


def encode(
    values: Tensor,
    vectors: Mapping[str, Tensor],
    message: Encoded,
    codec: Codec,
    outer_momentum: float,
) -> None:
    if "trail" in vectors:
        lead = values - vectors["trail"]
        vectors["trail"].add_(lead, alpha=TRAIL_RATE)
        values.add_(lead, alpha=TRAIL_RATE * outer_momentum)
    if "residual" in vectors:  # error feedback: what one message rounds away joins the next
        values = values + vectors["residual"]
    codec.pack(values, message)


def decode_and_mix(
    values: Tensor,
    vectors: Mapping[str, Tensor],
    message: Encoded,
    codec: Codec,
    pool: Encoded,
    turns: Sequence[Turn],
    floor: Tensor | None,
) -> None:
    """The residual is renewed only now, so that a checkpoint may fall between sending and mixing.
    The result is at least `floor` times the values."""
    own = codec.unpack(message, values)
    if "residual" in vectors:
        vectors["residual"].add_(values - own)
    total = values.clone()
    for takers, sources, weights, _ in turns:
        rows = slice(None) if takers is None else takers
        theirs = codec.unpack([part.index_select(0, sources) for part in pool], values)
        total[rows] = total[rows].addcmul_(theirs - own[rows], weights[..., None])
    if floor is not None:
        total = torch.maximum(total, values * floor[..., None])
    vectors.get("mixed", values).copy_(total)
