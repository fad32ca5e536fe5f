"""Pinning in place."""

from interop.core.backend cimport backend_for
from interop.core.device cimport CPU, as_device
from interop.core.dlpack_abi cimport kDLCUDAHost
from interop.core.tensor cimport Tensor, held, relabelled
from interop.routing.framework cimport framework_of, tensors
from interop.routing.request cimport new_request
from interop.routing.router cimport convert_one

from interop.errors import ArgumentError, CopyRequiredError, DTypeError
from interop.routing.tree_conversion import map_tensors


def pin(obj):
    """A pinned Tensor over the memory of any framework's host tensor, with no copy.

    Containers give the same containers of pinned Tensors. Transfers to and from a GPU then skip
    the staging copy, through `obj` too. The memory is unpinned after the result's last view.
    Raises ArgumentError if the tensor is not on the host, or if only part of it is pinned already.
    """
    request = new_request(tensors, None, None, False, None)
    source = framework_of(obj)
    if source is None:
        return map_tensors(obj, request, _pin_one)
    return _pin_one(request, source, obj, request.load(source, obj))


def _pin_one(request, source, obj, Tensor tensor):
    try:
        tensor = held(convert_one(request, source, obj, tensor))
    except CopyRequiredError as error:
        reason = str(error).removeprefix("copy=False, but ")
        raise CopyRequiredError(f"this tensor cannot be pinned in place: {reason}") from None
    if tensor.dtype.is_object:
        raise DTypeError(f"a {tensor.dtype} tensor has no bytes to pin")
    if tensor.buffer.device.dl.device_type == kDLCUDAHost:
        return relabelled(tensor, tensor.buffer.device)
    if tensor.buffer.device is not CPU:
        raise ArgumentError(f"only CPU memory can be pinned, and this is on {tensor.buffer.device}")
    return backend_for(as_device("pinned")).pin(tensor)
