from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from interop.backends.cuda.streams import Event

MOST_STREAMS: int

def side_streams(
    ordinal: int, count: int
) -> Callable[[], AbstractContextManager[Iterator[object]]]: ...
def progress_of(stream: object, ordinal: int) -> Event | None: ...
