# What CuPy's and torch's pools do with memory that we imported, once we let go of it.
#
# Where a pool orders its reuse after our work, we hold nothing, and the memory is free at once.
# Each function takes a Buffer's `owner` or `source`, and says no if it is in doubt.

import cupy

from interop.backends.cuda.torch_streams import started_torch
from interop.probes import cupy_arenas, cupy_memory_owner

cdef object ndarray = cupy.ndarray
cdef object PooledMemory = cupy.cuda.memory.PooledMemory, UnownedMemory = cupy.cuda.UnownedMemory
cdef object arena_of = cupy_arenas(), owner_of_unowned = cupy_memory_owner()


# A block goes back to the arena of the stream that allocated it.
cdef bint cupy_reuses_on(object owner, Stream stream) except -1:
    if arena_of is None or not isinstance(owner, ndarray):
        return False
    memory = owner.data.mem
    if type(memory) is not PooledMemory or memory.device_id != stream.ordinal:
        return False
    handle = 0 if stream.handle == 1 else stream.handle
    try:  # Only its pickling shows a block's chunk, and the probe has no block to try that on.
        return memory.__reduce__()[2][0].arena is arena_of(memory.pool(), handle)
    except (AttributeError, IndexError, TypeError):
        return False


# The Tensor that we made a CuPy array from, or None.
cdef Tensor tensor_under(object owner):
    if (owner_of_unowned is None or not isinstance(owner, ndarray)
            or type(owner.data.mem) is not UnownedMemory):
        return None
    found = owner_of_unowned(owner.data.mem)
    return found if type(found) is Tensor else None


# Tells torch's allocator of the stream. It needs no event if it allocated the memory there.
cdef bint torch_keeps_for(object owner, object source, Stream stream) except -1:
    # torch keeps the handle, so it must be one that lasts for good.
    if source is None or not stream.is_immortal() or (torch := started_torch()) is None:
        return False
    storages, tensors = (owner, source) if type(source) is list else ([owner], [source])
    if not (isinstance(tensors[0], torch.Tensor) and tensors[0].is_cuda
            and tensors[0].get_device() == stream.ordinal
            and torch.cuda.get_allocator_backend() == "native"):
        return False
    current = torch.cuda.current_stream(stream.ordinal)
    if (current.cuda_stream or 1) != stream.handle:
        return False
    for storage, tensor in zip(storages, tensors):
        # torch ignores the call for memory that it did not allocate, which it cannot resize. For a
        # tensor with a lazy bit, it records a copy instead, and corrupts its heap.
        if (tensor.untyped_storage() is not storage or not storage.resizable() or tensor.is_conj()
                or tensor.is_neg()):
            return False
    for tensor in tensors:
        tensor.record_stream(current)
    return True
