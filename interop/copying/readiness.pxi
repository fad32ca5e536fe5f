# Orders a consumer's work after the work that is pending on a tensor.


# With no stream, the host waits for host memory, and other memory is ready on the current stream.
cdef int make_ready(Tensor tensor, object stream) except -1:
    cdef Buffer buffer = tensor.buffer
    if buffer.device is CPU and buffer._pending is None:
        return 0
    if stream is None and is_host_visible(tensor.device) and not tensor.device.has_streams:
        backend_for(buffer.device).synchronize(buffer)
    else:
        backend_for(buffer.device).publish(buffer, stream)
    return 0


# A view is ordered with a named stream as a copy would be, or races would depend on the layout.
cdef int ready_on(Tensor tensor, object stream, bint non_blocking) except -1:
    if stream is None or is_opaque(tensor.device):
        return 0
    if tensor.device.has_streams:
        make_ready(tensor, stream)
    elif not non_blocking:
        backend_for(tensor.buffer.device).wait_for_stream(stream)
    return 0
