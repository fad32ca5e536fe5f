from interop.backends.cuda.streams cimport Stream
from interop.core.tensor cimport Tensor


cdef bint cupy_reuses_on(object owner, Stream stream) except -1
cdef Tensor tensor_under(object owner)
cdef bint torch_keeps_for(object owner, object source, Stream stream) except -1
