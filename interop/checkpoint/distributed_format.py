"""torch.distributed.checkpoint's folders, in which each rank has written its own slices.

`.metadata` is a pickle that gives the slice, the file and the range of each piece. That range is a
whole torch.save archive, unless the writer chose safetensors.
"""

import contextlib
import io
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from interop.api.types import DType
from interop.checkpoint import limits, safetensors_format, torch_format
from interop.checkpoint.addresses import Place, open_part
from interop.checkpoint.contents import Contents, Selection, Steps, leaves_of, map_leaves
from interop.checkpoint.files import File, HeaderRange, Window, naming, with_headers
from interop.checkpoint.indexes import checked_shard
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.plain_data import expect
from interop.checkpoint.stored import Stored, Unreadable, checked_axes, checked_shape, is_count
from interop.checkpoint.tiles import Box, Tile, Tiled
from interop.checkpoint.unpickling import Global, Record, unpickle
from interop.checkpoint.zips import TAIL_BYTES, Archive
from interop.errors import FormatError, InteropError

_PACKAGE = "torch.distributed.checkpoint"
_CLASSES = [
    f"{_PACKAGE}.metadata.Metadata",
    f"{_PACKAGE}.metadata.MetadataIndex",
    f"{_PACKAGE}.metadata.BytesStorageMetadata",
    f"{_PACKAGE}.metadata.ChunkStorageMetadata",
    f"{_PACKAGE}.metadata.TensorStorageMetadata",
    f"{_PACKAGE}.metadata.TensorProperties",
    f"{_PACKAGE}.filesystem._StorageInfo",
    "torch.distributed._shard.sharded_tensor.metadata.TensorProperties",  # Before torch 2.2.
]
_NAMES = torch_format.NAMES | {
    name: Global(name, partial(Record, name.rpartition(".")[2])) for name in _CLASSES
}
_HEAD_BYTES = 1024  # In an archive of one tensor, all that comes before the values.


def is_metadata(file: File) -> bool:
    head = file.read(0, 64)
    return head[:1] == b"\x80" and f"{_PACKAGE}.metadata".encode() in head


def read(file: File, place: Place, selection: Selection | None) -> Contents:
    """Opens only the files that hold something selected."""
    limits.check_header_size(file.nbytes, "its pickle")
    saved = unpickle(io.BytesIO(file.read(0, file.nbytes)), _NAMES, lambda identity: None)
    parts = _Parts(place)
    with _translating():
        metadata = _state(saved, "Metadata")
        entries = expect(metadata["state_dict_metadata"], dict)
        limits.check_tensor_count(len(entries))
        pieces = {}
        for index, where in expect(metadata["storage_data"], dict).items():
            key = _state(index, "MetadataIndex")
            pieces[key["fqn"], key.get("offset")] = where
        pending = {name: _Entry(name, entry, pieces, parts) for name, entry in entries.items()}
        tree = _nested(pending, metadata.get("planner_data"))
    if selection is not None:
        tree = selection.apply(tree)
    wanted = [leaf for _, leaf in leaves_of(tree) if isinstance(leaf, _Entry)]
    values = {entry: entry.read() for entry in with_headers(wanted, _Entry.headers)}
    tree = map_leaves(tree, lambda _, leaf: values[leaf] if isinstance(leaf, _Entry) else leaf)
    files = list(parts.files.values())
    return Contents(tree, [file, *files], sum(part.nbytes for part in files))


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except InteropError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        why = f"{type(error).__name__}: {error!s:.200}"
        raise FormatError(f"it is damaged, or of a version that is not known ({why})") from None


def _state(record: object, kind: str) -> Any:
    if isinstance(record, Placeholder):
        raise FormatError(f"it has a {record.class_name} where torch's own writer has a {kind}")
    if not isinstance(record, Record) or record.kind != kind:
        raise TypeError(f"expected a {kind}")
    return expect(record.state, tuple if kind == "TensorProperties" else dict)


def _nested(entries: dict[str, "_Entry"], paths: object) -> dict[Any, Any]:
    """As in torch, a number in a path is a place in a list, and every other key is text."""
    root: dict[Any, Any] = {}
    for name, entry in entries.items():
        *outer, last = _path_of(expect(name, str), paths)
        node = root
        for step in outer:
            node = expect(node.setdefault(step, {}), dict)
        if node.setdefault(last, entry) is not entry:
            raise ValueError(f"{name!r} is in the place of another entry")
    count = 0

    def with_lists(node: object) -> Any:
        nonlocal count
        if not isinstance(node, dict):
            return node
        children = {key: with_lists(child) for key, child in node.items()}
        if not children or not all(map(is_count, children)):
            return children
        limits.check_value_count(count := count + max(children) + 1)
        return [children.get(place) for place in range(max(children) + 1)]

    return {key: with_lists(child) for key, child in root.items()}


def _path_of(name: str, paths: object) -> Steps:
    path = expect(paths.get(name, (name,)) if isinstance(paths, dict) else (name,), tuple, list)
    if len(path) > limits.MAX_DEPTH:
        raise limits.too_deep()
    return tuple(expect(step, str, int) for step in path)


class _Parts:
    """The ranks' files. Each is opened once, so all that is read from it is of one version."""

    def __init__(self, metadata: Place) -> None:
        self._metadata = metadata
        self.files: dict[str, File] = {}
        self._safetensors: dict[tuple[File, int], dict[str, Stored]] = {}

    def open(self, name: str) -> File:
        if name not in self.files:
            self.files[name] = open_part(self._metadata, checked_shard(name))
            self.files[name].release()  # There may be more than a process may have descriptors.
        return self.files[name]

    def safetensors_in(self, file: File, offset: int) -> dict[str, Stored]:
        """All of a file's tensors then have one offset, where one header describes them."""
        if (file, offset) not in self._safetensors:
            window = Window(file, offset, file.nbytes - offset)
            self._safetensors[file, offset] = safetensors_format.read(window).tree
        return self._safetensors[file, offset]


class _Piece(Tile):
    """A range of one rank's file. It holds a slice of a tensor, or any other value."""

    dtype: DType

    def __init__(self, name: str, where: object, parts: _Parts) -> None:
        fields = _state(where, "_StorageInfo")
        if transforms := fields.get("transform_descriptors"):
            names = [expect(each, str) for each in expect(transforms, list, tuple)]
            raise FormatError(
                f"it was written with the extension {names!r:.200}, which is not supported; load "
                "it with torch.distributed.checkpoint"
            )
        offset, self._length = checked_axes((fields["offset"], fields["length"]), "range")
        self._name, self._parts = name, parts
        self._stored: Stored | None = None
        self._file, self._offset = parts.open(expect(fields["relative_path"], str)), offset
        if (end := offset + self._length) > self._file.nbytes:
            with naming(self._file.path):
                raise safetensors_format.cut_off(self._file, end, "a piece")

    @property
    def start(self) -> tuple[File, int]:
        return self._file, self._offset

    def headers(self) -> Sequence[HeaderRange]:
        end = self._offset + self._length
        if self._length <= _HEAD_BYTES + TAIL_BYTES:
            return [(self._file, self._offset, self._length)]
        return [(self._file, self._offset, _HEAD_BYTES), (self._file, end - TAIL_BYTES, TAIL_BYTES)]

    def value(self) -> Any:
        with naming(self._file.path), naming(f"the piece of {self._name!r}"):
            if not self._file.read(self._offset, 8).startswith(b"PK\3\4"):
                return self._parts.safetensors_in(self._file, self._offset).get(self._name)
            archive = Archive(Window(self._file, self._offset, self._length))
            if (folder := torch_format.folder_in(archive)) is None:
                raise FormatError("it is not one of torch's archives")
            return torch_format.read_zip(archive, folder).tree

    def stored(self) -> Stored:
        if self._stored is None:
            value, shape = self.value(), tuple(map(len, self.box))
            if not isinstance(value, Stored) or (value.dtype, value.shape) != (self.dtype, shape):
                raise FormatError(
                    f"{self._file.path}: the piece of {self._name!r} is not the dense {self.dtype} "
                    f"tensor of shape {shape} that the metadata describes"
                )
            self._stored = value
        return self._stored


class _Entry:
    """A name in the metadata. Nothing more is done for it unless it is selected."""

    def __init__(self, name: str, record: Any, pieces: dict[Any, object], parts: _Parts) -> None:
        self._name, self._record, self._pieces, self._parts = name, record, pieces, parts
        self._is_tensor = expect(record, Record).kind != "BytesStorageMetadata"

    def headers(self) -> Sequence[HeaderRange]:
        with self._naming_errors():
            return () if self._is_tensor else self._piece(None).headers()

    def read(self) -> object:
        with self._naming_errors():
            return self._tensor() if self._is_tensor else self._piece(None).value()

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        with naming(f"entry {self._name!r}"), _translating():
            yield

    def _piece(self, offsets: object) -> _Piece:
        if (where := self._pieces.get((self._name, offsets))) is None:
            raise FormatError("no file is listed for a piece of it")
        return _Piece(self._name, where, self._parts)

    def _tensor(self) -> Stored | Unreadable | Placeholder:
        fields = _state(self._record, "TensorStorageMetadata")
        dtype = expect(_state(fields["properties"], "TensorProperties")[0], DType, Placeholder)
        if isinstance(dtype, Placeholder):
            return dtype
        if dtype.bits < 8:
            return Unreadable(f"it is packed {dtype}, whose pieces cannot be joined here")
        shape, tiles = checked_shape(fields["size"], dtype), []
        for chunk in expect(fields["chunks"], list):
            if all(box := _box_of(_state(chunk, "ChunkStorageMetadata"), len(shape))):
                tiles.append(piece := self._piece(tuple(axis.start for axis in box)))
                piece.box, piece.dtype = box, dtype
        if len({tile.start for tile in tiles}) < len(tiles):
            raise FormatError("several of its pieces were written to one place")
        return Stored(
            Tiled(shape, tiles, any(t.start[0].is_remote for t in tiles)), 0, dtype, shape
        )


def _box_of(chunk: dict[str, Any], ndim: int) -> Box:
    offsets, sizes = (checked_axes(chunk[key], key) for key in ("offsets", "sizes"))
    if not len(offsets) == len(sizes) == ndim:
        raise FormatError("a piece of it has a different number of axes from the whole tensor")
    return tuple(range(start, start + size) for start, size in zip(offsets, sizes, strict=True))
