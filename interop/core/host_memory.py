"""How much host memory the process may use, and what is done before an allocation fails."""

import contextlib
import ctypes
import itertools
import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from interop.errors import OutOfMemoryError

T = TypeVar("T")

_ALWAYS_FITS = 16 << 20


class _Cache(Protocol):
    def trim(self) -> None: ...


# Only our own: a user's allocator may hold its lock while the one that it wraps runs out.
_caches: weakref.WeakValueDictionary[int, _Cache] = weakref.WeakValueDictionary()


def ask_for_huge_pages(address: int, nbytes: int) -> None:
    """For another library's new memory. Faulting small pages in takes longer than filling them."""
    start = -address % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(
        ctypes.c_void_p(address + start), ctypes.c_size_t(nbytes - start), mmap.MADV_HUGEPAGE
    )


def register_cache(cache: _Cache) -> None:
    _caches[id(cache)] = cache


def trim_caches() -> None:
    for reference in _caches.valuerefs():
        if (cache := reference()) is not None:
            cache.trim()


def with_room(what: str, make: Callable[..., T], *arguments: object) -> T:
    """`make(*arguments)`, tried again with the caches empty if Python runs out of memory."""
    for is_last in (False, True):
        try:
            return make(*arguments)
        except OutOfMemoryError:
            raise
        except MemoryError:
            pass  # Leaving this block frees what the failed call had made.
        if not is_last:
            trim_caches()
    raise OutOfMemoryError(f"there is not enough host memory for {what}")


def usable_bytes(root: Path = Path("/")) -> int:
    """The installed memory, or the lowest limit of the process's cgroups if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        for file in _limit_files(root):
            with contextlib.suppress(OSError, ValueError):  # It may be absent, or say "max".
                limits.append(int(file.read_bytes()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, files = "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        else:
            continue
        # An ancestor's limit binds too, and a container sees its own group as the top one.
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            yield from (root / mount / folder / file for file in files)


def check_room_for_objects(shape: Sequence[int], bytes_each: int = 8) -> None:
    """Refuses nested lists of this shape before a walk over them fills memory."""
    count = math.prod(itertools.takewhile(bool, shape))  # Empty rows are objects too.
    if count * bytes_each > _ALWAYS_FITS and count * bytes_each > usable_bytes():
        raise OutOfMemoryError(f"there is not enough host memory for lists of shape {tuple(shape)}")
