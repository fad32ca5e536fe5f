"""Puts a tree of tensors where other processes can map it."""

from typing import Any

from interop.routing.tree_conversion import map_tensors


def share(obj: object) -> Any:
    """The same tensor or containers, with each tensor as a Tensor in shared memory.

    These cross `multiprocessing` queues, pipes and pools as handles, and both sides then see the
    same memory. A tensor that is shared already is not copied. Strings and variants have no bytes
    to share, and travel by value.
    """
    # This loads multiprocessing, which `import interop` should not pay for.
    from interop.transfer.shared_memory import new_share_request, share_tensor

    return map_tensors(obj, new_share_request(), share_tensor)
