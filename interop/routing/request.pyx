"""The arguments of a conversion."""

from collections.abc import Mapping

cimport cython

from interop.copying.checks cimport as_copy_mode
from interop.core.allocator cimport as_allocator
from interop.core.backend cimport resolve_device
from interop.core.device cimport as_device
from interop.core.dtype cimport as_dtype
from interop.routing.framework cimport ON_CPU, target_named, tensors


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Request:
    """The arguments of one call, parsed once for every tensor that it covers."""

    cpdef Tensor load(self, Framework source, object obj):
        cdef Device near = self.device
        if near is None and not self.target.accepts.devices & ON_CPU:
            near = as_device("cuda")
        return source.read_near(obj, self.stream, near, not self.explaining)


cdef Request new_request(Framework target, object dtype, object device, object copy, object stream):
    cdef Request request = Request.__new__(Request)
    request.target = target
    request.copy = as_copy_mode(copy)
    request.stream = stream
    request.label = "asarray" if target is tensors else "convert"
    if dtype is not None:
        if type(dtype) is not str and isinstance(dtype, Mapping):
            request.dtype_map = {as_dtype(old): as_dtype(to) for old, to in dtype.items()}
        else:
            request.dtype = as_dtype(dtype)
    if device is not None:
        request.device = resolve_device(device)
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
