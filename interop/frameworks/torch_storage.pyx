"""The owner of a torch tensor's memory.

That is not its storage, which takes other memory and frees the old in `share_memory_()`, on the way
to another process, and in any `resize_()`. torch has no call that holds the memory itself, so we
find the storage's deleter among its fields: see `torch_storage.h`.
"""

cimport cython
from cpython.long cimport PyLong_AsVoidPtr
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

import torch

from interop.core.dlpack_abi cimport kDLCPU, kDLCUDA
from interop.frameworks.accessors cimport ask_member, get_member, member

from interop.errors import UnsupportedSourceError


cdef extern from "interop/frameworks/torch_storage.h" namespace "interop::torch_storage":
    cdef struct Allocation:
        void* origin

    Allocation* hold(void** deleter_field, void* context) except +
    bint has_our_deleter(void** deleter_field)
    void release(Allocation* allocation)


# Positions in a c10::StorageImpl, in words.
cdef struct Fields:
    int data, deleter, context, nbytes

cdef enum:
    WORDS_SEARCHED = 9  # Every version's is longer.
    PROBE_BYTES = 1237

cdef Fields fields
cdef bint fields_known = False
cdef dict strategies = {}  # By the address of a deleter.
cdef PyObject* address_of = NULL
cdef PyObject* is_shared = member(torch.UntypedStorage, "is_shared")


def find_fields(new_storage):
    """Learn the layout of a storage from a new one. False if it is not as we expect."""
    global fields, fields_known, address_of
    fields_known = False
    storage = new_storage(PROBE_BYTES)
    if not hasattr(type(storage), "_cdata"):
        return False
    address_of = member(type(storage), "_cdata")
    cdef void** impl = words_of(storage)
    words = [<uintptr_t>impl[i] for i in range(WORDS_SEARCHED)]
    address = storage.data_ptr()
    # The address, then its context and deleter in either order, then the device and the size. The
    # context of plain host memory is its address.
    found = [i for i, word in enumerate(words) if word == address]
    if len(found) != 2 or found[1] - found[0] > 2 or words[found[0] + 4:][:1] != [PROBE_BYTES]:
        return False
    data, context = found
    fields = Fields(data, data + 1 if context == data + 2 else data + 2, context, data + 4)
    fields_known = True
    return True


cdef inline void** words_of(object storage) except NULL:
    return <void**>PyLong_AsVoidPtr(get_member(address_of, storage))


@cython.final
@cython.internal
@cython.freelist(16)
cdef class Hold:
    cdef Allocation* allocation

    def __dealloc__(self):
        if self.allocation != NULL:
            release(self.allocation)


# What keeps the memory of a storage's tensor alive: a Tensor, if the storage is our own export of
# one. None if nothing can. It refuses a tensor that does not lie within the storage.
cdef object owner_of(object storage, const DLTensor* described):
    cdef void** impl
    # Sending device memory to another process does not move it. Its deleter must stay, since
    # torch ignores `record_stream` for memory that has another.
    if described.device.device_type != kDLCPU or not fields_known:
        if described.device.device_type in (kDLCPU, kDLCUDA):
            check_within(described, storage.data_ptr(), storage.nbytes())
        return None if described.device.device_type == kDLCPU else storage
    impl = words_of(storage)
    check_within(described, <uintptr_t>impl[fields.data], <uintptr_t>impl[fields.nbytes])
    if impl[fields.context] == NULL:
        return storage
    # torch knows shared memory by its deleter, and would move it again if it had ours.
    if not has_our_deleter(impl + fields.deleter) and ask_member(is_shared, storage):
        return storage if stays_when_sent(storage, <uintptr_t>impl[fields.deleter]) else None
    return owner_from(hold_memory(impl))


# Each sharing strategy has its own kind of shared memory, and moves a storage of the other kind.
cdef bint stays_when_sent(object storage, object deleter) except -1:
    if deleter not in strategies:
        try:
            storage._get_shared_fd()
            strategies[deleter] = "file_descriptor"
        except RuntimeError:
            strategies[deleter] = "file_system"
    return strategies[deleter] == torch.multiprocessing.get_sharing_strategy()


# As `owner_of` for a host StorageImpl, or None if only that can tell. Shared memory, and memory
# that is copied on write, have a context other than their address.
cdef object owner_if_plain(void** impl):
    if impl[fields.context] == impl[fields.data] or has_our_deleter(impl + fields.deleter):
        return owner_from(hold_memory(impl))
    return None


cdef inline object owner_from(Hold held):
    if held.allocation == NULL:
        return None
    return held if held.allocation.origin == NULL else <object>held.allocation.origin


# NULL if a StorageImpl has no memory, or we cannot tell.
cdef char* memory_of(void** impl, int64_t* nbytes) noexcept:
    if not fields_known:
        return NULL
    nbytes[0] = <int64_t>impl[fields.nbytes]
    return <char*>impl[fields.data]


# For a host storage that was made from an export of `origin`.
cdef int record_origin(object storage, Tensor origin) except -1:
    if not fields_known or words_of(storage)[fields.context] == NULL:
        return 0
    cdef Hold held = hold_memory(words_of(storage))
    if held.allocation != NULL:
        held.allocation.origin = <void*>origin
    return 0


cdef inline Hold hold_memory(void** impl):
    cdef Hold held = Hold.__new__(Hold)
    held.allocation = hold(impl + fields.deleter, impl[fields.context])
    return held


cdef inline int check_within(const DLTensor* described, uintptr_t start, size_t nbytes) except -1:
    cdef int64_t last = 0, step = 1
    cdef int axis
    for axis in reversed(range(described.ndim)):
        if described.shape[axis] == 0:
            return 0
        last += (described.shape[axis] - 1) * (
            step if described.strides == NULL else described.strides[axis])
        step *= described.shape[axis]
    cdef size_t end = <uintptr_t>described.data + described.byte_offset - start + (last + 1) * (
        (described.dtype.bits * described.dtype.lanes + 7) >> 3)
    if start == 0 or nbytes == 0:
        raise UnsupportedSourceError("this torch tensor has no memory to read: its storage was "
                                     "freed, or it is inside a transform such as functionalize")
    if end > nbytes:
        raise UnsupportedSourceError(f"this torch tensor reaches to byte {end:,} of a storage that "
                                     f"has only {nbytes:,}")
    return 0


find_fields(lambda nbytes: torch.UntypedStorage(nbytes, device="cpu"))
