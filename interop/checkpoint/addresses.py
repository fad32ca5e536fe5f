"""Names of files and folders that are not on this machine, with as much of Path as we use."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from interop.checkpoint.files import File, LocalFile
from interop.errors import MissingFileError


class Store:
    """A bucket, a web server or a commit on the hub. Its keys are paths with no outer slashes.

    One is made for each load, and remembers what it has seen, so that its answers agree.
    """

    def label(self, key: str) -> str:
        """How a message shows the key. It has no secret in it."""
        raise NotImplementedError

    def is_file(self, key: str) -> bool:
        raise NotImplementedError

    def names_in(self, key: str) -> Sequence[str]:
        """What is directly in a folder. It is empty if there is no such folder."""
        raise NotImplementedError

    def prepare(self, keys: Sequence[str]) -> None:
        """These files are about to be opened and read, so work on them all at once."""

    def open(self, key: str) -> File:
        raise NotImplementedError


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


@dataclass(frozen=True)
class Address:
    store: Store
    key: str

    def __str__(self) -> str:
        return self.store.label(self.key)

    def __truediv__(self, name: str) -> "Address":
        return Address(self.store, join(self.key, name))

    @property
    def parent(self) -> "Address":
        return Address(self.store, self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def is_dir(self) -> bool:
        return not self.store.is_file(self.key) and bool(self.store.names_in(self.key))

    def iterdir(self) -> Iterator["Address"]:
        return (self / name for name in self.store.names_in(self.key))


Place = Path | Address


def exists(place: Place) -> bool:
    """A link counts, even if its target is missing."""
    return os.path.lexists(place) if isinstance(place, Path) else place.store.is_file(place.key)


def prepare(folder: Place, names: Iterable[str]) -> None:
    if isinstance(folder, Address):
        folder.store.prepare([join(folder.key, name) for name in names])


def open_file(place: Place) -> File:
    if isinstance(place, Path):
        return LocalFile(place)
    if not place.store.is_file(place.key):
        raise MissingFileError(errno.ENOENT, "No such file", str(place))
    return place.store.open(place.key)


def open_part(listing: Place, name: str) -> File:
    """A file that an index, or a distributed checkpoint's metadata, names."""
    try:
        return open_file(listing.parent / name)
    except MissingFileError as error:
        why = f"{listing} names a shard that is missing"
        raise MissingFileError(errno.ENOENT, why, error.filename) from None
