"""Puts a tree of tensors where other processes can map it."""

from typing import Any

from interop.routing.tree_conversion import map_tensors


def share(obj: object) -> Any:
    """The same tensor or containers, with each tensor as a Tensor in shared memory.

    These cross `multiprocessing` queues, pipes and pools as handles, and both sides then see the
    same memory. A tensor that is shared already is not copied. Strings and variants have no bytes
    to share, and travel by value.
    """
    # These load multiprocessing, which `import interop` should not pay for.
    from interop.transfer import handles, shared_memory  # noqa: F401 (importing it registers them)

    return map_tensors(obj, shared_memory.new_share_request(), shared_memory.share_tensor)
