# The owner of a torch tensor's memory.
#
# Holding the storage is not enough: it takes other memory and frees the old in `share_memory_()`,
# on the way to another process, and in any `resize_()`. torch has no call that holds the memory
# itself, so we replace the storage's deleter (see `storage.h`), at the position that its probe
# found.

import torch

from interop.probes import torch_storage


cdef extern from "interop/frameworks/torch/storage.h" namespace "interop::torch_storage":
    cdef struct Allocation:
        void* origin

    Allocation* hold(void** deleter_field, void* context) except +
    bint has_our_deleter(void** deleter_field)
    void release(Allocation* allocation)


# Positions in a c10::StorageImpl, in words.
cdef struct Fields:
    int data, deleter, context, nbytes

cdef object probed = torch_storage()
cdef bint fields_known = probed is not None
cdef Fields fields
cdef PyObject* address_of = NULL
cdef PyObject* is_shared = member(torch.UntypedStorage, "is_shared")
cdef dict strategies = {}  # By the address of a deleter.

if fields_known:
    fields = Fields(probed.data, probed.deleter, probed.context, probed.nbytes)
    address_of = member(probed, "address_of")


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
            check_in_storage(storage, described)
        return None if described.device.device_type == kDLCPU else storage
    impl = words_of(storage)
    check_within(described, <uintptr_t>impl[fields.data], <uintptr_t>impl[fields.nbytes])
    if impl[fields.context] == NULL:
        return storage
    # torch knows shared memory by its deleter, and would move it again if it had ours. Memory
    # whose context is its own address is never shared, which saves asking.
    if (impl[fields.context] != impl[fields.data] and not has_our_deleter(impl + fields.deleter)
            and ask_member(is_shared, storage)):
        return storage if stays_when_sent(storage, <uintptr_t>impl[fields.deleter]) else None
    cdef Hold held = hold_memory(impl)
    if held.allocation == NULL:
        return None
    return held if held.allocation.origin == NULL else <object>held.allocation.origin


# Refuses a tensor that reaches past its storage, as one does after the storage has shrunk.
cdef int check_in_storage(object storage, const DLTensor* described) except -1:
    if not fields_known:
        return check_within(described, storage.data_ptr(), storage.nbytes())
    cdef void** impl = words_of(storage)
    return check_within(described, <uintptr_t>impl[fields.data], <uintptr_t>impl[fields.nbytes])


# Each sharing strategy has its own kind of shared memory, and moves a storage of the other kind.
cdef bint stays_when_sent(object storage, object deleter) except -1:
    if deleter not in strategies:
        try:
            probed.shared_descriptor(storage)
            strategies[deleter] = "file_descriptor"
        except RuntimeError:
            strategies[deleter] = "file_system"
    return strategies[deleter] == torch.multiprocessing.get_sharing_strategy()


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
