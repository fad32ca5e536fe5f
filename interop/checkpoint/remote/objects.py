"""One version of an object in a store, read by ranges."""

import contextlib
import errno
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from interop.checkpoint.addresses import Address
from interop.checkpoint.crew import wait_for
from interop.checkpoint.fetching import Fetched
from interop.checkpoint.files import File, ReadInto
from interop.checkpoint.remote import background
from interop.errors import DownloadError, FormatError, MissingFileError

FIRST_BYTES = 32 << 10  # The first request brings the size and the version, and most headers.


class Version(NamedTuple):
    nbytes: int
    tag: str | None
    modified: float  # 0 if the server does not say.

    @classmethod
    def of(cls, meta: Any) -> "Version":
        return cls(meta["size"], meta["e_tag"], meta["last_modified"].timestamp())

    def matches(self, other: "Version") -> bool:
        if self.tag is None:
            return self == other
        # A listing and a response may differ in the quotes, and in the precision of the time.
        return (self.nbytes, self.tag.strip('"')) == (other.nbytes, (other.tag or "").strip('"'))


class Reply(NamedTuple):
    """With a `status`, the request failed in a way whose meaning depends on who asked."""

    version: Version = Version(0, None, 0)
    data: Any = b""
    status: int | None = None


MISSING, CHANGED, PAST_THE_END, NO_RANGES, TOO_LARGE = 404, 412, 416, 200, 413


class Client(Protocol):
    async def get(self, key: str, span: tuple[int, int] | None, tag: str | None) -> Reply: ...


class RemoteFile(File):
    """Every response must be of the version that the listing, or the first response, gave."""

    is_remote = True

    def __init__(self, client: Client, address: Address, listed: Version | None = None) -> None:
        self.path, self._key, self._client, self._version = address, address.key, client, listed
        self._first: Future[Any] | None = None
        self._expected: dict[tuple[int, int], Future[Any]] = {}
        if listed is not None:
            self.nbytes = listed.nbytes

    def begin(self) -> Future[Any]:
        """Gives the first bytes, or None if there is no such object."""
        if self._first is None:
            is_listed = self._version is not None
            self._first = (
                self.download(0, min(FIRST_BYTES, self.nbytes))
                if is_listed
                else background.start(self._discover)
            )
        return self._first

    def exists(self) -> bool:
        return self._version is not None or wait_for(self.begin()) is not None

    async def _discover(self) -> Any:
        reply = await self._client.get(self._key, (0, FIRST_BYTES), None)
        if reply.status == MISSING:
            return None
        version = reply.version
        is_unmarked = not (version.tag or version.modified) and version.nbytes > FIRST_BYTES
        if reply.status == NO_RANGES or is_unmarked:
            # One response is the only way to get one version of it.
            reply = await self._client.get(self._key, None, None)
            if reply.status == MISSING:
                raise MissingFileError(errno.ENOENT, "No such file", str(self.path))
            if reply.status is not None:
                fault = "sends no ETag or Last-Modified" if is_unmarked else "ignores ranges"
                raise DownloadError(
                    f"{self.path}: the server {fault}, and it is too large to hold in memory "
                    "whole; download it, and pass the path"
                )
        self.nbytes, self._version = reply.version.nbytes, reply.version
        return reply.data

    def download(self, start: int, end: int) -> Future[Any]:
        return background.start(self._download, start, end)

    async def _download(self, start: int, end: int) -> Any:
        first = self._first
        if start == end:
            return b""
        is_here = first is not None and first.done() and not first.exception()
        if first and is_here and end <= len(first.result()):
            return memoryview(first.result())[start:end]
        assert self._version is not None
        tag = self._version.tag
        is_strong = tag is not None and not tag.startswith("W/")  # If-Match takes no other.
        reply = await self._client.get(self._key, (start, end), tag if is_strong else None)
        if reply.status == NO_RANGES:
            raise DownloadError(f"{self.path}: the server ignored a range; download it first")
        if reply.status or not self._version.matches(reply.version):
            raise FormatError(f"{self.path}: the object changed while it was in use")
        if len(reply.data) != end - start:
            raise DownloadError(f"{self.path}: the server sent a range of the wrong length")
        return reply.data

    def _covering(self, start: int, end: int) -> tuple[int, Future[Any]] | None:
        for (first, last), download in list(self._expected.items()):
            if first <= start and end <= last:
                return first, download
        return None

    @contextlib.contextmanager
    def expecting(self, offset: int, nbytes: int) -> Iterator[None]:
        span = max(0, offset), min(offset + nbytes, self.nbytes)
        if span[0] >= span[1] or self._covering(*span):
            yield
            return
        self._expected[span] = download = self.download(*span)
        try:
            yield
        finally:
            self._expected.pop(span, None)
            download.cancel()

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadInto]:
        yield self._read_into

    def _read_into(self, memory: memoryview, offset: int) -> None:
        end = offset + len(memory)
        held = self._covering(offset, end)
        if held is None and end <= FIRST_BYTES:
            held = 0, self.begin()
        if held is not None:
            memory[:] = memoryview(wait_for(held[1]))[offset - held[0] : end - held[0]]
        else:
            with Fetched(self, [(offset, end)]).reader() as read_into:
                read_into(memory, offset)
