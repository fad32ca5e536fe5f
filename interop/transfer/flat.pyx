"""A tensor as one run of bytes and back, which is how it travels by value."""

from interop.copying.native cimport duplicate
from interop.core.native cimport (
    LASTING,
    PACKED,
    READONLY,
    Draft,
    as_bytes,
    as_dtype,
    dense_bytes,
    held,
    is_dense,
    is_row_major,
    new_view,
    parse_dense,
    start_draft,
)

from interop.api.native import source_view
from interop.errors import ExchangeError


def flatten(Tensor tensor not None):
    """The elements as one axis of uint8, and the tensor's axes from outermost to innermost there.

    It is a view unless the tensor has gaps, repeats or reversed axes.
    """
    axes = tuple(range(tensor.ndim))
    if is_row_major(&tensor.layout):
        return as_bytes(tensor), axes
    if is_dense(&tensor.layout) and not tensor.flags & PACKED:
        axes = tuple(sorted(axes, key=tensor.strides.__getitem__, reverse=True))
        return as_bytes(tensor.permute(axes)), axes
    return as_bytes(copy_of(tensor, None, None)), axes


def unflatten(Tensor data not None, dtype, shape, axes, bint packed, bint readonly):
    """The view of these bytes that `flatten` took them from."""
    cdef DType element = as_dtype(dtype)
    cdef Draft draft
    if sorted(axes) != list(range(len(shape))):
        raise ExchangeError(
            f"the saved tensor is damaged: {axes} is not an order of the axes of shape {shape}")
    if element.is_object or (packed and (element.bits >= 8 or list(axes) != sorted(axes))):
        raise ExchangeError(f"{'packed ' * packed}{element} cannot be read from these bytes")
    parse_dense([shape[axis] for axis in axes], element.itemsize, start_draft(&draft))
    cdef int flags = data.flags & LASTING | PACKED * packed | READONLY * readonly
    nbytes = dense_bytes(draft.layout.size, element, flags)
    if data.nbytes != nbytes or not data.is_contiguous:
        raise ExchangeError(f"{element} of shape {tuple(shape)} needs {nbytes:,} contiguous bytes, "
                            f"but its buffer has {data.nbytes:,} with strides {data.strides}")
    stored = new_view(data, data.data, element, &draft.layout, flags)
    return stored.permute([axes.index(axis) for axis in range(len(axes))])


def view_frame(frame):
    """A Tensor over any object that holds bytes, on any device."""
    cdef Tensor tensor = source_view(frame)
    if tensor.flags & ~LASTING or tensor.dtype.is_object:
        raise ExchangeError(f"this {type(frame).__name__} does not hold plain bytes")
    return tensor


cpdef Tensor copy_of(Tensor tensor, Allocator allocator, Device device):
    """A contiguous, writable copy, on the same device by default."""
    cdef Tensor source = held(tensor), result
    cdef bint packed = source.flags & PACKED
    label = "copy" if allocator is None else "share"
    if device is None:
        device = source.device
    if not (packed and is_row_major(&source.layout)):
        return duplicate(source, source.dtype, device, packed, None, False, False, label, allocator)
    # As bytes, since not every packed type has a kernel.
    result = copy_of(as_bytes(source), allocator, device)
    return new_view(result, result.data, source.dtype, &source.layout, PACKED)
