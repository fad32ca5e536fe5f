cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5

    MAX_DEPTH = 100  # Of groups and messages, as in the protobuf runtimes.


@cython.final
cdef class Cursor:
    cdef Py_buffer view
    cdef uint8_t* data
    cdef Py_ssize_t size
    cdef readonly Py_ssize_t position

    cpdef uint64_t read_varint(self) except? 0
    cdef int64_t read_varint32(self) except -1
    cdef int64_t read_int32(self) except? -1
    cdef uint8_t* take(self, int64_t count) except NULL
    cdef bytes read_bytes(self, int64_t count)
    cdef int skip_value(self, int64_t tag, int depth) except -1
    cdef int skip_group(self, int64_t end_tag, int depth) except -1
    cdef int write_varint(self, uint64_t value) except -1
    cdef int write_int32(self, int value) except -1
    cdef int write_bytes(self, bytes item) except -1
