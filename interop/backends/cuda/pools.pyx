"""What CuPy's and torch's pools do with memory that we imported, once we let go of it.

Where a pool orders its reuse after our work, we hold nothing, and the memory is free at once. Each
function takes a Buffer's `owner` or `source`, and says no if it is in doubt.
"""

import cupy

from interop.backends.cuda.torch_streams import started_torch

cdef object ndarray = cupy.ndarray
cdef object PooledMemory = cupy.cuda.memory.PooledMemory, UnownedMemory = cupy.cuda.UnownedMemory


# A block goes back to the arena of the stream that allocated it. CuPy has no public way to ask
# which that was, and only its pickling shows a block's chunk.
cdef bint cupy_reuses_on(object owner, Stream stream) except -1:
    if not isinstance(owner, ndarray):
        return False
    memory = owner.data.mem
    if type(memory) is not PooledMemory or memory.device_id != stream.ordinal:
        return False
    try:
        arena = memory.pool()._arena(0 if stream.handle == 1 else stream.handle)
        return memory.__reduce__()[2][0].arena is arena
    except (AttributeError, IndexError, TypeError):
        return False


# The Tensor that we made a CuPy array from, or None.
cdef Tensor tensor_under(object owner):
    if not isinstance(owner, ndarray) or type(owner.data.mem) is not UnownedMemory:
        return None
    found = getattr(owner.data.mem, "_owner", None)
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
