"""The arguments of a conversion."""

from collections.abc import Mapping

cimport cython

from interop.copying.checks cimport as_copy_mode
from interop.core.allocator cimport as_allocator
from interop.core.backend cimport check_stream, resolve_device
from interop.core.device cimport as_device
from interop.core.dtype cimport as_dtype
from interop.core.tensor cimport COPIED, IMMUTABLE
from interop.dlpack.importing cimport from_producer
from interop.routing.framework cimport ON_CPU, producers, target_named, tensors


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Request:
    """The arguments of one call, parsed once for every tensor that it covers."""

    cpdef Tensor load(self, Framework source, object obj):
        cdef Device near = self.device
        if source is producers and self.copy is False:
            return from_producer(obj, self.stream, None, False)
        if near is None and not self.target.accepts.devices & ON_CPU:
            near = as_device("cuda")
        return source.read_near(obj, self.stream, near, not self.explaining)

    cdef DType dtype_for(self, DType source):
        if self.dtype_map is not None:
            return self.dtype_map.get(source, source)
        if self.dtype is None or (self.in_tree and self.dtype.kind != source.kind):
            return source
        return self.dtype

    cpdef bint keeps_tied(self, Tensor tensor) except -1:
        """Whether two leaves over this memory are one variable, and not two equal values."""
        return not (tensor.flags & (IMMUTABLE | COPIED) or self.target.accepts.immutable)


cdef Request new_request(Framework target, object dtype, object device, object copy, object stream):
    cdef Request request = Request.__new__(Request)
    request.target = target
    request.copy = as_copy_mode(copy)
    if stream is not None:
        check_stream(stream)
    request.stream = stream
    request.label = "asarray" if target is tensors else "convert"
    if dtype is not None:
        if type(dtype) is not str and isinstance(dtype, Mapping):
            request.dtype_map = {as_dtype(old): as_dtype(to) for old, to in dtype.items()}
        else:
            request.dtype = as_dtype(dtype)
    if device is not None:
        request.device, request.device_given = resolve_device(device), device
    return request


def request_ahead(to, dtype, device, allocator, bint saturate):
    """A request whose results share no memory with their sources, and wait to be delivered."""
    cdef Request request = new_request(target_named(to), dtype, device, True, None)
    request.saturate = saturate
    request.runs_ahead = True
    request.label = "prefetch"
    if allocator is not None:
        request.allocator = as_allocator(allocator)
    return request
