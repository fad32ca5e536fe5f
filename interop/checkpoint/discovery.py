"""From a path to its Contents: which file of a folder, which format, and which shards."""

import errno
import os
import re
from pathlib import Path, PurePosixPath

from interop.checkpoint import limits, numpy_format, safetensors_format, torch_format
from interop.checkpoint.contents import Contents, Selection, is_entry, name_of
from interop.checkpoint.files import File, naming
from interop.checkpoint.zips import Archive
from interop.errors import ArgumentError, ArgumentTypeError, FormatError, MissingFileError

PathLike = str | os.PathLike[str]

INDEX_SUFFIX = ".index.json"
DEFAULT_NAME = "model.safetensors"
_USUAL_NAMES = (
    DEFAULT_NAME,
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.bin",
)
_SUFFIXES = ((".safetensors",), (".bin", ".pt", ".pth", ".ckpt"), (".npz", ".npy"))
_INDEX = re.compile(r"\.index(\.\w+)?\.json$")
_SHARD = re.compile(r"-\d+-of-\d+\.")
_MOST_HELD_FILES = 32  # A checkpoint may have more shards than a process may have descriptors.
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


def as_path(path: object) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"expected a path, not a {type(path).__name__}")
    if not (text := os.fsdecode(path)) or "\0" in text:
        raise ArgumentError(f"{text!r} is not a path")
    return Path(text)


def index_of(path: Path) -> Path:
    return path.with_name(path.name + INDEX_SUFFIX)


def read_contents(path: PathLike, selection: Selection | None = None) -> Contents:
    """Reads headers only, and of shards, only those that hold something selected."""
    while True:
        file = File(_find(as_path(path)))
        with naming(file.path):
            if not _is_index(file):
                contents = _read_file(file)
                if selection is not None:
                    contents.tree = selection.apply(contents.as_dict())
                return contents
            # A save may replace the whole set meanwhile, and then this starts again.
            try:
                contents = _read_shards(file, selection)
            except MissingFileError:
                if not file.is_replaced():
                    raise
            else:
                if not file.is_replaced():
                    return contents


def _find(path: Path) -> Path:
    if not path.is_dir():
        return index_of(path) if not os.path.lexists(path) and index_of(path).exists() else path
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
    for usual in _USUAL_NAMES:
        for name in (usual, usual + INDEX_SUFFIX):
            if name in names:
                return path / name
    for suffixes in _SUFFIXES:
        found = sorted(name for name in names if _INDEX.sub("", name).endswith(suffixes))
        whole = [name for name in found if not _SHARD.search(name)]
        whole = [name for name in whole if name.removesuffix(INDEX_SUFFIX) not in {*whole} - {name}]
        if len(whole) == 1:
            return path / whole[0]
        if whole:
            raise ArgumentError(f"{path} holds {', '.join(whole[:8])}; name one of them")
        if found:
            raise MissingFileError(errno.ENOENT, f"No index for shard {found[0]} in", str(path))
    raise MissingFileError(errno.ENOENT, "No checkpoint in the folder", str(path))


def _is_safetensors(head: bytes) -> bool:
    """Its length may start like any other format, but none of those has these zeros next."""
    return head[5:8] == bytes(3) and head[8:9] in (b"{", b" ", b"\n", b"\r", b"\t")


def _is_index(file: File) -> bool:
    head = file.read(0, 512)
    # Text in any of JSON's encodings starts with a brace, once marks and spaces are dropped.
    return bytes(4) not in head[:8] and head.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")[:1] == b"{"


def _read_file(file: File) -> Contents:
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
    if file.path.suffix == ".json":
        raise FormatError(f"it is not valid JSON for an index, as it starts with {head[:32]!r}")
    raise FormatError(
        f"it is not safetensors, .npy, .npz or torch's format, or is cut off: it has "
        f"{file.nbytes:,} bytes, and starts with {head[:32]!r}"
    )


def read_index(file: File) -> dict[str, str]:
    """The shard of each tensor."""
    limits.check_header_size(file.nbytes, "the index")
    text = file.read(0, file.nbytes)
    shards = safetensors_format.parse_json(text, "the index").get("weight_map")
    if type(shards) is not dict or not safetensors_format.is_metadata(shards):
        raise FormatError(
            "it is JSON, but not an index with a weight_map of names to files: it starts with "
            f"{text[:80]!r}"
        )
    limits.check_tensor_count(len(shards))
    # As text, since in the hub's cache every shard is a link to somewhere else.
    paths = {shard: PurePosixPath(shard) for shard in set(shards.values())}
    for shard, path in paths.items():
        if path.is_absolute() or ".." in path.parts or not path.parts or not shard.isprintable():
            raise FormatError(f"it names the shard {shard!r}, which is not a file in its folder")
    return {name: str(paths[shard]) for name, shard in shards.items()}


def _read_shards(index: File, selection: Selection | None) -> Contents:
    shards = listed = read_index(index)
    if selection is not None:
        shards = selection.apply(shards)
    contents = Contents(dict.fromkeys(shards), [index], 0)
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
        if len(names_in) > _MOST_HELD_FILES:
            file.release()
        contents.files.append(file)
        contents.stored_bytes += part.stored_bytes
        contents.metadata = part.metadata | contents.metadata
    return contents
