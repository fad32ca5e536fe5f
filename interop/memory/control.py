"""The functions that act on the process's memory as a whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from interop.core.host_memory import trim_caches
from interop.core.native import (
    SCOPE,
    Allocator,
    as_allocator,
    every_allocator,
    make_allocator,
    trim_backends,
    usage_by_device,
)


class Stats(NamedTuple):
    """Bytes are as requested, but for `cached_bytes`, which the host pools hold for reuse."""

    live_bytes: int
    peak_bytes: int
    live_count: int
    total_count: int
    cached_bytes: int


def allocator(name: str, **options: Any) -> Allocator:
    """Get a built-in allocator. Every `allocator=` takes its name too.

    Parameters
    ----------
    name : str
        For the host, "pool" (the default), "aligned", "pinned" or "shared". For a GPU, "cupy" (the
        default), "stream-ordered" or "torch".
    **options
        `max_cached_bytes` for "pool", and `alignment` for "aligned".

    Returns
    -------
    Allocator
        The process's one of that name, or a new one if options are given.

    Raises
    ------
    ArgumentError
        If the name is unknown.
    ArgumentTypeError
        If an option is.

    Examples
    --------
    >>> paged = interop.memory.allocator("aligned", alignment=4096)
    >>> interop.empty(10, "uint8", allocator=paged).is_aligned(4096)
    True
    """
    return make_allocator(name, options)


@contextmanager
def use(allocator: Allocator | str) -> Iterator[Allocator]:
    """Make an allocator the default for results on its type of device, in a `with` block.

    It holds for this thread or asyncio task. Temporaries still come from the built-in defaults.

    Parameters
    ----------
    allocator : Allocator or str

    Yields
    ------
    Allocator

    Raises
    ------
    ArgumentError
        If the name is unknown.

    Examples
    --------
    >>> with interop.memory.use("aligned"):
    ...     t = interop.empty(4, "int8")
    >>> t.buffer.describe().allocator_name
    'aligned'
    """
    chosen = as_allocator(allocator)
    token = SCOPE.set((chosen, *SCOPE.get()))
    try:
        yield chosen
    finally:
        SCOPE.reset(token)


def stats() -> dict[str, Stats]:
    """Count what all allocators together have given out.

    Returns
    -------
    dict of str to named tuple
        For "cpu" and each device that was used: `live_bytes`, `peak_bytes`, `live_count`,
        `total_count`, and `cached_bytes`, which the host pools hold for reuse.

    Examples
    --------
    >>> kept = interop.empty(1000, "uint8")
    >>> interop.memory.stats()["cpu"].live_bytes >= 1000
    True
    """
    return {device: Stats(**usage) for device, usage in usage_by_device().items()}


def trim() -> None:
    """Release dropped memory once its device work has ended, and empty our caches.

    CuPy's and torch's pools are left alone, since emptying them waits for the whole device.

    Examples
    --------
    >>> interop.memory.trim()
    >>> interop.memory.stats()["cpu"].cached_bytes
    0
    """
    trim_caches()  # First, since what they let go of may land in an allocator's cache.
    trim_backends()
    for each in every_allocator():
        each.trim()
