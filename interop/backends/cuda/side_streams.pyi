from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from interop.backends.cuda.streams import Event, Stream
from interop.core.tensor import Tensor

MOST_STREAMS: int

def side_streams(
    ordinal: int, count: int
) -> Callable[[], AbstractContextManager[Iterator[object]]]: ...
def progress_of(stream: object, ordinal: int) -> Event | None: ...
def work_stream(tensor: Tensor, stream: object) -> Stream: ...
def use_device(ordinal: int) -> None: ...
