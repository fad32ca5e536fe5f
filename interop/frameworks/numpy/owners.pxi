# Finds the owner of an array's memory, which the array's `base` does not always protect.

import array
import contextlib
import mmap
import sys

import numpy as np

cdef object array_type = np.ndarray
cdef tuple resizable_types = (bytearray, mmap.mmap, array.array)


# `buffer` is new, and holds an array with this `base`. Gives any flags for the array's view.
cdef int hold_owner(Buffer buffer, object base) except -1:
    while True:
        if type(base) is memoryview:
            base = hold_export(buffer, base).obj
        elif isinstance(base, array_type) or type(base).__name__ == "DummyArray":  # as_strided's
            base = getattr(base, "base", None)
        else:
            break
    if base is None or type(base) is bytes:
        return 0
    if type(base) is Tensor:
        reimport(buffer, <Tensor>base)
    elif PyCapsule_CheckExact(base):
        if PyCapsule_IsValid(base, "numpy_dltensor_versioned"):
            managed = PyCapsule_GetPointer(base, "numpy_dltensor_versioned")
            reimport(buffer, exported_tensor(managed, True))
        elif PyCapsule_IsValid(base, "numpy_dltensor"):
            managed = PyCapsule_GetPointer(base, "numpy_dltensor")
            reimport(buffer, exported_tensor(managed, False))
    elif isinstance(base, resizable_types):
        # `np.ndarray(shape, dtype, base)` keeps no export, so nothing stops a close or a resize.
        view = hold_export(buffer, base)
        check_inside(buffer, <char*>PyMemoryView_GET_BUFFER(view).buf, view.nbytes, base)
    elif hasattr(type(base), "untyped_storage"):
        return hold_torch_tensor(buffer, base)
    elif type(base).__name__ == "PinnedMemoryPointer":
        buffer.framework = cupys_pinned_pool
    return 0


cdef class _CupysPinnedPool(Framework):
    """It reuses a block at once, even while torch is uploading from it."""

    cpdef note_export(self, Buffer buffer):
        if "torch" in sys.modules:
            with contextlib.suppress(DeviceError):  # After a fork, nothing can upload.
                backend_for(as_device("pinned")).lend(buffer, borrower_named("torch"))


cdef Framework cupys_pinned_pool = _CupysPinnedPool("CuPy's pinned pool")


cdef object hold_export(Buffer buffer, object exporter):
    try:
        view = memoryview(exporter)
    except ValueError:
        raise ExchangeError(f"the {type(exporter).__name__} under this array has been closed or "
                            "released") from None
    buffer.owner = buffer.owner, view
    return view


cdef int hold_torch_tensor(Buffer buffer, object base) except -1:
    cdef Framework framework = framework_of(base)
    if framework is None or buffer.nbytes == 0:
        return 0
    cdef Tensor tensor = framework.read(base, None)
    if not (buffer.data < tensor.buffer.data + tensor.buffer.nbytes
            and tensor.buffer.data < buffer.data + buffer.nbytes):
        raise moved_away(base)
    reimport(buffer, tensor)
    return tensor.flags & MAY_MOVE  # Memory that torch can free goes from under the array too.


cdef int check_inside(Buffer buffer, char* start, Py_ssize_t nbytes, object base) except -1:
    if buffer.nbytes and not start <= buffer.data <= start + nbytes - buffer.nbytes:
        raise moved_away(base)
    return 0


cdef object moved_away(object base):
    return ExchangeError(f"the {type(base).__name__} under this array has been resized or moved, "
                         "so the array's memory is gone")
