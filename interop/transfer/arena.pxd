from libc.stdint cimport int64_t, uint32_t, uint64_t
from libcpp.set cimport set
from libcpp.vector cimport vector


cdef extern from "interop/transfer/arena.h" namespace "interop::shared":
    const int64_t kHeaderBytes

    cdef struct Chunk:
        int64_t size
        char* base
        bint reserved
        void* owner

    cdef struct Handle:
        uint64_t arena_id
        uint32_t slot
        uint64_t state
        int pid
        int fd

    cdef struct StoredArena:
        uint64_t arena_id
        int fd
        uint32_t holder

    bint has_own_arena()
    bint has_arena(uint64_t id)
    bint create_arena(int fd) except +
    bint adopt_arena(int fd, uint64_t id) except +
    Chunk* allocate(int64_t nbytes) except +
    bint reserve(Chunk* chunk) nogil
    void release(Chunk* chunk) except +
    bint is_own(const Chunk* chunk)
    Chunk* chunk_at(const char* address)
    bint send(Chunk* chunk, uint64_t channel, Handle* handle) except +
    Chunk* receive(const Handle& handle) except +
    void cancel(const Handle& handle) except +
    set[uint64_t] channels_sent_on() except +
    set[uint64_t] channels_of_orphans() except +
    void cancel_sent(const set[uint64_t]& channels) except +
    void cancel_orphans(const set[uint64_t]& channels) except +
    vector[StoredArena] store_arenas() except +
    int64_t cached_bytes()
    void set_cache_limit(int64_t nbytes)
    void trim() except +
