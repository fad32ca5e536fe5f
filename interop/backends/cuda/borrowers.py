"""Frameworks that may still be working on memory that we lent them, after they have let go of it.

A framework orders the reuse of its own memory, but calls a DLPack deleter at once. So dropped
memory that was lent is held until the borrower has finished all that it had queued by then. An
event for the whole device would say the same, but would end any graph capture on that GPU.
"""

from collections.abc import Sequence
from typing import Protocol

from interop.backends.cuda import driver, torch_streams
from interop.backends.cuda.streams import lasting_stream
from interop.core.device import Device


class Fence(Protocol):
    def is_done(self) -> bool: ...
    def wait(self) -> None: ...


class Borrower(Protocol):
    # Whether it computes on streams that we cannot wait for, and that cannot wait for ours.
    hides_streams: bool

    def has_started(self) -> bool: ...

    def fences(self, device: Device) -> Sequence[Fence] | None:
        """The end of the work that it has queued on memory there. None during a capture."""


class _Torch:
    """`record_stream` and `non_blocking=True` tell only torch's allocators, so any of its streams
    may be reading our memory."""

    hides_streams = False

    def has_started(self) -> bool:
        return torch_streams.started_torch() is not None

    def fences(self, device: Device) -> Sequence[Fence] | None:
        ordinals = [device.index] if device.type == "cuda" else driver.active_ordinals()
        events = []
        for ordinal in ordinals:
            for handle in (0, *torch_streams.pooled_handles(ordinal)):
                # Another thread may start a capture at any moment. Asking whether the stream is
                # idle would then spoil it, but an event that is never asked about does not.
                stream = lasting_stream(handle, ordinal)
                if stream.is_blocked():
                    return None
                events.append(stream.record())
                if stream.is_blocked():
                    return None
        return events


TORCH = _Torch()
