"""Files mapped into memory, and the way back from a view of one to its place in the file."""

import ctypes
import errno
import mmap
import os
from collections.abc import Sequence

from interop.api import copy
from interop.api.types import Buffer, Tensor
from interop.api.views import Reader, file_under, is_plain, note_map
from interop.checkpoint.files import LocalFile
from interop.checkpoint.reading import Fill, read_tensors
from interop.checkpoint.stored import Stored
from interop.errors import FormatError, MissingFileError, OutOfMemoryError

# Python's own mmap keeps a descriptor for as long as any tensor lives.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MUNMAP = ctypes.cast(_libc.munmap, ctypes.c_void_p).value
_MAP_NORESERVE = 0x4000
_MADV_POPULATE_READ = 22  # From Linux 5.14. An older kernel gives EINVAL.
_HUGE_PAGE = 2 << 20


class _FileReader:
    """Lets a copy between trees read the files under its sources, in place of their maps."""

    def takes(self, destination: Tensor, source: Tensor) -> bool:
        is_reachable = destination.device.type in ("cpu", "pinned", "managed", "cuda")
        return is_reachable and stored_under(source) is not None

    def write(self, pairs: Sequence[tuple[Tensor, Tensor]], saturate: bool) -> None:
        fills = []
        for destination, source in pairs:
            if (stored := stored_under(source)) is None:  # Its file has just been replaced.
                copy(destination, source, saturate=saturate)
            else:
                fills.append(Fill(stored, destination))
        try:
            read_tensors(fills, saturate=saturate)
        except (MissingFileError, FormatError):
            files = filter(None, (fill.stored.source.file for fill in fills))
            if all(file.is_readable() for file in files):
                raise
            self.write(pairs, saturate)  # A save has removed a shard, which its map still has.


class _Mapped:
    reader: Reader = _FileReader()

    def __init__(self, file: LocalFile) -> None:
        self.file, self.nbytes = file, file.nbytes

    def check_readable(self, view: Tensor) -> None:
        self.file.check_unchanged()
        if not self.file.is_readable():
            self.check_not_stale(view)

    def check_not_stale(self, view: Tensor) -> None:
        """A map outlives its file on a local disk, but not on NFS, where reading it gives SIGBUS.

        Asking the kernel for the pages gives an error in place of the signal.
        """
        if view.size:
            first, last = _first_and_last_address(view)
            start = first - first % mmap.PAGESIZE
            failed = _libc.madvise(start, last + 1 - start, _MADV_POPULATE_READ)
            if failed and ctypes.get_errno() == errno.EFAULT:
                raise self.file.stale_error()


def _first_and_last_address(tensor: Tensor) -> tuple[int, int]:
    axes = zip(tensor.shape, tensor.strides, strict=True)
    bits = tensor.dtype.bits if tensor.is_packed else 8 * tensor.dtype.itemsize
    reaches = [(size - 1) * stride * bits // 8 for size, stride in axes]
    start = tensor.data_ptr + sum(reach for reach in reaches if reach < 0)
    end = tensor.data_ptr + sum(reach for reach in reaches if reach > 0)
    return start, end


def map_file(file: LocalFile, *, writable: bool = False) -> Buffer:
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
        note_map(address, owner)
    return Buffer.wrap(
        address, file.nbytes, owner=owner, deallocator=_MUNMAP, readonly=not writable
    )


def _mapped_under(tensor: Tensor) -> _Mapped | None:
    mapped = file_under(tensor)
    return mapped if isinstance(mapped, _Mapped) else None


def stored_under(tensor: Tensor) -> Stored | None:
    """Where a value of `checkpoint.open`, or any view of one, can be read without its map.

    None for other tensors, and if the file's path now leads elsewhere.
    """
    mapped = _mapped_under(tensor)
    if mapped is None:
        return None
    if not mapped.file.is_readable():
        mapped.check_not_stale(tensor)
        return None
    if not is_plain(tensor) or tensor.dtype.bits < 8 or min(tensor.strides, default=0) < 0:
        return None
    offset = tensor.data_ptr - tensor.buffer.ptr
    return Stored(mapped.file, offset, tensor.dtype, tensor.shape, tensor.strides)


class PageTrimmer:
    """Unmaps the pages of files that a pass has finished with, which would count as its memory."""

    def __init__(self) -> None:
        self._used: tuple[Buffer, int, int] | None = None

    def note(self, tensor: Tensor) -> None:
        """The pieces of a transposed tensor lie among each other, so their pages go together."""
        if _mapped_under(tensor) is None:
            return
        start, end = _first_and_last_address(tensor)
        if self._used is not None and start < self._used[2] and self._used[1] < end:
            start, end = min(start, self._used[1]), max(end, self._used[2])
        else:
            self.trim()
        self._used = tensor.buffer, start, end

    def trim(self) -> None:
        if self._used is not None:
            (buffer, start, end), self._used = self._used, None
            # A fault maps its neighbours too.
            start = max(buffer.ptr, start - start % _HUGE_PAGE)
            end = min(buffer.ptr + buffer.nbytes, end + 1)
            _libc.madvise(start, end - start, mmap.MADV_DONTNEED)
