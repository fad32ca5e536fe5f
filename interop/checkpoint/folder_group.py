"""How the ranks of a background save talk: through small files in the save's own hidden folder.

A collective from the writing thread would race those of the training, and the program may destroy
its process group while the last save is still being written.
"""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from interop.checkpoint.groups import Group
from interop.checkpoint.shared_folders import refresh
from interop.errors import PeerError

# A rank is taken for dead after this long with no heartbeat, however long its writes take.
PATIENCE_SECONDS = 120.0
_BEATS_IN_PATIENCE = 24
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.002, 0.25


class FolderGroup(Group):
    """Each rank posts its message, and rank 0 posts them all, so that no rank reads many files."""

    def __init__(self, group: Group, folder: Path) -> None:
        self.rank, self.size, self._folder = group.rank, group.size, folder
        self._round, self._is_whole = 0, True
        self._has_ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="interop-save-alive", daemon=True)

    def __enter__(self) -> Self:
        self._show_life()
        # Python 3.12 starts no thread once it is waiting to exit, so this is for the caller's.
        self._heart.start()
        return self

    def __exit__(self, *error: object) -> None:
        """Rank 0 is about to remove the folder, so it waits for the others to have left it."""
        self._has_ended.set()
        self._heart.join()
        with contextlib.suppress(OSError, PeerError):  # The outcome is known, and stays as it is.
            if self.rank:
                (self._folder / f"left-{self.rank}").touch()
            elif self._round and self._is_whole:
                self._await("left-{}".format, range(1, self.size))

    def _beat(self) -> None:
        while not self._has_ended.wait(PATIENCE_SECONDS / _BEATS_IN_PATIENCE):
            self._show_life()

    def _show_life(self) -> None:
        with contextlib.suppress(OSError), (self._folder / f"alive-{self.rank}").open("ab") as file:
            file.write(b".")

    def _beats_of(self, rank: int) -> int:
        try:  # Opening a file makes NFS ask its server, as `stat` does not.
            with (self._folder / f"alive-{rank}").open("rb") as file:
                return file.seek(0, os.SEEK_END)
        except FileNotFoundError:
            if rank == 0:  # It wrote the file on entering, so it is now removing the folder.
                raise _given_up() from None
            return 0

    def _gather(self, text: str) -> list[str]:
        self._round += 1
        name_of = f"step-{self._round}-{{}}".format
        if self.rank:
            self._post(name_of(self.rank), text)
            self._await(name_of, [0])
            return list(json.loads((self._folder / name_of(0)).read_text()))
        self._is_whole = False
        self._await(name_of, others := range(1, self.size))
        texts = [text, *((self._folder / name_of(rank)).read_text() for rank in others)]
        self._post(name_of(0), json.dumps(texts))
        self._is_whole = True
        return texts

    def _post(self, name: str, text: str) -> None:
        try:
            (draft := self._folder / f"{name}.draft").write_text(text)
            draft.replace(self._folder / name)
        except FileNotFoundError:
            raise _given_up() from None

    def _await(self, name_of: Callable[[int], str], ranks: Iterable[int]) -> None:
        pause, deadline = _FIRST_POLL_SECONDS, time.monotonic() + PATIENCE_SECONDS
        beats = dict.fromkeys(ranks, 0)
        while True:
            listed = set(refresh(self._folder))
            if not (beats := {rank: n for rank, n in beats.items() if name_of(rank) not in listed}):
                return
            if not listed and not self._folder.is_dir():
                raise _given_up()
            if time.monotonic() > deadline:
                for rank, before in beats.items():
                    beats[rank] = self._beats_of(rank)
                    if beats[rank] == before:
                        raise PeerError(
                            f"rank {rank} has shown no sign of life for {PATIENCE_SECONDS:g} s; it "
                            "may have crashed"
                        )
                deadline = time.monotonic() + PATIENCE_SECONDS
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)


def _given_up() -> PeerError:
    return PeerError("rank 0 has given up the save, or its folder has been removed")
