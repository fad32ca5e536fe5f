from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar, final

from interop.backends.cuda.borrowers import Borrower
from interop.core.native import Backend, Buffer, Device, Tensor

# streams.pxi

@final
class Stream:
    @property
    def handle(self) -> int: ...
    @property
    def ordinal(self) -> int: ...
    @property
    def lasting(self) -> bool: ...
    def __cuda_stream__(self) -> tuple[int, int]: ...
    def is_capturing(self) -> bool: ...
    def is_blocked(self) -> bool: ...
    def is_idle(self) -> bool: ...
    def is_immortal(self) -> bool: ...
    def record(self) -> Event: ...

@final
class Event:
    def is_done(self) -> bool: ...
    def wait(self) -> None: ...

def lasting_stream(handle: int, ordinal: int) -> Stream: ...
def connect() -> None: ...

# torch_borrower.pxi

TORCH: Borrower

# allocation.pxi

def allocate(nbytes: int, device: Device, stream: object, source: object = None) -> Buffer: ...
def release_held() -> None: ...

# side_streams.pxi

MOST_STREAMS: int

def side_streams(
    ordinal: int, count: int
) -> Callable[[], AbstractContextManager[Iterator[object]]]: ...
def progress_of(stream: object, ordinal: int) -> Event | None: ...
def work_stream(tensor: Tensor, stream: object) -> Stream: ...
def use_device(ordinal: int) -> None: ...

# staging.pxi

_Piece = TypeVar("_Piece")

def run_ring(
    pieces: Iterable[_Piece],
    stream: object,
    fill: Callable[[_Piece, Buffer], object] | None,
    queue: Callable[[_Piece, Buffer], object],
    drain: Callable[[_Piece, Buffer], object] | None,
) -> None: ...

# engine.pxi

BACKEND: Backend
