from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor

cdef struct Methods:
    # From `copying`.
    Tensor (*bitcast)(Tensor tensor, DType dtype, object shape, object stream)
    # From `dlpack`.
    object (*to_dlpack)(Tensor tensor, object stream, object max_version, object dl_device,
                        object copy)
    # From `routing`.
    Tensor (*as_tensor)(Tensor tensor, object dtype, object device, object copy, object stream,
                        bint non_blocking, bint saturate, str label)
    object (*hand_to)(Tensor tensor, str target, object copy)
    object (*item)(Tensor tensor)
    object (*compare)(Tensor tensor, object other, int operator)
    object (*to_array)(Tensor tensor, object dtype, object copy)
    bytes (*to_bytes)(Tensor tensor)
    object (*to_list)(Tensor tensor)
    str (*show)(Tensor tensor)
    int (*fill_buffer)(Tensor tensor, Py_buffer* view, int flags) except -1
    dict (*array_interface)(Tensor tensor)
    dict (*cuda_array_interface)(Tensor tensor)

cdef Methods methods

cdef object serializer()
