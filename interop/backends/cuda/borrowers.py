"""Frameworks that may still be working on memory that we lent them, after they have let go of it.

A framework orders the reuse of its own memory, but calls a DLPack deleter at once. So dropped
memory that was lent is held until the borrower has finished all that it had queued by then. An
event for the whole device would say the same, but would end any graph capture on that GPU.
"""

from collections.abc import Sequence
from typing import Protocol

from interop.core.native import Device


class Fence(Protocol):
    def is_done(self) -> bool: ...
    def wait(self) -> None: ...


class Borrower(Protocol):
    # Whether it computes on streams that we cannot wait for, and that cannot wait for ours.
    hides_streams: bool

    def has_started(self) -> bool: ...

    def fences(self, device: Device) -> Sequence[Fence] | None:
        """The end of the work that it has queued on memory there. None during a capture."""
