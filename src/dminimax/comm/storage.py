"""Views that do not look like views."""

from torch import Tensor


def with_own_storage(view: Tensor) -> Tensor:
    """The same memory under a storage object of its own, whichever device is the current one."""
    if view.is_meta or not view.numel():
        return view.clone()
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
    start, width = int(view.storage_offset()), view.element_size()
    storage = view.untyped_storage()[start * width : (start + last + 1) * width]
    return view.new_empty(0).set_(storage, 0, view.shape, view.stride())
