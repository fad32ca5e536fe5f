"""Pinning in place."""

from interop.core.dlpack_abi cimport kDLCUDAHost
from interop.core.native cimport CPU, Tensor, as_device, backend_for, held, relabelled
from interop.routing.native cimport Request, convert_one, framework_of, new_request, tensors

from interop.errors import ArgumentError, CopyRequiredError, DTypeError
from interop.routing.tree_conversion import map_tensors


def pin(obj):
    """Page-lock host memory where it is, so that transfers with a GPU skip the staging copy.

    Transfers through `obj` itself gain too. The memory is unpinned after the result's last view.

    Parameters
    ----------
    obj : tensor or tree
        Of any framework.

    Returns
    -------
    Tensor or tree
        On the device "pinned", over the same memory.

    Raises
    ------
    ArgumentError
        If a tensor is not on the host, or only part of it is pinned already.
    CopyRequiredError
        If its values can be read only by a copy.

    Examples
    --------
    >>> batch = np.zeros((8, 1024), "float32")
    >>> pinned = interop.memory.pin(batch)  # Needs a GPU.
    >>> pinned.device, pinned.data_ptr == batch.ctypes.data
    (Device('pinned'), True)
    """
    cdef Request request = new_request(tensors, None, None, False, None)
    request.takes_values = True
    source = framework_of(obj)
    if source is None:
        return map_tensors(obj, request, _pin_one)
    return _pin_one(request, source, obj, request.load(source, obj))


def _pin_one(request, source, obj, Tensor tensor):
    try:
        tensor = held(convert_one(request, source, obj, tensor))
    except CopyRequiredError as error:
        reason = str(error).removeprefix("copy=False, but ")
        raise CopyRequiredError(f"this tensor cannot be pinned in place: {reason}. asarray(obj, "
                                "device='pinned') makes a pinned copy") from None
    if tensor.dtype.is_object:
        raise DTypeError(f"a {tensor.dtype} tensor has no bytes to pin")
    if tensor.buffer.device.dl.device_type == kDLCUDAHost:
        return relabelled(tensor, tensor.buffer.device)
    if tensor.buffer.device is not CPU:
        raise ArgumentError(
            f"only CPU memory can be pinned, and this is on {tensor.buffer.device}; asarray(obj, "
            "device='pinned') makes a pinned copy")
    return backend_for(as_device("pinned")).pin(tensor)
