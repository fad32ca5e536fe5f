"""From a path to its Contents: which format, and which shards."""

import errno
import re

from interop.checkpoint import numpy_format, safetensors_format, torch_format
from interop.checkpoint.contents import Contents, Selection, is_entry, name_of
from interop.checkpoint.files import File, naming
from interop.checkpoint.folders import DISTRIBUTED, find
from interop.checkpoint.indexes import read_index
from interop.checkpoint.paths import PathLike, as_path, suffix_of
from interop.checkpoint.tree_reader import Outline
from interop.checkpoint.zips import Archive
from interop.errors import FormatError, MissingFileError

_NOT_CHECKPOINTS = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the file; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head|body|error)": (
        "it is a web page, not a checkpoint; the download failed, or its address was of a page"
    ),
    rb"GGUF": "it is GGUF, which is not supported",
    rb"\x89HDF": "it is HDF5, which is not supported",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"(?s).{257}ustar": "it is a tar file; unpack it first",
    rb"\x80[\2-\5]": "it is a pickle that torch.save did not write, or is cut off",
    rb"\0+$": "it starts with zeros, as an unfinished download does",
    rb"$": "it is empty",
}


def read_contents(
    path: PathLike, selection: Selection | None = None, *, nested: bool = False
) -> Contents:
    """Reads headers only, and of shards, only those that hold something selected.

    A tree that `save` wrote is its tensors by name, unless it is to be `nested`.
    """
    while True:
        found = find(as_path(path))
        try:
            file = File(found)
        except MissingFileError:
            if find(as_path(path)) == found:
                raise
            continue  # A save has just put shards in the place of one file, or the reverse.
        with naming(file.path):
            if not _is_index(file):
                contents = _read_file(file)
                if nested and contents.structure is not None:
                    outline = Outline(contents.structure, contents.tree, selection)
                    contents.tree = outline.around(contents.tree, contents.is_as_saved)
                elif selection is not None:
                    contents.tree = selection.apply(contents.as_dict())
                return contents
            # A save may replace the whole set meanwhile, and then this starts again.
            try:
                contents = _read_shards(file, selection, nested)
            except MissingFileError:
                if not file.is_replaced():
                    raise
            else:
                if not file.is_replaced():
                    return contents


def _is_safetensors(head: bytes) -> bool:
    """Its length may start like any other format, but none of those has these zeros next."""
    return head[5:8] == bytes(3) and head[8:9] in (b"{", b" ", b"\n", b"\r", b"\t")


def _is_index(file: File) -> bool:
    head = file.read(0, 512)
    # Text in any of JSON's encodings starts with a brace, once marks and spaces are dropped.
    return bytes(4) not in head[:8] and head.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")[:1] == b"{"


def _read_file(file: File) -> Contents:
    if suffix_of(file.path) == ".distcp":  # Its bytes alone can pass for a whole checkpoint.
        raise FormatError(f"it is a part of {DISTRIBUTED}")
    head = file.read(0, 512)
    if _is_safetensors(head):
        return safetensors_format.read(file)
    if head.startswith(b"\x93NUMPY"):
        return numpy_format.read_npy(file)
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        folder = torch_format.folder_in(archive := Archive(file))
        if folder is None:
            return numpy_format.read_npz(archive)
        return torch_format.read_zip(archive, folder)
    if head[:1] == b"\x80" and torch_format.LEGACY_MAGIC.to_bytes(10, "little") in head[:32]:
        return torch_format.read_legacy(file)
    for pattern, fault in _NOT_CHECKPOINTS.items():
        if re.match(pattern, head):
            raise FormatError(fault)
    if _is_index(file):
        raise FormatError("it is an index, where a shard should be")
    if suffix_of(file.path) == ".json":
        raise FormatError(f"it is not valid JSON for an index, as it starts with {head[:32]!r}")
    raise FormatError(
        f"it is not safetensors, .npy, .npz or torch's format, or is cut off: it has "
        f"{file.nbytes:,} bytes, and starts with {head[:32]!r}"
    )


def _read_shards(index: File, selection: Selection | None, nested: bool) -> Contents:
    listed, structure = read_index(index)
    shards, outline = listed, None
    if nested and structure is not None:
        outline = Outline(structure, listed, selection)
        shards = {name: listed[name] for name in outline.tensor_names()}
    elif selection is not None:
        shards = selection.apply(shards)
    contents = Contents(dict.fromkeys(shards), [index], 0, structure=structure, is_as_saved=True)
    names_in: dict[str, list[str]] = {}
    for name, shard in shards.items():
        names_in.setdefault(shard, []).append(name)
    for shard, names in sorted(names_in.items()):
        try:
            file = File(index.path.parent / shard)
        except MissingFileError as error:
            why = f"{index.path} names a shard that is missing"
            raise MissingFileError(errno.ENOENT, why, error.filename) from None
        with naming(file.path):
            part = _read_file(file)
            held = {name_of(steps): leaf for steps, leaf in part.leaves() if is_entry(leaf)}
            for name in names:
                if name not in held:
                    raise FormatError(f"it lacks {name!r}, which the index puts there")
                contents.tree[name] = held[name]
        contents.unlisted += [name for name in held if name not in listed]
        file.release()  # There may be more shards than a process may have descriptors.
        contents.files.append(file)
        contents.stored_bytes += part.stored_bytes
        contents.metadata = part.metadata | contents.metadata
        contents.is_as_saved &= part.is_as_saved
    if outline is not None:
        contents.tree = outline.around(contents.tree, contents.is_as_saved)
    return contents
