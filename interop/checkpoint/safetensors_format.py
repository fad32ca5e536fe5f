"""safetensors: eight bytes of length, a JSON header, and row-major data with no gaps."""

import json
import math
import reprlib
from collections.abc import Mapping
from typing import Any

from interop.api.types import DType
from interop.checkpoint import limits
from interop.checkpoint.contents import Contents
from interop.checkpoint.files import File, Source
from interop.checkpoint.stored import Axes, Stored, checked_shape, is_count
from interop.errors import ArgumentError, DTypeError, FormatError, LayoutError, LimitError, locate

_NAMES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
}
_DTYPES = {code: DType(name) for code, name in _NAMES.items()}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_METADATA = "__metadata__"
STRUCTURE = "interop.tree"  # In the metadata of a file, or of an index.
# Other writers pad a header by less, so a file that one of them has rewritten lacks this.
_AS_SAVED = b" " * 64
_ALIGNMENT = 64  # JAX can share a mapped tensor only from such an address.


def parse_json(text: bytes | str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise LimitError(f"{what} nests too deeply") from None
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if type(value) is not dict:
        raise FormatError(f"{what} is not a JSON object")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs if len(members) < len(pairs) else ():
        if members[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values")
    return members


def read(file: File) -> Contents:
    length = int.from_bytes(file.read(0, 8), "little")
    limits.check_header_size(length, "its header")
    start = 8 + length
    if start > file.nbytes:
        raise cut_off(file, start, "its header")
    text = file.read(8, length)
    limits.check_tensor_count(text.count(b'"data_offsets"'))  # Before the cost of parsing.
    header = parse_json(text, "its header")
    metadata = header.pop(_METADATA, None)
    if metadata is not None and not is_metadata(metadata):
        raise FormatError(f"its {_METADATA} does not map strings to strings")
    limits.check_tensor_count(len(header))
    tensors, ranges = {}, []
    for name, entry in header.items():
        try:
            tensors[name], end = _read_entry(file, start, entry)
        except FormatError as error:
            locate(error, f"tensor {name!r}")
            raise
        ranges.append((tensors[name].offset, end, name))
    _check_tiling(file, start, ranges)
    contents = Contents(tensors, [file], file.nbytes, metadata or {})
    contents.structure = contents.metadata.pop(STRUCTURE, None)
    contents.is_as_saved = text.endswith(_AS_SAVED)
    return contents


def cut_off(file: File, end: int, what: str) -> FormatError:
    return FormatError(
        f"the file is cut off: it has {file.nbytes:,} bytes, and {what} should end at {end:,}"
    )


def is_metadata(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, str) for pair in value.items() for text in pair
    )


def _read_entry(file: File, start: int, entry: object) -> tuple[Stored, int]:
    if type(entry) is not dict:
        raise FormatError("its entry is not a JSON object")
    code, offsets = entry.get("dtype"), entry.get("data_offsets")
    if type(code) is not str or code not in _DTYPES:
        raise FormatError(f"its dtype {reprlib.repr(code)} is unknown")
    dtype = _DTYPES[code]
    shape = checked_shape(entry.get("shape"), dtype)
    if type(offsets) is not list or len(offsets) != 2 or not all(map(is_count, offsets)):
        raise FormatError("its data_offsets are not two integers from 0 to 2**63")
    if (bits := math.prod(shape) * dtype.bits) != 8 * (offsets[1] - offsets[0]):
        raise FormatError(
            f"{dtype} of shape {shape} takes {bits / 8:,.10g} bytes, but its data_offsets are "
            f"{offsets}"
        )
    return Stored(file, start + offsets[0], dtype, shape), start + offsets[1]


def _check_tiling(file: File, start: int, ranges: list[tuple[int, int, str]]) -> None:
    reached = start
    for begin, end, name in sorted(ranges):
        if begin != reached:
            fault = "overlaps the one before it" if begin < reached else "follows a gap"
            raise FormatError(f"tensor {name!r} {fault}")
        reached = end
    if reached > file.nbytes:
        raise cut_off(file, reached, "its data")
    if reached < file.nbytes:
        raise FormatError(f"{file.nbytes - reached:,} bytes follow its last tensor")


def check_writable(name: str, dtype: DType, shape: Axes) -> None:
    if name == _METADATA:
        raise ArgumentError("safetensors reserves this name for its metadata; rename the tensor")
    if dtype not in _CODES:
        remedy = "save its values as a list" if dtype.is_object else "cast it with dtype="
        raise DTypeError(f"safetensors cannot hold {dtype}; {remedy}")
    if math.prod(shape) * dtype.bits % 8:
        raise LayoutError(f"safetensors packs {dtype}, and shape {shape} does not fill whole bytes")


def lay_out(
    tensors: Mapping[str, tuple[DType, Axes]], metadata: Mapping[str, str], as_saved: bool = False
) -> tuple[bytes, dict[str, Stored]]:
    """A file's header, and the place of each tensor, in the order of the file.

    It needs no values, so processes that each hold a part of the tensors can agree on one file.
    """
    places, reached, nowhere = {}, 0, Source()
    # Wide types first, so that every tensor is aligned to its own.
    for name in sorted(tensors, key=lambda name: -tensors[name][0].bits):
        places[name] = Stored(nowhere, reached, *tensors[name])
        reached += places[name].nbytes
    entries: dict[str, object] = {_METADATA: dict(metadata)}
    for name, (dtype, shape) in tensors.items():
        offsets = [places[name].offset, places[name].offset + places[name].nbytes]
        entries[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": offsets}
    try:
        text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"a name or the metadata is not valid Unicode: {error}") from None
    text += b" " * (-(8 + len(text)) % _ALIGNMENT) + _AS_SAVED * as_saved
    limits.check_header_size(len(text), "the header")
    header = len(text).to_bytes(8, "little") + text
    return header, {name: place.moved(nowhere, len(header)) for name, place in places.items()}
