"""New tensors."""

from interop.copying.writing cimport write
from interop.core.allocator cimport as_allocator, as_label
from interop.core.backend cimport check_stream, new_copy, resolve_device
from interop.core.creation cimport allocate_drafted
from interop.core.dtype cimport DType, as_dtype
from interop.core.layout cimport Draft, parse_axes, start_draft
from interop.core.tensor cimport Tensor

from interop.errors import DTypeError


def empty(shape, dtype, *, device="cpu", allocator=None, stream=None, label=None):
    """A contiguous, 64-byte aligned Tensor whose values are not set."""
    return allocate(shape, as_dtype(dtype), device, allocator, stream, as_label(label, "empty"))


def zeros(shape, dtype, *, device="cpu", allocator=None, stream=None, label=None):
    """A contiguous, 64-byte aligned Tensor of zeros."""
    if as_dtype(dtype).name == "float8_e8m0fnu":
        raise DTypeError("float8_e8m0fnu has no zero; use empty")
    cdef Tensor tensor = allocate(shape, as_dtype(dtype), device, allocator, stream,
                                  as_label(label, "zeros"))
    if not tensor.dtype.is_object:  # Those start blank.
        write(new_copy(tensor, None, stream, False, False))
    return tensor


cdef inline Tensor allocate(object shape, DType dtype, object device, object allocator,
                            object stream, str label):
    cdef Draft draft
    if stream is not None:
        check_stream(stream)
    start_draft(&draft).ndim = parse_axes(shape, draft.shape, "a shape")
    return allocate_drafted(&draft.layout, dtype, resolve_device(device), 0, stream, label,
                            None if allocator is None else as_allocator(allocator))
