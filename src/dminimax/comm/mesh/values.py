"""Tensors and plain containers as JSON and bytes. Nothing is pickled."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.storage import with_own_storage

_ALIGNMENT = 16
_DTYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}


def bytes_of(tensor: Tensor) -> memoryview:
    """A view, if the tensor is contiguous and on the CPU."""
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def pack(value: Any, buffers: list[memoryview]) -> Any:
    """Tensors and plain containers as JSON. The tensors' bytes are appended to `buffers`."""
    if isinstance(value, Tensor):
        start = sum(map(len, buffers))
        buffers += [bytes_of(value), memoryview(bytes(-value.nbytes % _ALIGNMENT))]
        return {"tensor": [str(value.dtype), list(value.shape), start]}
    if isinstance(value, dict):
        kind = "counter" if isinstance(value, Counter) else "dict"  # MultiStepLR keeps one
        return {kind: [[pack(each, buffers) for each in item] for item in value.items()]}
    if isinstance(value, tuple | list):
        items = [pack(each, buffers) for each in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value


def unpack(packed: Any, payload: Tensor) -> Any:
    """The tensors are views of `payload`, so they take no memory beyond it."""
    match packed:
        case {"tensor": [name, shape, start]}:
            size = math.prod(shape) * _DTYPES[name].itemsize
            view = payload[start : start + size].view(_DTYPES[name]).view(shape)
            # With a storage object of its own, since torch.save refuses one in two dtypes.
            return with_own_storage(view)
        case {"dict": items}:
            return {unpack(key, payload): unpack(each, payload) for key, each in items}
        case {"counter": items}:
            return Counter(unpack({"dict": items}, payload))
        case {"tuple": items}:
            return tuple(unpack(items, payload))
        case list():
            return [unpack(each, payload) for each in packed]
    return packed
