"""NumPy's .npy, and .npz, which is a zip file of those."""

import io
import re
from typing import Any

import numpy as np
from numpy.lib import format as npy

from interop.api.types import DType
from interop.checkpoint import limits
from interop.checkpoint.contents import Contents
from interop.checkpoint.files import SEVERAL_SAVES, File, Source, naming
from interop.checkpoint.stored import Axes, Encoding, Stored, Unreadable, checked_shape, row_major
from interop.checkpoint.zips import Archive
from interop.errors import ArgumentError, DTypeError, FormatError

SUFFIX = ".npy"
_LONGEST_HEADER = 12 + 10_000  # NumPy's own limit.
_NOT_DAMAGE = ("descr is not a valid dtype", "Header info length")  # float8, or a long record.
_CLUTTER = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")  # Folders, and what macOS adds.
_USUAL_NAME_AND_EXTRA = 512  # What follows the fixed part of a local header.
_LONGEST_NAME = 16_000
_NUMPYS_OWN = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}


def read_npy(file: File) -> Contents:
    entry, length = _read_array(file.read(0, _LONGEST_HEADER), file, 0, file.nbytes)
    if isinstance(entry, Stored) and (end := length + entry.nbytes) < file.nbytes:
        if file.read(end, len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            raise FormatError(SEVERAL_SAVES)
        raise FormatError(f"{file.nbytes - end:,} bytes follow the array that its header describes")
    return Contents(entry, [file], file.nbytes)


def read_npz(archive: Archive) -> Contents:
    """As in `np.load`, a member's content decides if it is an array, and any other gives bytes."""
    members = {
        name: member for name, member in archive.members.items() if not _CLUTTER.search(name)
    }
    limits.check_tensor_count(len(members))
    entries: dict[str, object] = {}
    others = {}
    for name in archive.in_turn(members, _LONGEST_HEADER + _USUAL_NAME_AND_EXTRA):
        member = members[name]
        key = name if name.removesuffix(SUFFIX) in members else name.removesuffix(SUFFIX)
        head = archive.read(member, _LONGEST_HEADER)
        if not (name.endswith(SUFFIX) or head.startswith(npy.MAGIC_PREFIX)):
            entries[key] = Unreadable("it is not an array, and is too large to give as bytes")
            others[key] = member
            continue
        source, start = archive.locate(member)
        with naming(f"member {name!r}"):
            entries[key], length = _read_array(head, source, start, member.file_size)
        archive.note_checksum(member, source, start, head[:length])
    if archive.members and len(others) == len(entries):
        raise FormatError("it is a zip file with neither torch's data.pkl nor any .npy file in it")
    if sum(member.file_size for member in others.values()) <= limits.MAX_HEADER_BYTES:
        entries |= {key: archive.read_whole(member) for key, member in others.items()}
    return Contents(entries, [archive.file], archive.stored_bytes)


def _read_array(
    head: bytes, source: Source, start: int, nbytes: int
) -> tuple[Stored | Unreadable, int]:
    """The array in `nbytes` of a source, and the length of its header."""
    stream = io.BytesIO(head)
    try:
        version = npy.read_magic(stream)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"version {version} is unknown")
        # Version 3 differs from 2 only in how it spells the fields of records.
        parse = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, descriptor = parse(stream)
    except Exception as error:  # Python's own parser reads it, and fails in many ways.
        if str(error).startswith(_NOT_DAMAGE):
            return Unreadable(f"NumPy cannot read its type: {str(error).splitlines()[0]}"), 0
        raise FormatError(f"its .npy header is cut off or damaged: {error}") from None
    length = stream.tell()
    entry = describe_array(source, start + length, descriptor, shape, is_fortran)
    if isinstance(entry, Stored) and length + entry.nbytes > nbytes:
        raise FormatError(
            f"it is cut off: it has {nbytes:,} bytes, and its data should end at "
            f"{length + entry.nbytes:,}"
        )
    return entry, length


def describe_array(
    source: Source, offset: int, descriptor: np.dtype[Any], shape: object, is_fortran: bool
) -> Stored | Unreadable:
    if descriptor.hasobject:
        return Unreadable("it is an array of Python objects, and reading those could run code")
    if descriptor == "V2":  # np.save drops the name of bfloat16, the only such type of two bytes.
        dtype = DType("bfloat16")
    elif descriptor.name in _NUMPYS_OWN:
        dtype = DType(descriptor.name)
    elif descriptor == "V1":
        return Unreadable("np.save dropped the name of its 8-bit type, so its values are unknown")
    else:
        return Unreadable(f"its NumPy type {descriptor} is not a tensor type")
    axes = checked_shape(shape, dtype)
    strides = row_major(axes[::-1])[::-1] if is_fortran else None
    return Stored(source, offset, dtype, axes, strides, Encoding(swapped=not descriptor.isnative))


def check_writable(name: str, dtype: DType, shape: Axes) -> None:
    if not name.isprintable() or len(name) > _LONGEST_NAME:
        raise ArgumentError("a name in a zip file must be short, printable text")
    if dtype.name not in _NUMPYS_OWN:
        wider = {"float": "float32", "integer": "int8", "complex": "complex64"}.get(dtype.kind)
        remedy = f"; save as safetensors, or pass dtype={ {dtype.name: wider} }" if wider else ""
        raise DTypeError(f"NumPy's files cannot hold {dtype}{remedy}")


def lay_out(dtype: DType, shape: Axes) -> tuple[bytes, Stored]:
    """An array's header, and the place of its values."""
    stream = io.BytesIO()
    fields = {"descr": np.dtype(dtype.name).str, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(stream, fields)
    return stream.getvalue(), Stored(Source(), stream.tell(), dtype, shape)
