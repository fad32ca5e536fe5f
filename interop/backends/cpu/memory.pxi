# The host allocators: aligned blocks from malloc, and a pool that keeps large mappings.

from interop.core.host_memory import register_cache, trim_caches, usable_bytes


cdef extern from *:
    """
    // Before Python 3.13 the header gives these C++ linkage by mistake.
    extern "C" int track(unsigned, uintptr_t, size_t) __asm__("PyTraceMalloc_Track");
    extern "C" int untrack(unsigned, uintptr_t) __asm__("PyTraceMalloc_Untrack");
    #ifdef __SANITIZE_ADDRESS__
    #define UNDER_ASAN 1
    #else
    #define UNDER_ASAN 0
    #endif
    """
    const bint UNDER_ASAN  # Which must see each block freed.
    int track(unsigned int domain, uintptr_t address, size_t nbytes)
    int untrack(unsigned int domain, uintptr_t address)

cdef enum:
    ALIGNMENT = 64
    LARGEST_PAGE = 64 << 10
    HUGE_PAGE = 2 << 20
    POOLED_FROM = 1 << 20  # malloc caches smaller blocks well enough.
    SHELVES = 17  # But up to 1 KiB, malloc and free would be a tenth of an `empty`.
    SHELVED_UP_TO = (SHELVES - 1) * ALIGNMENT
    SHELF_LENGTH = 8
    TRACEMALLOC_DOMAIN = 0x1073

# Spare blocks of one size. The GIL guards them.
cdef struct Shelf:
    int count
    void* blocks[SHELF_LENGTH]

cdef Shelf shelves[SHELVES]

cdef struct Mapping:
    char* data
    size_t nbytes


cdef inline size_t round_up(size_t value, size_t multiple) noexcept:
    return (value + multiple - 1) & ~(multiple - 1)


cdef object no_room(Py_ssize_t nbytes):
    return OutOfMemoryError(f"cannot allocate {nbytes:,} bytes of host memory")


cdef inline Buffer allocate_aligned(Py_ssize_t nbytes, size_t alignment):
    # Aligning by hand keeps small blocks in malloc's thread cache, which posix_memalign bypasses.
    cdef Buffer buffer = new_buffer(NULL, nbytes, CPU, None)
    buffer.capacity = nbytes + alignment
    if nbytes < 0:
        raise no_room(nbytes)
    give_block(buffer, malloc(buffer.capacity), alignment, release_aligned)
    return buffer


cdef inline Buffer allocate_unpooled(Py_ssize_t nbytes):
    if not 0 <= nbytes <= SHELVED_UP_TO:
        return allocate_aligned(nbytes, ALIGNMENT)
    cdef Buffer buffer = new_buffer(NULL, nbytes, CPU, None)
    cdef Shelf* shelf = shelf_for(nbytes)
    cdef void* block
    buffer.capacity = round_up(nbytes, ALIGNMENT) + ALIGNMENT
    if shelf.count:
        shelf.count -= 1
        block = shelf.blocks[shelf.count]
    else:
        block = malloc(buffer.capacity)
    give_block(buffer, block, ALIGNMENT, release_to_shelf)
    return buffer


cdef inline int give_block(Buffer buffer, void* block, size_t alignment, Release release) except -1:
    if block == NULL:
        trim_caches()
        block = malloc(buffer.capacity)
    if block == NULL:
        raise no_room(buffer.nbytes)
    buffer.data = <char*>round_up(<uintptr_t>block, alignment)
    buffer.owns_memory = True
    buffer.allocator_name = "aligned"
    buffer.release = release
    buffer.release_argument = block
    track(TRACEMALLOC_DOMAIN, <uintptr_t>block, buffer.nbytes)
    return 0


cdef inline Shelf* shelf_for(size_t nbytes) noexcept:
    return &shelves[round_up(nbytes, ALIGNMENT) // ALIGNMENT]


# A buffer's size only ever shrinks, so the block is large enough for this shelf.
cdef void release_to_shelf(void* data, size_t nbytes, void* block) noexcept:
    cdef Shelf* shelf = shelf_for(nbytes)
    untrack(TRACEMALLOC_DOMAIN, <uintptr_t>block)
    if shelf.count < SHELF_LENGTH and not UNDER_ASAN:
        shelf.blocks[shelf.count] = block
        shelf.count += 1
    else:
        free(block)


cdef void release_aligned(void* data, size_t nbytes, void* block) noexcept:
    untrack(TRACEMALLOC_DOMAIN, <uintptr_t>block)
    free(block)


@cython.final
cdef class Aligned(Allocator):
    """Each block comes from malloc and goes straight back."""

    cdef int64_t alignment

    def __init__(self, *, alignment=64):
        super().__init__("aligned")
        self.alignment = as_int64(alignment, "alignment")
        if not ALIGNMENT <= self.alignment <= 1 << 30 or self.alignment & (self.alignment - 1):
            raise ArgumentError("alignment must be a power of two from 64 to 2**30, not "
                                f"{alignment}")

    cpdef Buffer acquire(self, Py_ssize_t nbytes, Device device, object stream, str label):
        return allocate_aligned(nbytes, max(self.alignment, ALIGNMENT))


@cython.final
@cython.internal
cdef class Pool(Allocator):
    """Keeps large blocks for reuse, since touching fresh pages costs more than copying into them.

    The GIL is the pool's lock, and nothing lets go of it while the cache is being changed.
    """

    cdef vector[Mapping] cache  # Oldest first.
    cdef size_t cached_bytes
    cdef size_t max_cached_bytes

    def __init__(self, *, max_cached_bytes=None):
        super().__init__("pool")
        if max_cached_bytes is None:
            max_cached_bytes = min(usable_bytes() // 16, 512 << 20)
        if as_int64(max_cached_bytes, "max_cached_bytes") < 0:
            raise ArgumentError(f"max_cached_bytes cannot be negative, but is {max_cached_bytes}")
        self.max_cached_bytes = max_cached_bytes
        register_cache(self)

    def __dealloc__(self):
        self.shrink_to(0)

    cpdef Buffer acquire(self, Py_ssize_t nbytes, Device device, object stream, str label):
        if nbytes < POOLED_FROM:
            return allocate_unpooled(nbytes)
        cdef Block block = Block.__new__(Block)
        cdef size_t needed = round_up(nbytes, LARGEST_PAGE)
        block.pool = self
        if not (self.reuse(needed, &block.mapping) or map_pages(needed, &block.mapping)):
            trim_caches()
            if not map_pages(needed, &block.mapping):
                raise no_room(nbytes)
        track(TRACEMALLOC_DOMAIN, <uintptr_t>block.mapping.data, nbytes)
        cdef Buffer buffer = new_buffer(block.mapping.data, nbytes, CPU, block)
        buffer.capacity = block.mapping.nbytes
        buffer.owns_memory = True
        buffer.allocator_name = self.name
        return buffer

    cpdef trim(self):
        self.shrink_to(0)

    # The best fit that wastes at most a quarter; of equals the newest, which may still be in cache.
    cdef bint reuse(self, size_t needed, Mapping* found) noexcept:
        cdef size_t largest = needed + needed // 4
        cdef Py_ssize_t i, best = -1
        for i in range(<Py_ssize_t>self.cache.size()):
            if needed <= self.cache[i].nbytes <= largest:
                best, largest = i, self.cache[i].nbytes
        if best >= 0:
            found[0] = self.remove(best)
        return best >= 0

    cdef Mapping remove(self, Py_ssize_t i) noexcept:
        cdef Mapping mapping = self.cache[i]
        self.cache.erase(self.cache.begin() + i)
        self.cached_bytes -= mapping.nbytes
        CPU.usage.cached_bytes -= mapping.nbytes
        return mapping

    cdef int take_back(self, Mapping mapping) except -1:
        if mapping.nbytes > self.max_cached_bytes:
            munmap(mapping.data, mapping.nbytes)
            return 0
        self.shrink_to(self.max_cached_bytes - mapping.nbytes)
        self.cache.push_back(mapping)
        self.cached_bytes += mapping.nbytes
        CPU.usage.cached_bytes += mapping.nbytes
        return 0

    cdef void shrink_to(self, size_t nbytes) noexcept:
        cdef Mapping oldest
        while self.cached_bytes > nbytes:
            oldest = self.remove(0)
            munmap(oldest.data, oldest.nbytes)


@cython.final
@cython.no_gc
@cython.internal
cdef class Block:
    cdef Pool pool
    cdef Mapping mapping

    def __dealloc__(self):
        if self.mapping.data != NULL:
            untrack(TRACEMALLOC_DOMAIN, <uintptr_t>self.mapping.data)
            self.pool.take_back(self.mapping)


# Huge pages make the first touch several times cheaper, but need an aligned start.
cdef bint map_pages(size_t nbytes, Mapping* mapping) noexcept:
    cdef char* start = <char*>mmap(NULL, nbytes + HUGE_PAGE, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if <void*>start == MAP_FAILED:
        return False
    cdef char* data = <char*>round_up(<uintptr_t>start, HUGE_PAGE)
    if data != start:
        munmap(start, data - start)
    munmap(data + nbytes, start + HUGE_PAGE - data)
    madvise(data, nbytes, MADV_HUGEPAGE)
    mapping[0] = Mapping(data, nbytes)
    return True


cdef Pool default_pool = Pool()


def pool(**options):
    return Pool(**options) if options else default_pool


cdef Buffer allocate_host(Py_ssize_t nbytes):
    if nbytes < POOLED_FROM:
        return allocate_unpooled(nbytes)
    return default_pool.acquire(nbytes, CPU, None, None)
