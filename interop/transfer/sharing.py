"""Puts a tree of tensors where other processes can map it."""

from typing import Any

from interop.routing.tree_conversion import map_tensors


def share(obj: object, *, dtype: object = None) -> Any:
    """Put tensors in memory that other processes can map.

    The results cross `multiprocessing` queues, pipes and pools as handles, and both sides then see
    the same memory. Strings and variants have no bytes to share, and travel by value.

    Parameters
    ----------
    obj : tensor or tree
        Of any framework, in host memory. A tensor that is shared already is not copied.
    dtype : optional
        A type for the tensors of its own kind, or a mapping of old types to new ones. They are cast
        as they are copied. With this, tensors may be on a GPU too.

    Returns
    -------
    Tensor or tree

    Raises
    ------
    OutOfMemoryError
        If there is no room in shared memory.

    Examples
    --------
    >>> import multiprocessing
    >>> here, there = multiprocessing.Pipe()
    >>> batch = interop.transfer.share({"x": np.zeros(2)})
    >>> here.send(batch)
    >>> interop.copy(there.recv()["x"], 7)
    >>> batch["x"].tolist()
    [7.0, 7.0]
    """
    # These load multiprocessing, which `import interop` should not pay for.
    from interop.transfer import handles, shared_memory

    handles.install()
    return map_tensors(obj, shared_memory.new_share_request(dtype), shared_memory.share_tensor)
