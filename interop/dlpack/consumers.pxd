from interop.core.device cimport Device


cdef bint is_for_torch(str name) except -1
cdef bint is_for_torch_from_dlpack() except -1
cdef object torchs_stream(Device device)
cdef object borrower_named(str package)
cdef object calling_borrower()
