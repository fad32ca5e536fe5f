"""torch.save's files: a zip file since torch 1.6, and a row of pickles before that."""

import io
import itertools
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from interop.api.types import DType, all_dtypes
from interop.checkpoint import limits, plain_data
from interop.checkpoint.contents import Contents, Steps, first_few, map_leaves
from interop.checkpoint.files import SEVERAL_SAVES, Cursor, File, Source, with_headers
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.plain_data import expect
from interop.checkpoint.safetensors_format import cut_off
from interop.checkpoint.stored import (
    Encoding,
    Stored,
    Unreadable,
    checked_axes,
    checked_shape,
    is_count,
)
from interop.checkpoint.unpickling import Global, Unfinished, unpickle
from interop.checkpoint.zips import Archive
from interop.errors import FormatError, InteropError

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_VERSION = 1001
_FLOAT4 = DType("float4_e2m1fn")
_STORAGES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
# Their values are never read, but the legacy format needs their sizes to find the other storages.
_QUANTIZED_STORAGES = {
    **{f"torch.{kind}Storage": "uint8" for kind in ("QInt8", "QUInt8", "QUInt4x2", "QUInt2x4")},
    "torch.QInt32Storage": "int32",
}


class _Storage(Source):
    """Its place in the file is found once the pickle has been read."""

    def __init__(self, key: str, dtype: DType, count: int) -> None:
        self.key, self.dtype, self.count = key, dtype, count
        self.nbytes = count * dtype.itemsize


def _tensor(
    storage: object, offset: object, shape: object, strides: object, dtype: Any, bits: Any
) -> Stored | Unreadable:
    """A view of `storage`, which is the whole of one as a tensor."""
    if not isinstance(storage, Stored) or not isinstance(storage.source, _Storage):
        raise FormatError("a tensor in it has no storage")
    dtype = storage.dtype if dtype is None else expect(dtype, DType)
    unit = DType("uint8") if dtype is _FLOAT4 else dtype  # torch counts that type in pairs.
    sizes, steps = checked_shape(shape, unit), checked_axes(strides, "strides")
    if not is_count(offset) or len(sizes) != len(steps):
        raise FormatError("a tensor in it has a bad offset, or not one stride for each axis")
    assert isinstance(offset, int)
    bits = {} if bits is None else expect(bits, dict)
    for bit in bits.keys() - {"conj", "neg"}:
        raise FormatError(f"a tensor in it is marked {str(bit)[:40]!r}, whose meaning is unknown")
    conjugate = bool(bits.get("conj")) and dtype.kind == "complex"
    encoding = Encoding(conjugate=conjugate, negate=bool(bits.get("neg")))
    if encoding.negate and dtype.kind == "bool":
        raise FormatError("a tensor of booleans in it is negated")
    steps = tuple([step if size > 1 else 0 for size, step in zip(sizes, steps, strict=True)])
    start = 0 if 0 in sizes else offset * unit.itemsize
    view = Stored(storage.source, storage.offset + start, unit, sizes, steps, encoding)
    if start + view.span > storage.span or not storage.is_contiguous:
        raise FormatError(
            f"a tensor of shape {sizes} reaches byte {start + view.span:,} of storage "
            f"{storage.source.key!r}, which has {storage.span:,}"
        )
    if dtype is not _FLOAT4:
        return view
    if not sizes or not view.is_contiguous or encoding.negate:
        return Unreadable(f"it is packed {dtype}, and is a scalar or a strided view")
    values = checked_shape((*sizes[:-1], 2 * sizes[-1]), dtype)
    return Stored(view.source, view.offset, dtype, values)


def _rebuild_v2(
    storage: Any, offset: Any, shape: Any, strides: Any, grad: Any, hooks: Any, bits: Any = None
) -> object:
    return _tensor(storage, offset, shape, strides, None, bits)


def _rebuild_v3(*arguments: Any) -> object:
    storage, offset, shape, strides, _, _, dtype, *bits = arguments
    return _tensor(storage, offset, shape, strides, dtype, bits[0] if bits else None)


def _first(tensor: object, *ignored: object) -> object:
    return expect(tensor, Stored, Unreadable)


def _with_attributes(function: Any, kind: object, arguments: Any, attributes: object) -> object:
    is_rebuilder = expect(function, Global).name.startswith("torch._utils.")
    if not is_rebuilder or len(expect(arguments, tuple)) > 8:
        raise TypeError(f"{function.name} makes no tensor of these arguments")
    return function.apply(arguments)


def _device(kind: object, index: object = None) -> str:
    return f"{expect(kind, str)}:{index}" if is_count(index) else expect(kind, str)


_CALLS: dict[str, Callable[..., object] | None] = {
    "torch._utils._rebuild_tensor": partial(_tensor, dtype=None, bits=None),
    "torch._utils._rebuild_tensor_v2": _rebuild_v2,
    "torch._utils._rebuild_tensor_v3": _rebuild_v3,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _first,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch.Size": lambda sizes: checked_axes(sizes, "torch.Size"),
    "torch.device": _device,
    "torch.Tensor": None,
    "torch.nn.parameter.Parameter": None,
}
NAMES: dict[str, object] = {
    **plain_data.NAMES,
    **{name: Global(name, call) for name, call in _CALLS.items()},
    **{
        f"torch.{dtype}": dtype
        for dtype in all_dtypes()
        if dtype.bits >= 8 and dtype.kind in ("bool", "integer", "float", "complex")
    },
    "torch.float4_e2m1fn_x2": _FLOAT4,
    **{
        (name := f"{module}.{kind}Storage"): Global(name, dtype=DType(dtype))
        for module in ("torch", "torch.cuda")
        for kind, dtype in _STORAGES.items()
    },
    **{name: Global(name, dtype=DType(dtype)) for name, dtype in _QUANTIZED_STORAGES.items()},
    "torch.storage.UntypedStorage": Global("torch.storage.UntypedStorage", dtype=DType("uint8")),
}


class _Pickle:
    """The object that was saved, and the storages that it names."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.storages: dict[str, _Storage] = {}
        self._tensor_count = 0
        self._tree = unpickle(stream, NAMES, self._load_storage)

    def _load_storage(self, identity: Any) -> object:
        if expect(identity, tuple)[0] == "module":  # The legacy format keeps a class's source.
            return identity[1]
        tag, kind, key, _, count, *view = identity[:6]
        if isinstance(kind, Placeholder):
            return kind
        dtype = expect(kind, Global).dtype
        if tag != "storage" or dtype is None or not is_count(count):
            raise FormatError("it refers to something that is not a storage")
        storage = self.storages.setdefault(expect(key, str), _Storage(key, dtype, count))
        limits.check_tensor_count(len(self.storages))
        if storage.nbytes != count * dtype.itemsize:
            raise FormatError(f"it gives storage {key!r} two sizes")
        # In the oldest files, a storage may be a range of another.
        _, first, length = view[0] if view and view[0] is not None else (None, 0, count)
        if not (is_count(first) and is_count(length) and first + length <= count):
            raise FormatError(f"a view reaches outside storage {key!r}")
        if kind.name in _QUANTIZED_STORAGES:
            return Placeholder(kind.name)
        return Stored(storage, first * dtype.itemsize, dtype, (length,))

    def tree(self, places: dict[str, tuple[Source, int]], swapped: bool) -> object:
        """The object, with each tensor at its place in the file."""

        def finish(steps: Steps, leaf: Any) -> object:
            if isinstance(leaf, Global):
                return Placeholder(leaf.name)
            if isinstance(leaf, Unfinished):
                leaf = leaf.finish()
            if not isinstance(leaf, Stored):
                return leaf
            self._tensor_count += 1
            limits.check_tensor_count(self._tensor_count)
            if isinstance(leaf.source, _Storage):
                leaf = leaf.moved(*places[leaf.source.key])
                if swapped and leaf.dtype.itemsize > 1:
                    leaf.encoding = leaf.encoding._replace(swapped=True)
            return leaf

        try:
            return map_leaves(self._tree, finish)
        except InteropError:
            raise
        except (TypeError, ValueError) as error:
            raise FormatError(f"its pickle is damaged: {error}") from None


def folder_in(archive: Archive) -> str | None:
    """The folder that torch wrote, or None if the zip file is not torch's."""
    folders = [
        name.split("/")[0] for name in archive.members if name.split("/")[1:] == ["data.pkl"]
    ]
    if len(folders) > 1:
        raise FormatError(f"it holds several of torch's archives: {first_few(folders)}")
    return folders[0] if folders else None


def read_zip(archive: Archive, folder: str) -> Contents:
    members = archive.members
    if f"{folder}/constants.pkl" in members:
        raise FormatError("it is TorchScript, which is a program; save the model's state_dict")
    order = members.get(f"{folder}/byteorder")
    byte_order = b"little" if order is None else archive.read(order, 8)
    if byte_order not in (b"little", b"big"):
        raise FormatError(f"its byte order {byte_order!r} is unknown")
    data = members[f"{folder}/data.pkl"]
    limits.check_header_size(data.file_size, "its pickle")
    saved = _Pickle(io.BytesIO(archive.read_whole(data)))
    places = {}
    by_member = {f"{folder}/data/{key}": storage for key, storage in saved.storages.items()}
    for name in archive.in_turn(by_member):
        key, storage = by_member[name].key, by_member[name]
        if (member := members.get(name)) is None:
            raise FormatError(f"storage {key!r} is missing")
        if member.file_size != storage.nbytes:
            raise FormatError(
                f"storage {key!r} has {member.file_size:,} bytes, and should have "
                f"{storage.nbytes:,}"
            )
        places[key] = archive.locate(member)
        archive.note_checksum(member, *places[key])
    return Contents(saved.tree(places, byte_order == b"big"), [archive.file], archive.stored_bytes)


def read_legacy(file: File) -> Contents:
    stream = io.BufferedReader(Cursor(file), 1 << 16)

    def plain() -> Any:
        return unpickle(stream, {}, lambda identity: None)

    if plain() != LEGACY_MAGIC or plain() != _LEGACY_VERSION:
        raise FormatError("it is not a version of torch's format that is known")
    plain()  # The writer's system. The data is little-endian on any.
    saved, keys = _Pickle(stream), plain()
    if type(keys) is not list or not all(type(key) is str for key in keys):
        raise FormatError("its list of storages is damaged")
    places: dict[str, tuple[Source, int]] = {}
    reached = stream.tell()
    sizes = [8 + saved.storages[key].nbytes if key in saved.storages else 0 for key in keys]
    starts = zip(keys, itertools.accumulate(sizes, initial=reached), strict=False)
    for key, _ in with_headers(starts, lambda pair: [(file, pair[1], 8)]):
        if key not in saved.storages or key in places:
            raise FormatError(f"storage {key!r} belongs to no tensor, or is listed twice")
        storage = saved.storages[key]
        if (end := reached + 8 + storage.nbytes) > file.nbytes:
            raise cut_off(file, end, f"storage {key!r}")
        if (count := int.from_bytes(file.read(reached, 8), "little")) != storage.count:
            raise FormatError(
                f"storage {key!r} has {count:,} elements, and should have {storage.count:,}"
            )
        places[key], reached = (file, reached + 8), end
    for key in saved.storages.keys() - places.keys():
        raise FormatError(f"storage {key!r} is missing")
    if reached < file.nbytes:
        if LEGACY_MAGIC.to_bytes(10, "little") in file.read(reached, 32):
            raise FormatError(SEVERAL_SAVES)
        raise FormatError(f"{file.nbytes - reached:,} bytes follow its last storage")
    return Contents(saved.tree(places, False), [file], file.nbytes)
