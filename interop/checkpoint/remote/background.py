"""The one thread that runs every request.

obstore's blocking calls can be neither interrupted nor cancelled, and its coroutines can.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from interop.api.locking import holding
from interop.errors import DownloadError

T = TypeVar("T")

_starting = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By the process that started it.


def start(work: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> Future[T]:
    if _loops and os.getpid() not in _loops:
        raise DownloadError(
            "obstore hangs in a process that was forked after a download; start workers with "
            "multiprocessing's 'spawn' or 'forkserver'"
        )
    with holding(_starting):
        if not _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="interop-downloads", daemon=True).start()
            _loops[os.getpid()] = loop
    return asyncio.run_coroutine_threadsafe(work(*arguments), _loops[os.getpid()])


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike asyncio.to_thread, it does not make Python's exit wait for a stalled server."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
