"""Memory for the batches that a DataLoader's worker makes, which then cross without a copy."""

import sys
from typing import Any

import numpy as np

from interop.api.native import asarray, empty
from interop.core.native import Buffer, Tensor
from interop.errors import OutOfMemoryError
from interop.probes import torch_shared_storage
from interop.routing.native import TensorMeta

_LABEL = "worker batch"


def is_in_worker() -> bool:
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return get_worker_info is not None and get_worker_info() is not None


def allocate(target: str, like: TensorMeta) -> tuple[object, Tensor] | None:
    """The target's tensor in shared memory, and a view of it. None if it would be sent by value."""
    if target == "torch":
        return _allocate_in_torch(like)
    if target not in ("numpy", "interop"):
        return None
    tensor = empty(like.shape, like.dtype, allocator="shared", label=_LABEL)
    if target == "interop":
        return tensor, tensor
    from multiprocessing.reduction import ForkingPickler  # Only a worker pays for this import.

    ForkingPickler.register(np.ndarray, _reduce_array)
    return tensor.numpy(), tensor


def _allocate_in_torch(like: TensorMeta) -> tuple[object, Tensor]:
    """torch would copy any shared memory but its own, which its `default_collate` gets this way."""
    import torch

    try:
        if new_shared := torch_shared_storage():
            storage = new_shared(like.nbytes)
        else:
            in_private_memory = torch.empty(like.nbytes, dtype=torch.uint8, device="cpu")
            storage = in_private_memory.share_memory_().untyped_storage()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise OutOfMemoryError(
            f"cannot allocate {like.nbytes:,} bytes of shared memory: {error}"
        ) from None
    result = torch.empty(0, dtype=getattr(torch, like.dtype.name), device="cpu")
    result.set_(storage).resize_(like.shape)
    # `asarray` copies where torch could free the memory, but nothing else has this tensor yet.
    buffer = Buffer.wrap(storage.data_ptr(), like.nbytes, owner=storage)
    return result, Tensor.from_buffer(buffer, like.dtype, like.shape)


def _reduce_array(array: np.ndarray[Any, Any]) -> Any:
    """NumPy would send a batch by value. Any other array still goes that way."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_batch = isinstance(owner, Tensor) and owner.buffer.describe().label == _LABEL
    if is_batch and array.dtype == np.asarray(owner).dtype:
        return Tensor.numpy, (asarray(array),)
    return array.__reduce_ex__(4)  # A reducer is not told the protocol.
