# Pinned blocks. CuPy's pool rounds sizes up to a power of two, so large ones are cached here.

import cupy

cdef enum:
    SMALLEST_CACHED = 1 << 20
    MOST_CACHED_BYTES = 512 << 20
    SIZES_PER_DOUBLING = 32
    PORTABLE = 1

# Oldest first. Cython never clears this, so nothing is freed at exit or in a forked child.
cdef list cached = []


@cython.final
@cython.no_gc
@cython.internal
cdef class Block:
    """What CuPy's PinnedMemoryPointer is to its pool."""

    cdef readonly object mem
    cdef readonly size_t ptr

    def __dealloc__(self):
        if self.mem is not None:
            cached.append(self.mem)


cdef bint wastes_little(Py_ssize_t size, Py_ssize_t nbytes) noexcept:
    return 0 <= size - nbytes < nbytes // 20


cdef object take_pinned(Py_ssize_t nbytes, Stream stream):
    cdef Py_ssize_t power = 1
    while power < nbytes:
        power *= 2
    if nbytes < SMALLEST_CACHED or wastes_little(power, nbytes):
        return cupy.cuda.alloc_pinned_memory(nbytes)
    cdef Py_ssize_t step = power // 2 // SIZES_PER_DOUBLING
    cdef Block block = Block.__new__(Block)
    block.mem = take_cached(nbytes)
    if block.mem is None:
        if not stream.is_blocked():  # Freeing waits for the device.
            shrink_cache(MOST_CACHED_BYTES)
        block.mem = cupy.cuda.PinnedMemory((nbytes + step - 1) // step * step, PORTABLE)
    block.ptr = block.mem.ptr
    return block


cdef object take_cached(Py_ssize_t nbytes):
    cdef Py_ssize_t i
    for i in range(len(cached) - 1, -1, -1):
        if wastes_little(cached[i].size, nbytes):
            return cached.pop(i)
    return None


cdef int shrink_cache(Py_ssize_t limit) except -1:
    while sum([memory.size for memory in cached]) > limit:
        del cached[0]
    return 0


cdef int empty_pinned_cache() except -1:
    return shrink_cache(0)
