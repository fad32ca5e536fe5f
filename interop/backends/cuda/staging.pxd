from interop.backends.cuda.streams cimport Stream
from interop.copying.batching cimport Pairs


cpdef run_ring(object pieces, object stream, object fill, object queue, object drain)
cdef int cross(Pairs pairs, bint uploading, Stream stream) except -1
cdef int upload_bytes(char* dst, const char* src, size_t nbytes, Stream stream) except -1
