"""`python -m interop inspect` and `python -m interop convert`."""

import dataclasses
import sys
from pathlib import Path

from interop.checkpoint.contents import Contents, first_few, is_entry, leaves_of, name_of
from interop.checkpoint.destinations import file_for, file_in
from interop.checkpoint.discovery import read_contents
from interop.checkpoint.loading import readable
from interop.checkpoint.opening import Checkpoint
from interop.checkpoint.paths import SAFETENSORS, indexes_of, suffix_of
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.saving import save
from interop.checkpoint.stored import Stored, Unreadable
from interop.checkpoint.tree_writer import SplitTree
from interop.errors import ArgumentError, FormatError


def _shown(text: str) -> str:
    """A file's own text may hold codes that a terminal would obey."""
    return text if text.isprintable() else ascii(text)


def _size(nbytes: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


def _placeholders_in(contents: Contents) -> list[str]:
    return [
        f"{_shown(name_of(steps))} ({leaf.class_name})"
        for steps, leaf in contents.leaves()
        if isinstance(leaf, Placeholder)
    ]


def inspect(path: str) -> None:
    """Prints each tensor, from the headers alone."""
    contents = read_contents(path)
    entries = [(s, leaf) for s, leaf in leaves_of(contents.as_dict()) if is_entry(leaf)]
    tensors = [(_shown(name_of(s)), leaf) for s, leaf in entries if isinstance(leaf, Stored)]
    rows = [("name", "shape", "dtype", "size")]
    rows += [(name, str(list(t.shape)), t.dtype.name, _size(t.nbytes)) for name, t in tensors]
    widths = [min(max(map(len, column)), 100) for column in zip(*rows, strict=True)]
    for *left, size in rows:
        print(*map(str.ljust, left, widths), size.rjust(widths[-1]), sep="  ")
    for name in contents.unlisted:
        print(f"{_shown(name)} is in a shard, but not in the index")
    for steps, leaf in entries:
        if not isinstance(leaf, Stored):
            print(f"{_shown(name_of(steps))} cannot be read: {_shown(leaf.reason)}")
    for described in _placeholders_in(contents):
        print(f"{described} is passed over, as only its own code could rebuild it")
    total = sum({tensor.key(): tensor.nbytes for _, tensor in tensors}.values())
    print(f"\n{len(tensors):,} tensor{'s' * (len(tensors) != 1)}, {_size(total)}")
    for key, value in contents.metadata.items():
        print(f"{_shown(key)}: {_shown(value)}")


def convert(source: str, destination: str, dtype: str | None, max_shard_bytes: int | None) -> None:
    """Rewrites the tensors of a checkpoint, and says what else it held."""
    contents = read_contents(source)
    leaves = [(name_of(steps), leaf) for steps, leaf in leaves_of(contents.as_dict()) if steps]
    stored = {name: leaf for name, leaf in leaves if isinstance(leaf, Stored)}
    if len(stored) != sum(isinstance(leaf, Stored) for _, leaf in leaves):
        raise ArgumentError(
            f"two tensors of {contents.path} would get the same name once their nested keys are "
            "joined with dots; load it, and save it with one of the keys changed"
        )
    others = [_shown(name) for name, leaf in leaves if not isinstance(leaf, Stored | Placeholder)]
    unreadable = [leaf for _, leaf in leaves if isinstance(leaf, Unreadable)]
    with Checkpoint(dataclasses.replace(contents, tree=stored)) as checkpoint:
        tensors = {name: s if _is_streamed(s) else checkpoint[name] for name, s in stored.items()}
        unlisted, foreign = list(map(_shown, contents.unlisted)), _placeholders_in(contents)
        file, is_folder = file_for(destination)
        file = file_in(file.parent, tensors.keys()) if is_folder else file
        keeps_metadata = suffix_of(file) == SAFETENSORS
        structure = contents.structure if keeps_metadata else None
        if contents.structure and not keeps_metadata:
            others.append("the nesting and its plain values")
        if _replaces(file, contents) and (lost := others + unlisted + foreign):
            raise ArgumentError(
                f"converting in place would lose {first_few(lost)}; name another path"
            )
        if unreadable and not tensors:
            readable((), unreadable[0])
        if foreign and not tensors:
            raise FormatError(
                f"{contents.path} has no tensors that can be read; it holds objects that only "
                f"their own code could rebuild: {first_few(foreign)}"
            )
        save(
            destination,
            SplitTree(tensors, structure, {}, contents.is_as_saved),
            dtype=dtype,
            metadata=checkpoint.metadata if keeps_metadata else None,
            max_shard_bytes=max_shard_bytes,
            progress=sys.stderr.isatty(),
        )
    if others:
        print(
            f"Left out {len(others):,} values that are not tensors: {first_few(others)}",
            file=sys.stderr,
        )
    if foreign:
        print(
            f"Left out {len(foreign):,} objects that only their own code could rebuild: "
            f"{first_few(foreign)}",
            file=sys.stderr,
        )
    if unlisted:
        print(f"Left out what the index does not list: {first_few(unlisted)}", file=sys.stderr)
    if not keeps_metadata and (keys := [_shown(k) for k in contents.metadata if k != "format"]):
        print(f"Left out the metadata: {first_few(keys)}", file=sys.stderr)


def _is_streamed(stored: Stored) -> bool:
    """Whether it cannot be mapped, but its rows can be read a few at a time."""
    source = stored.source
    return source.file is None and not source.is_sequential and stored.is_contiguous


def _replaces(file: Path, contents: Contents) -> bool:
    replaced = [path for path in (file, *indexes_of(file)) if path.exists()]
    sources = [source.file.path for source in contents.files if source.file]
    return any(path.samefile(source) for path in replaced for source in sources)
