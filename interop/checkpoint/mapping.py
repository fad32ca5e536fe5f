"""Files mapped into memory, and the way back from a view of one to its place in the file."""

import ctypes
import errno
import mmap
import os
import weakref

from interop.checkpoint.files import File
from interop.checkpoint.stored import Stored
from interop.core.buffer import Buffer
from interop.core.tensor import Tensor
from interop.errors import OutOfMemoryError
from interop.routing.framework import is_plain

# Python's own mmap keeps a descriptor for as long as any tensor lives.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MUNMAP = ctypes.cast(_libc.munmap, ctypes.c_void_p).value
_MAP_NORESERVE = 0x4000


class _Mapped:
    def __init__(self, file: File) -> None:
        self.file = file


_read_only: weakref.WeakValueDictionary[int, _Mapped] = weakref.WeakValueDictionary()


def map_file(file: File, *, writable: bool = False) -> Buffer:
    """The whole file. Writes stay in this process."""
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    flags, descriptor = mmap.MAP_PRIVATE | _MAP_NORESERVE, file.descriptor()
    address = _libc.mmap(None, file.nbytes, protection, flags, descriptor.number, 0)
    if address == -1:
        if (code := ctypes.get_errno()) == errno.ENOMEM:
            raise OutOfMemoryError(f"cannot map the {file.nbytes:,} bytes of {file.path}")
        raise OSError(code, f"Cannot map the file ({os.strerror(code)})", str(file.path))
    owner = _Mapped(file)
    if not writable:
        _read_only[address] = owner
    return Buffer.wrap(
        address, file.nbytes, owner=owner, deallocator=_MUNMAP, readonly=not writable
    )


def _mapped_under(tensor: Tensor) -> _Mapped | None:
    mapped = _read_only.get(tensor.buffer.ptr)
    is_whole = mapped is not None and mapped.file.nbytes == tensor.buffer.nbytes
    return mapped if is_whole and tensor.device == "cpu" else None


def stored_under(tensor: Tensor) -> Stored | None:
    """Where a value of `checkpoint.open`, or any view of one, can be read without its map.

    None for other tensors, and if the file's path now leads elsewhere.
    """
    mapped = _mapped_under(tensor)
    if mapped is None or not is_plain(tensor) or tensor.dtype.bits < 8:
        return None
    if min(tensor.strides, default=0) < 0 or not mapped.file.is_readable():
        return None
    offset = tensor.data_ptr - tensor.buffer.ptr
    return Stored(mapped.file, offset, tensor.dtype, tensor.shape, tensor.strides)


def forget_pages(tensor: Tensor) -> None:
    """If this views a mapped file, its pages stop counting as this process's memory."""
    if _mapped_under(tensor) is not None:
        _libc.madvise(tensor.buffer.ptr, tensor.buffer.nbytes, mmap.MADV_DONTNEED)
