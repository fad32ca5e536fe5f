"""Tells a file that a save has superseded from the one that took its place.

No system call swaps one file for an index of another name, so for a moment a folder holds both, and
after a kill it goes on doing so. The save first leaves a note in its hidden folder. The note holds
from when the new file has left that folder, and for as long as the old one is unchanged.
"""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path

FOLDER_PREFIX = ".saving-"
NOTE = "superseded.json"


def _version_of(path: Path) -> list[int] | None:
    try:
        status = path.lstat()
    except OSError:  # An index's name may be longer than a name can be.
        return None
    return [status.st_size, status.st_mtime_ns]


def note_of(part: Path, old_files: Iterable[Path]) -> dict[str, object] | None:
    """What to note before `part` is renamed. None if none of the old files is there."""
    versions = {file.name: version for file in old_files if (version := _version_of(file))}
    return {"part": part.name, "files": versions} if versions else None


def superseded_by(hidden: Path) -> set[str]:
    """The names, beside a save's hidden folder, that the save has yet to remove."""
    with contextlib.suppress(OSError, ValueError):  # There is no note, or it is half written.
        note = json.loads((hidden / NOTE).read_bytes())
        if not (hidden / note["part"]).exists():
            files = note["files"]
            return {name for name in files if _version_of(hidden.parent / name) == files[name]}
    return set()


def superseded_in(folder: Path) -> set[str]:
    return {name for hidden in folder.glob(f"{FOLDER_PREFIX}*") for name in superseded_by(hidden)}
