"""The structs of Arrow's C data interface, taken from any producer. It needs no pyarrow."""

import ctypes
import struct
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from interop.errors import ExchangeError

_Release = CFUNCTYPE(None, c_void_p)
_get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Schema(ctypes.Structure):
    pass


class Array(ctypes.Structure):
    pass


_Schema._fields_ = [
    ("format", c_char_p),
    ("name", c_char_p),
    ("metadata", c_void_p),
    ("flags", c_int64),
    ("n_children", c_int64),
    ("children", POINTER(POINTER(_Schema))),
    ("dictionary", POINTER(_Schema)),
    ("release", _Release),
    ("private_data", c_void_p),
]
Array._fields_ = [
    ("length", c_int64),
    ("null_count", c_int64),
    ("offset", c_int64),
    ("n_buffers", c_int64),
    ("n_children", c_int64),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(Array))),
    ("dictionary", POINTER(Array)),
    ("release", _Release),
    ("private_data", c_void_p),
]


class _Stream(ctypes.Structure):
    _fields_ = [
        ("get_schema", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_next", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_last_error", CFUNCTYPE(c_char_p, c_void_p)),
        ("release", _Release),
        ("private_data", c_void_p),
    ]


class Field(NamedTuple):
    name: str
    format: str
    metadata: dict[bytes, bytes]
    children: list["Field"]
    dictionary: "Field | None"


class Chunk(NamedTuple):
    array: Array
    owner: object  # It keeps the struct and its buffers alive.


class _Received:
    """A struct that a stream fills in, and which is then ours to release."""

    def __init__(self, kind: type[ctypes.Structure]) -> None:
        self.struct = kind()
        self._address = ctypes.addressof(self.struct)  # At exit, `ctypes` may be gone.

    def __del__(self) -> None:
        if self.struct.release:
            self.struct.release(self._address)


def receive(producer: Any, *, with_chunks: bool = True) -> tuple[Field, list[Chunk]]:
    """The type and the chunks of an object with `__arrow_c_array__` or `__arrow_c_stream__`."""
    if hasattr(type(producer), "__arrow_c_array__"):
        schema, array = producer.__arrow_c_array__()
        field = _field(_Schema.from_address(_get_pointer(schema, b"arrow_schema")))
        return field, [Chunk(Array.from_address(_get_pointer(array, b"arrow_array")), array)]
    capsule = producer.__arrow_c_stream__()
    stream = _Stream.from_address(_get_pointer(capsule, b"arrow_array_stream"))
    schema = _call(stream, stream.get_schema, _Schema)
    chunks = []
    while with_chunks and (array := _call(stream, stream.get_next, Array)).struct.release:
        chunks.append(Chunk(array.struct, array))
    return _field(schema.struct), chunks


def _call(stream: _Stream, function: Any, kind: type[ctypes.Structure]) -> Any:
    received = _Received(kind)
    if code := function(byref(stream), byref(received.struct)):
        message = stream.get_last_error(byref(stream)) or b"error %d" % code
        raise ExchangeError(f"the Arrow stream failed: {message.decode(errors='replace')}")
    return received


def _field(schema: _Schema) -> Field:
    return Field(
        (schema.name or b"").decode(),
        schema.format.decode(),
        _metadata(schema.metadata) if schema.metadata else {},
        [_field(schema.children[i].contents) for i in range(schema.n_children)],
        _field(schema.dictionary.contents) if schema.dictionary else None,
    )


def _metadata(address: int) -> dict[bytes, bytes]:
    """A count of pairs, then each key and value after its length."""
    (count,) = struct.unpack("i", ctypes.string_at(address, 4))
    parts = []
    for _ in range(2 * count):
        (length,) = struct.unpack("i", ctypes.string_at(address + 4, 4))
        parts.append(ctypes.string_at(address + 8, length))
        address += 4 + length
    return dict(zip(parts[::2], parts[1::2], strict=True))
