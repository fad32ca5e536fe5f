from cpython.object cimport PyObject

from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor
from interop.routing.meta cimport TensorMeta
from interop.routing.request cimport Request

cdef enum Reason:
    ALREADY_THERE
    SHARED
    # Copies that someone else makes.
    SOURCE_COPIES
    TARGET_COPIES
    # Our copies: each is one pass that settles all of them.
    DECODING
    CAST
    MOVE
    BYTE_ORDER
    LAZY_BIT
    ODD_STRIDES
    PACKING
    STRIDES
    ALIGNMENT
    WOULD_WRITE
    UNSAFE
    ORDER
    ODD_BOOLS
    UNHELD
    ASKED

# DTypes and Devices are never freed, so these are borrowed.
cdef struct Decision:
    Reason reason
    PyObject* dtype
    PyObject* device  # Where the result's memory is.
    PyObject* label   # What the target is told that device is.
    bint packed


cdef int decide(Request request, Tensor tensor, bint native, Decision* decision) except -1
cdef int decide_new(Request request, TensorMeta meta, bint unpacked, Decision* decision) except -1
cdef str in_words(Request request, Tensor tensor, const Decision* decision)
cdef bint normalises_bools(Request request, Tensor tensor) noexcept
cdef bint names_dtype(Request request, DType dtype) except -1
cdef DType narrowed(Request request, DType source, Device origin)
