"""The bounded set of pinned chunks that pageable memory passes through."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from interop.backends.cuda.borrowers import Fence
from interop.core.locking import holding
from interop.core.native import Buffer

CHUNK_BYTES = 4 << 20
CHUNKS = 8


@dataclass(slots=True, eq=False)
class Chunk:
    buffer: Buffer
    busy_until: Fence | None = None

    def is_idle(self) -> bool:
        return self.busy_until is None or self.busy_until.is_done()

    def wait(self) -> None:
        if self.busy_until is not None:
            self.busy_until.wait()
            self.busy_until = None


class Ring:
    """Chunks are made as they are needed, and shared by all threads and devices."""

    def __init__(self) -> None:
        self._returned: list[Chunk] = []  # Oldest first. A device may still be reading them.
        self._count = 0
        self._changed = threading.Condition()

    def take(self, allocate: Callable[[int], Buffer], *, block: bool) -> Chunk | None:
        """A chunk, idle if possible. Without `block`, None if transfers have taken them all."""
        with holding(self._changed):
            while not self._returned and self._count == CHUNKS:
                if not block:
                    return None
                self._changed.wait()
            chunk = next(filter(Chunk.is_idle, self._returned), None)
            if chunk is None and self._count < CHUNKS:
                self._count += 1
            else:
                chunk = chunk or self._returned[0]
                self._returned.remove(chunk)
                return chunk
        try:
            return Chunk(allocate(CHUNK_BYTES))
        except BaseException:
            with holding(self._changed):
                self._count -= 1
                self._changed.notify_all()
            raise

    def give_back(self, chunks: list[Chunk]) -> None:
        with holding(self._changed):
            self._returned += chunks
            self._changed.notify_all()

    def clear(self) -> None:
        """Drops the chunks that no transfer has taken, once the devices have read them."""
        with holding(self._changed):
            while self._returned:
                self._returned[-1].wait()
                self._returned.pop()
                self._count -= 1
                self._changed.notify_all()


RING = Ring()
