"""An adaptor that remembers where each live allocation was made."""

import collections
import sys
from types import FrameType
from typing import NamedTuple

from interop.core.native import Allocator, Buffer, Device
from interop.memory.adaptors import Adaptor


class Allocation(NamedTuple):
    allocation_id: int
    nbytes: int
    label: str
    site: str  # "file:line" of the nearest caller outside interop.


class Tracker(Adaptor):
    """An allocator that finds leaks: it knows what has not been released, and who asked for it.

    Parameters
    ----------
    upstream : Allocator or str
        What provides the memory.

    Examples
    --------
    >>> with interop.memory.use(interop.memory.Tracker("pool")) as tracker:
    ...     total = interop.zeros(4, "int8").numpy().sum()
    >>> tracker.report()
    'no live allocations'
    """

    def __init__(self, upstream: Allocator | str) -> None:
        super().__init__(upstream)
        self._live: dict[int, Allocation] = {}

    def acquire(self, nbytes: int, device: Device, stream: object, label: str) -> Buffer:
        buffer = super().acquire(nbytes, device, stream, label)
        record = Allocation(buffer.describe().allocation_id, nbytes, label, _site())
        self._live[record.allocation_id] = record
        buffer._on_release(self._live.pop, record.allocation_id)
        return buffer

    def live(self) -> list[Allocation]:
        """List the allocations that have not been released.

        Returns
        -------
        list of named tuple
            Oldest first, each with `allocation_id`, `nbytes`, `label` and `site`, which is the
            "file:line" of the nearest caller outside this library.

        Examples
        --------
        >>> tracker = interop.memory.Tracker("pool")
        >>> kept = interop.empty(600, "uint8", allocator=tracker, label="cache")
        >>> [(each.nbytes, each.label) for each in tracker.live()]
        [(600, 'cache')]
        """
        return list(self._live.copy().values())

    def report(self) -> str:
        """Sum up the live allocations.

        Returns
        -------
        str
            A line for each site, largest first.

        Examples
        --------
        >>> tracker = interop.memory.Tracker("pool")
        >>> kept = interop.empty(600, "uint8", allocator=tracker, label="cache")
        >>> print(tracker.report())
        600 bytes in 1 from ...:1 (cache)
        """
        sizes = collections.defaultdict(list)
        for record in self.live():
            sizes[f"{record.site} ({record.label})"].append(record.nbytes)
        ranked = sorted(sizes.items(), key=lambda item: -sum(item[1]))
        lines = [f"{sum(each):,} bytes in {len(each)} from {where}" for where, each in ranked]
        return "\n".join(lines) or "no live allocations"


def _site() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith("interop."):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "native code"
