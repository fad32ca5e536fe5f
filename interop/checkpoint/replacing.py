"""Puts new files in the place of a checkpoint, so that the old or the new one is always whole.

Files are written in a hidden folder beside it, and then renamed. Shards get names that the old set
does not use, and the index, which alone ties them together, goes last.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
import secrets
import shutil
import stat
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from interop.checkpoint import superseding
from interop.checkpoint.indexes import shards_of
from interop.checkpoint.paths import SAFETENSORS, indexes_of, suffix_of
from interop.errors import MissingFileError

_LOCK, _SHARDS = "lock", "shards.json"
_REMOVAL_TRIES = 10
# What chmod gives on a file system that has no modes.
_NO_MODES = (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.ENOSYS)


def part_in(folder: Path, number: int) -> Path:
    return folder / f"{number}.part"


class Replacement:
    """One save. Other processes may write into `folder` too, before `commit`."""

    def __init__(self, path: Path, *, fsync: bool | None) -> None:
        self._path = path
        self._indexes = indexes_of(path) if suffix_of(path) == SAFETENSORS else []
        is_replacing = any(file.exists() for file in (path, *self._indexes))
        self.fsync = is_replacing if fsync is None else fsync
        # The path's own name may be as long as a name can be.
        self._prefix = f"{superseding.FOLDER_PREFIX}{zlib.crc32(os.fsencode(path.name)):08x}-"
        self.folder = path.with_name(self._prefix + secrets.token_hex(8))
        self._lock = -1

    def __enter__(self) -> "Replacement":
        if not self._path.parent.is_dir():
            raise MissingFileError(errno.ENOENT, "No such folder", str(self._path.parent))
        try:
            with self._turn():
                self._sweep_abandoned()
                self.folder.mkdir()
                self._lock = os.open(self.folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
                with contextlib.suppress(OSError):  # Not every file system has locks.
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        if self._lock >= 0:
            os.close(self._lock)  # First, as NFS cannot remove a folder with an open file.
        with contextlib.suppress(OSError), self._turn():
            self._clean_up(self.folder)

    def part(self, number: int) -> Path:
        """Where to write one of the new files."""
        return part_in(self.folder, number)

    def commit_file(self) -> None:
        with self._turn():
            self._note_shards([])
            self._switch_to(self.part(0), self._path, self._old_mode())

    def commit_shards(
        self, names_in: Sequence[Sequence[str]], metadata: Mapping[str, object]
    ) -> None:
        """`names_in` has the tensors of each part."""
        with self._turn():
            shards, mode = self._free_names(len(names_in)), self._old_mode()
            places = {name: shards[i] for i, names in enumerate(names_in) for name in names}
            index = {"metadata": metadata, "weight_map": places}
            self._write_json(self.part(len(shards)), index)
            self._note_shards(shards)
            for number, shard in enumerate(shards):
                self._move(self.part(number), self._path.with_name(shard), mode)
            self._sync_folder()
            self._switch_to(self.part(len(shards)), self._indexes[0], mode)

    def _switch_to(self, part: Path, path: Path, mode: int | None) -> None:
        """Some libraries would take a stale index, and some a stale file, so only `path` stays."""
        others = [file for file in (self._path, *self._indexes) if file != path]
        if note := superseding.note_of(part, others):
            self._write_json(self.folder / superseding.NOTE, note)
        self._move(part, path, mode)
        self._sync_folder()
        self._remove_superseded(self.folder)

    def _remove_superseded(self, folder: Path) -> None:
        for file in (self._path, *self._indexes):
            if file.name in superseding.superseded_by(folder):
                file.unlink(missing_ok=True)
        (folder / superseding.NOTE).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Saves to one path take turns to change its folder, where a lock can be had."""
        path = self._path.with_name(f"{self._prefix[:-1]}.lock")
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                while True:
                    lock = stack.enter_context(path.open("ab"))
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    # A child forked meanwhile shares the lock, so closing might not release it.
                    stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
                    if _is_still_at(path, lock.fileno()):  # Its last holder removes it.
                        break
                    stack.close()
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    path.unlink()

    def _free_names(self, count: int) -> list[str]:
        stem, in_use = self._path.stem, self._live_shards()
        while True:
            names = [f"{stem}-{i:05}-of-{count:05}.safetensors" for i in range(1, count + 1)]
            if not any(n in in_use or os.path.lexists(self._path.with_name(n)) for n in names):
                return names
            stem = f"{self._path.stem}-{secrets.token_hex(4)}"

    def _live_shards(self) -> set[str]:
        return {shard for index in self._indexes for shard in shards_of(index)}

    def _note_shards(self, new: list[str]) -> None:
        """Whichever of these the index does not name in the end is removed, even after a kill."""
        if shards := [*self._live_shards(), *new]:
            self._write_json(self.folder / _SHARDS, shards)

    def _write_json(self, path: Path, value: Mapping[str, object] | list[str]) -> None:
        with path.open("w") as file:
            file.write(json.dumps(value, indent=2) + "\n")
            if self.fsync:
                file.flush()
                os.fsync(file.fileno())

    def _old_mode(self) -> int | None:
        for path in (self._path, *self._indexes):
            with contextlib.suppress(OSError):
                return stat.S_IMODE(path.stat().st_mode) & 0o777
        return None

    def _move(self, part: Path, path: Path, mode: int | None) -> None:
        if mode is not None:
            try:
                part.chmod(mode)
            except OSError as error:
                if error.errno not in _NO_MODES:
                    raise
        part.replace(path)

    def _sync_folder(self) -> None:
        if self.fsync:
            descriptor = os.open(self._path.parent, os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
            finally:
                os.close(descriptor)

    def _sweep_abandoned(self) -> None:
        """Removes what killed saves to this path left. A running one holds its lock."""
        for folder in self._path.parent.glob(f"{self._prefix}*"):
            with contextlib.suppress(OSError), (folder / _LOCK).open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._clean_up(folder)

    def _clean_up(self, folder: Path) -> None:
        self._remove_superseded(folder)
        with contextlib.suppress(FileNotFoundError, ValueError):
            noted = json.loads((folder / _SHARDS).read_bytes())
            # An index may name any file. Only what is named as this checkpoint's shard is removed.
            stem = re.escape(self._path.stem)
            ours = re.compile(rf"{stem}(\.safetensors)?-[^/]*\d+-of-\d+\.safetensors")
            for shard in filter(ours.fullmatch, set(noted) - self._live_shards()):
                self._path.with_name(shard).unlink(missing_ok=True)
        # When a background save is given up, the other ranks may still be adding their heartbeats.
        for _ in range(_REMOVAL_TRIES):
            shutil.rmtree(folder, ignore_errors=True)
            if not folder.exists():
                break


def _is_still_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
