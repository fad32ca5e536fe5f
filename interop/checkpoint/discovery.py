"""From a path to its Contents: which format, and which shards."""

from interop.checkpoint import (
    distributed_format,
    numpy_format,
    safetensors_format,
    torch_format,
    unsupported,
)
from interop.checkpoint.addresses import Place, open_file, open_part, prepare
from interop.checkpoint.contents import Contents, Selection, is_entry, name_of
from interop.checkpoint.file_objects import FileObject, is_file_object
from interop.checkpoint.files import File, naming
from interop.checkpoint.folders import find
from interop.checkpoint.indexes import read_index
from interop.checkpoint.origins import (
    Origin,
    StorageOptions,
    check_no_options,
    place_of,
    with_hub_hint,
)
from interop.checkpoint.paths import DISTRIBUTED_PART, suffix_of
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.tree_reader import Outline
from interop.checkpoint.zips import Archive
from interop.errors import ArgumentError, FormatError, MissingFileError


def read_contents(
    origin: Origin,
    selection: Selection | None = None,
    *,
    nested: bool = False,
    storage_options: StorageOptions = None,
) -> Contents:
    """Reads headers only, and of shards, only those that hold something selected.

    A tree that `save` wrote is its tensors by name, unless it is to be `nested`.
    """
    if is_file_object(origin):
        check_no_options(storage_options)
        return _read_file_object(FileObject(origin), selection, nested)
    place = place_of(origin, storage_options)
    while True:
        found = find(place)
        try:
            file = open_file(found)
        except MissingFileError as error:
            if find(place) == found:
                raise with_hub_hint(error, origin) from None
            continue  # A save has just put shards in the place of one file, or the reverse.
        with naming(file.path):
            if distributed_format.is_metadata(file):
                return distributed_format.read(file, found, selection)
            if not _is_index(file):
                return _read_alone(file, selection, nested)
            # A save may replace the whole set meanwhile, and then this starts again.
            try:
                contents = _read_shards(file, found, selection, nested)
            except MissingFileError:
                if not file.is_replaced():
                    raise
            else:
                if not file.is_replaced():
                    return contents


def _read_file_object(file: File, selection: Selection | None, nested: bool) -> Contents:
    with naming(file.path):
        if _is_index(file) or distributed_format.is_metadata(file):
            raise ArgumentError(
                "it is an index of other files, which cannot be found from a file object; pass its "
                "path or its address"
            )
        return _read_alone(file, selection, nested)


def _read_alone(file: File, selection: Selection | None, nested: bool) -> Contents:
    contents = _read_file(file)
    _check_not_one_object(contents.tree)
    if nested and contents.structure is not None:
        outline = Outline(contents.structure, contents.tree, selection)
        contents.tree = outline.around(contents.tree, contents.is_as_saved)
    elif selection is not None:
        contents.tree = selection.apply(contents.as_dict())
    return contents


def _check_not_one_object(tree: object) -> None:
    if isinstance(tree, Placeholder):
        raise FormatError(
            f"it is nothing but a {tree.class_name}, which is neither a dense tensor nor plain "
            "data. No code in a file is run here; save a state_dict of tensors in its place"
        )


def _is_safetensors(head: bytes) -> bool:
    """Its length may start like any other format, but none of those has these zeros next."""
    return head[5:8] == bytes(3) and head[8:9] in (b"{", b" ", b"\n", b"\r", b"\t")


def _is_index(file: File) -> bool:
    head = file.read(0, 512)
    # Text in any of JSON's encodings starts with a brace, once marks and spaces are dropped.
    return bytes(4) not in head[:8] and head.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")[:1] == b"{"


def _read_file(file: File) -> Contents:
    if suffix_of(file.path) == DISTRIBUTED_PART:  # Its bytes alone can pass for a whole one.
        raise FormatError(
            "it is a part of what torch.distributed.checkpoint wrote; name the folder"
        )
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
    if what := unsupported.name_file(file.read(0, unsupported.HEAD_BYTES)):
        raise FormatError(f"it is {what}")
    if _is_index(file):
        raise FormatError("an index names it as a shard, but it is another index")
    if suffix_of(file.path) == ".json":
        raise FormatError(f"it is not valid JSON for an index, as it starts with {head[:32]!r}")
    raise FormatError(
        f"it is not safetensors, .npy, .npz or torch's format, or is cut off: it has "
        f"{file.nbytes:,} bytes, and starts with {head[:32]!r}"
    )


def _is_tensor(leaf: object) -> bool:
    """A sparse or quantized one is a placeholder."""
    return is_entry(leaf) or isinstance(leaf, Placeholder)


def _read_shards(index: File, place: Place, selection: Selection | None, nested: bool) -> Contents:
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
    prepare(place.parent, names_in)
    for shard, names in sorted(names_in.items()):
        file = open_part(place, shard)
        with naming(file.path):
            part = _read_file(file)
            _check_not_one_object(part.tree)
            held = {name_of(steps): leaf for steps, leaf in part.leaves() if _is_tensor(leaf)}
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
