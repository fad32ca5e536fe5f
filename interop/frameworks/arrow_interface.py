"""Columns and data frames that speak Arrow's C interface, such as Polars'.

Their own `__array__` turns nulls into NaN, and rounds large integers.
"""

import json
from collections.abc import Sized
from ctypes import string_at
from itertools import pairwise
from struct import iter_unpack
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from interop.core.native import Tensor
from interop.errors import UnsupportedSourceError
from interop.frameworks.arrow_structs import Chunk, Field, receive
from interop.frameworks.data_frames import check_column_order, side_by_side
from interop.frameworks.numpy.native import read_array
from interop.frameworks.protocols import is_collection
from interop.routing.native import Framework, mark_copied

# By Arrow's format strings.
_NUMBERS = dict(zip("cCsSiIlLefg", "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split(), strict=True))  # noqa: SIM905
_OFFSETS = {"+l": "i4", "+L": "i8", "u": "i4", "U": "i8", "z": "i4", "Z": "i8"}
_TEXT = ("u", "U", "vu")
_STRINGS = (*_TEXT, "z", "Z", "vz")
_BOOL, _STRUCT, _FIXED_LIST = "b", "+s", "+w:"
_NAMES = {"n": "nulls", "t": "dates or times", "d": "decimals", "+": "nested records"}
_LONGEST_INLINE = 12  # A string view holds a string of up to this many bytes itself.


class ArrowInterface(Framework):
    def __init__(self) -> None:
        super().__init__("Arrow's C interface")

    def recognises(self, obj: object) -> bool:
        cls = type(obj)
        if not (hasattr(cls, "__arrow_c_array__") or hasattr(cls, "__arrow_c_stream__")):
            return False
        # A stream with no length may be one that can be read only once. An array with a NumPy
        # dtype has no nulls, and its export may be something else: xarray's lists coordinates.
        is_numpy = isinstance(getattr(obj, "dtype", None), np.dtype)
        return isinstance(obj, Sized) and not is_numpy and not is_collection(obj)

    def is_leaf(self, obj: Any) -> bool:
        """A frame with text among its numbers is refused, since it would pass unconverted."""
        return _has_numbers(receive(obj, with_chunks=False)[0])

    def read(self, obj: Any, stream: object) -> Tensor:
        field, chunks = receive(obj)
        if field.format != _STRUCT:
            values = _joined(field, [_values(field, chunk) for chunk in chunks])
        elif field.children:
            parts = [_columns(field, chunk) for chunk in chunks]
            columns = [
                (child.name, _joined(child, [part[i] for part in parts]))
                for i, child in enumerate(field.children)
            ]
            values = side_by_side(columns, "a dict of the columns")
        else:
            values = np.empty((len(obj), 0))
        # Views are read-only. They are not immutable, since a column may view a NumPy array.
        return mark_copied(read_array(values)) if values.flags.writeable else read_array(values)

    def check_alike(self, objs: list[Any]) -> None:
        check_column_order(objs)


def _is_list(field: Field) -> bool:
    return field.format in ("+l", "+L") or field.format.startswith(_FIXED_LIST)


def _has_numbers(field: Field) -> bool:
    if field.dictionary:
        return _has_numbers(field.dictionary)
    # Polars' 128-bit integers, and decimals, count too, so that they are refused.
    is_number = field.format in (*_NUMBERS, _BOOL) or field.format.startswith(("_pl", "d:"))
    return is_number or any(map(_has_numbers, field.children))


def _joined(field: Field, parts: list[NDArray[Any]]) -> NDArray[Any]:
    parts = [part for part in parts if len(part)] or parts[:1] or [_values(field, None)]
    if len({part.shape[1:] for part in parts}) > 1:
        raise UnsupportedSourceError(
            f"the lists of {_named(field)} are ragged (they differ in length); pad them to one "
            "length first"
        )
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _named(field: Field) -> str:
    return f"the column {field.name!r}" if field.name else "the column"


def _buffer(chunk: Chunk | None, index: int, dtype: DTypeLike, rows: range) -> NDArray[Any]:
    dtype = np.dtype(dtype)
    if chunk is None or not rows:
        return np.empty(0, dtype)
    address = chunk.array.buffers[index] + rows.start * dtype.itemsize
    interface = {"version": 3, "shape": (len(rows),), "typestr": dtype.str, "data": (address, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=chunk.owner))


def _bits(chunk: Chunk | None, index: int, rows: range) -> NDArray[Any]:
    packed = _buffer(chunk, index, "u1", range(rows.start // 8, -(-rows.stop // 8)))
    return np.unpackbits(packed, bitorder="little")[rows.start % 8 :][: len(rows)].view(bool)


def _child(chunk: Chunk | None, index: int = 0) -> Chunk | None:
    return chunk and Chunk(chunk.array.children[index].contents, chunk.owner)


def _stored_rows(field: Field, chunk: Chunk | None, rows: range | None) -> range:
    """Where some rows, or all, lie in the chunk's buffers. It refuses nulls among them."""
    if chunk is None:
        return range(0)
    array = chunk.array
    rows = range(array.length) if rows is None else rows
    rows = range(array.offset + rows.start, array.offset + rows.stop)
    has_validity = array.null_count and array.n_buffers and array.buffers[0]
    if has_validity and (nulls := len(rows) - np.count_nonzero(_bits(chunk, 0, rows))):
        raise UnsupportedSourceError(f"{_named(field)} has {nulls} nulls; fill or drop them first")
    return rows


def _columns(field: Field, chunk: Chunk) -> list[NDArray[Any]]:
    rows = _stored_rows(field, chunk, None)
    return [_values(child, _child(chunk, i), rows) for i, child in enumerate(field.children)]


def _values(field: Field, chunk: Chunk | None, rows: range | None = None) -> NDArray[Any]:
    """A read-only view, or a writable copy. With no chunk, an empty array of the right type."""
    code, extension = field.format, field.metadata.get(b"ARROW:extension:name")
    is_known = code in (*_NUMBERS, *_STRINGS, _BOOL) or _is_list(field)
    if not is_known or extension not in (None, b"arrow.fixed_shape_tensor"):
        held = extension.decode() if extension else _NAMES.get(code[0], f"Arrow's type {code!r}")
        raise UnsupportedSourceError(
            f"{_named(field)} holds {held}, which is not a tensor type; cast it to numbers, or "
            "leave it out"
        )
    rows = _stored_rows(field, chunk, rows)
    if _is_list(field):
        return _lists(field, chunk, rows)
    if code in _STRINGS:
        strings = _strings(code, chunk, rows) if rows else []
        return np.array([each.decode() for each in strings] if code in _TEXT else strings, object)
    values = _bits(chunk, 1, rows) if code == _BOOL else _buffer(chunk, 1, _NUMBERS[code], rows)
    if field.dictionary is None:
        return values
    categories = chunk and Chunk(chunk.array.dictionary.contents, chunk.owner)
    return _values(field.dictionary._replace(name=field.name), categories)[values]  # type: ignore[no-any-return]


def _lists(field: Field, chunk: Chunk | None, rows: range) -> NDArray[Any]:
    if field.format.startswith(_FIXED_LIST):
        length = int(field.format.removeprefix(_FIXED_LIST))
        start = rows.start * length
    elif rows:
        offsets = _buffer(chunk, 1, _OFFSETS[field.format], range(rows.start, rows.stop + 1))
        start, length = int(offsets[0]), int(offsets[1] - offsets[0])
        if (np.diff(offsets) != length).any():
            raise UnsupportedSourceError(
                f"the lists of {_named(field)} are ragged (they differ in length); pad them to one "
                "length first"
            )
    else:
        start = length = 0
    inner = field.children[0]._replace(name=field.name)
    flat = _values(inner, _child(chunk), range(start, start + len(rows) * length))
    if b"ARROW:extension:name" not in field.metadata:
        return flat.reshape(len(rows), length, *flat.shape[1:])
    layout = json.loads(field.metadata[b"ARROW:extension:metadata"])
    order = layout.get("permutation") or range(len(layout["shape"]))
    return flat.reshape(len(rows), *layout["shape"]).transpose(0, *(axis + 1 for axis in order))


def _strings(code: str, chunk: Chunk | None, rows: range) -> list[bytes]:
    if code in _OFFSETS:
        offsets = _buffer(chunk, 1, _OFFSETS[code], range(rows.start, rows.stop + 1))
        data = _buffer(chunk, 2, "u1", range(offsets[0], offsets[-1])).tobytes()
        return [data[start:stop] for start, stop in pairwise((offsets - offsets[0]).tolist())]
    # A view has a length, and then the string, or else its start, its buffer and its offset there.
    views = _buffer(chunk, 1, "V16", rows).tobytes()
    return [
        views[16 * i + 4 : 16 * i + 4 + length]
        if length <= _LONGEST_INLINE
        else string_at(chunk.array.buffers[2 + index] + offset, length)  # type: ignore[union-attr]
        for i, (length, _, index, offset) in enumerate(iter_unpack("4i", views))
    ]
