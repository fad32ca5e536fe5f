"""`python -m interop inspect` and `python -m interop convert`."""

import sys
from pathlib import Path

from interop.checkpoint.contents import Contents, first_few, is_entry, leaves_of, name_of
from interop.checkpoint.destinations import file_for, file_in
from interop.checkpoint.discovery import read_contents
from interop.checkpoint.loading import readable
from interop.checkpoint.opening import Checkpoint
from interop.checkpoint.paths import SAFETENSORS, indexes_of, suffix_of
from interop.checkpoint.saving import save
from interop.checkpoint.stored import Stored, Unreadable
from interop.checkpoint.tree_writer import SplitTree
from interop.core.tensor import Tensor
from interop.errors import ArgumentError


def _shown(text: str) -> str:
    """A file's own text may hold codes that a terminal would obey."""
    return text if text.isprintable() else ascii(text)


def _size(nbytes: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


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
    total = sum({tensor.key(): tensor.nbytes for _, tensor in tensors}.values())
    print(f"\n{len(tensors):,} tensor{'s' * (len(tensors) != 1)}, {_size(total)}")
    for key, value in contents.metadata.items():
        print(f"{_shown(key)}: {_shown(value)}")


def convert(source: str, destination: str, dtype: str | None, max_shard_bytes: int | None) -> None:
    """Rewrites the tensors of a checkpoint, and says what else it held."""
    contents = read_contents(source)
    entries = contents.as_dict()
    unreadable = {key for key, entry in entries.items() if isinstance(entry, Unreadable)}
    with Checkpoint(contents) as checkpoint:
        values = {key: None if key in unreadable else checkpoint[key] for key in checkpoint}
        leaves = [(name_of(steps), leaf) for steps, leaf in leaves_of(values) if steps]
        tensors = {name: leaf for name, leaf in leaves if isinstance(leaf, Tensor)}
        others = [_shown(name) for name, leaf in leaves if not isinstance(leaf, Tensor)]
        if len(tensors) + len(others) != len(leaves):
            raise ArgumentError(f"two tensors of {source} have one name once keys are joined")
        unlisted = list(map(_shown, contents.unlisted))
        file, is_folder = file_for(destination)
        file = file_in(file.parent, tensors.keys()) if is_folder else file
        keeps_metadata = suffix_of(file) == SAFETENSORS
        structure = contents.structure if keeps_metadata else None
        if contents.structure and not keeps_metadata:
            others.append("the nesting and its plain values")
        if _replaces(file, contents) and (lost := others + unlisted):
            raise ArgumentError(
                f"converting in place would lose {first_few(lost)}; name another path"
            )
        if unreadable and not tensors:
            readable((), entries[unreadable.pop()])
        save(
            destination,
            SplitTree(tensors, structure, {}, contents.is_as_saved) if structure else tensors,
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
    if unlisted:
        print(f"Left out what the index does not list: {first_few(unlisted)}", file=sys.stderr)
    if not keeps_metadata and (keys := [_shown(k) for k in contents.metadata if k != "format"]):
        print(f"Left out the metadata: {first_few(keys)}", file=sys.stderr)


def _replaces(file: Path, contents: Contents) -> bool:
    replaced = [path for path in (file, *indexes_of(file)) if path.exists()]
    return any(path.samefile(source.path) for path in replaced for source in contents.files)
