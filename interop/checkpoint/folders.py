"""Which file to read, given a folder or the name of a sharded checkpoint."""

import errno
import re
from pathlib import Path

from interop.checkpoint import unsupported
from interop.checkpoint.addresses import Place, exists
from interop.checkpoint.contents import first_few
from interop.checkpoint.indexes import shards_of
from interop.checkpoint.paths import (
    CHECKPOINT_SUFFIXES,
    DISTRIBUTED_METADATA,
    DISTRIBUTED_PART,
    SAFETENSORS,
    USUAL_NAMES,
    indexes_of,
    suffix_of,
    unsharded_name,
)
from interop.checkpoint.superseding import superseded_in
from interop.errors import ArgumentError, FormatError, MissingFileError

_RANKS_OWN_METADATA = re.compile(r"__\d+\.metadata")
_STEP = re.compile(r"(\w+_)?\d+")
_SHARD = re.compile(r"-\d+-of-\d+\.")


def find(path: Place) -> Place:
    """A file or an index. Where there is a doubt, it names the candidates and takes none."""
    if path.is_dir():
        return _find_in(path)
    if exists(path):
        return path
    indexes = [index.name for index in indexes_of(path) if exists(index)]
    return _one_form(path.parent, indexes) if indexes else path


def checkpoints_in(folder: Place) -> dict[str, list[str]]:
    """The name of each checkpoint, with the file and the indexes that go by that name."""
    found: dict[str, list[str]] = {}
    for name in _checkpoint_files(folder):
        if not _SHARD.search(name):
            found.setdefault(unsharded_name(name), []).append(name)
    return found


def _checkpoint_files(folder: Place) -> list[str]:
    names = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
    return [name for name in names if unsharded_name(name).lower().endswith(CHECKPOINT_SUFFIXES)]


def _find_in(folder: Place) -> Place:
    found = checkpoints_in(folder)
    usual = [found.get(name) or found.get(older) for name, older in USUAL_NAMES.items()]
    if not any(usual) and _is_distributed(folder):
        return folder / DISTRIBUTED_METADATA
    candidates = [forms for forms in usual if forms] or _unusual_candidates(folder, found)
    if len(candidates) > 1:
        raise _ambiguous(folder, [name for forms in candidates for name in forms])
    return _one_form(folder, candidates[0])


def _is_distributed(folder: Place) -> bool:
    """Whether torch.distributed.checkpoint wrote it."""
    names = [entry.name for entry in folder.iterdir()]
    has_parts = any(name.endswith(DISTRIBUTED_PART) for name in names)
    if DISTRIBUTED_METADATA in names:
        return has_parts or not _checkpoint_files(folder)
    if any(map(_RANKS_OWN_METADATA.fullmatch, names)):
        raise FormatError(
            f"{folder}: torch.distributed.checkpoint wrote it with use_collectives=False, which "
            "is not supported; only the ranks that saved it can load it"
        )
    if has_parts:
        raise FormatError(
            f"{folder}: it has the files of torch.distributed.checkpoint without their hidden "
            f"{DISTRIBUTED_METADATA}; the save did not finish, or a copy left that out"
        )
    return False


def _unusual_candidates(folder: Place, found: dict[str, list[str]]) -> list[list[str]]:
    indexes = [form for name, forms in found.items() for form in forms if form != name]
    listed = {shard for index in indexes for shard in shards_of(folder / index)}
    whole = {name: forms for name, forms in found.items() if forms != [name] or name not in listed}
    shards = [name for name in _checkpoint_files(folder) if _SHARD.search(name)]
    # Shards that have lost their index are still a candidate, unless a save is replacing them.
    stems = tuple(Path(name).stem for name in whole)
    if orphans := [name for name in shards if name not in listed and not name.startswith(stems)]:
        if whole:
            raise _ambiguous(folder, [*(forms[0] for forms in whole.values()), *orphans])
        raise MissingFileError(
            errno.ENOENT, f"The index file of shard {orphans[0]} is missing from", str(folder)
        )
    if not whole:
        _check_not_another_format(folder)
        raise MissingFileError(errno.ENOENT, "No checkpoint in the folder", str(folder))
    safetensors = [forms for name, forms in whole.items() if suffix_of(Path(name)) == SAFETENSORS]
    return safetensors if safetensors and len(set(stems)) == 1 else list(whole.values())


def _check_not_another_format(folder: Place) -> None:
    names = [entry.name for entry in folder.iterdir()]
    # Orbax's manager keeps a folder for each step.
    for step in [name for name in names if _STEP.fullmatch(name) and (folder / name).is_dir()][:1]:
        names += [f.name for f in (folder / step).iterdir() if f.name.endswith("_METADATA")]
    if what := unsupported.name_folder(names):
        raise FormatError(f"{folder}: {what}")


def _one_form(folder: Place, forms: list[str]) -> Place:
    """Of a file and an index of one name, transformers takes the file and diffusers the index."""
    if len(forms) == 1:
        return folder / forms[0]
    stale = superseded_in(folder) if isinstance(folder, Path) else set()
    # After the notes, since a running save removes the old file and then its note.
    current = [name for name in forms if name not in stale and exists(folder / name)]
    shards = {name: shards_of(folder / name) for name in current if unsharded_name(name) != name}

    def is_whole(name: str) -> bool:
        if name not in shards:
            return not any(name in listed for listed in shards.values())
        return not shards[name] or any(exists(folder / shard) for shard in shards[name])

    if len(whole := list(filter(is_whole, current)) or forms) > 1:
        raise _ambiguous(folder, whole)
    return folder / whole[0]


def _ambiguous(folder: Place, names: list[str]) -> ArgumentError:
    return ArgumentError(f"{folder} holds {first_few(names)}; name one of them")
