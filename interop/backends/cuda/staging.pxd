from interop.backends.cuda.streams cimport Stream
from interop.core.tensor cimport Tensor


cdef bint is_plain_run(Tensor dst, Tensor src) noexcept
cdef int move(Tensor dst, Tensor src, bint saturate, Stream stream) except -1
cpdef run_ring(object pieces, object stream, object fill, object queue, object drain)
cdef int upload(Tensor dst, Tensor src, bint saturate, Stream stream) except -1
cdef int download(Tensor dst, Tensor src, bint saturate, Stream stream) except -1
