# Recognises our own host memory when a framework hands it back.
#
# A result holds its source. So in a loop of round trips, each result would hold the one before it,
# and none would ever be freed. These frameworks do not say whose memory a tensor has, but its
# address does, since no other memory can lie there while our export lives.

from weakref import WeakValueDictionary


@cython.final
cdef class Exports:
    """The memory that one framework has from us, for as long as anything uses it."""

    cdef object by_address

    def __cinit__(self):
        self.by_address = WeakValueDictionary()

    def lend(self, Tensor tensor not None):
        """For `wrap`: the view to export in place of `tensor`."""
        if not is_plain_host_memory(tensor):
            return tensor
        cdef Tensor first = self.first_export(tensor)
        if first is None:
            first = self.by_address[<uintptr_t>tensor.data] = held(tensor)
        return held_by((first, tensor), tensor, tensor.flags)

    def recognise(self, Tensor tensor not None):
        """For `read`: if the memory is ours, a view that does not hold the framework's tensor."""
        cdef Tensor first = self.first_export(tensor) if is_plain_host_memory(tensor) else None
        if first is None:
            return tensor
        return held_by((first,), tensor, tensor.flags | first.flags & IMMUTABLE)

    cdef Tensor first_export(self, Tensor tensor):
        cdef Tensor first = self.by_address.get(<uintptr_t>tensor.data)
        if first is None:
            return None
        cdef Buffer outer = first.buffer, inner = tensor.buffer
        if outer.data <= inner.data and inner.data + inner.nbytes <= outer.data + outer.nbytes:
            return first
        return None


cdef bint is_plain_host_memory(Tensor tensor) noexcept:
    return (tensor.buffer.device is CPU and tensor.buffer._pending is None
            and tensor.layout.size != 0 and not tensor.buffer.holds_objects)


# In a tuple, since `reimport` would put another view in the place of an owner that is a Tensor.
cdef Tensor held_by(tuple owners, Tensor tensor, int flags):
    cdef Buffer buffer = new_buffer(tensor.buffer.data, tensor.buffer.nbytes, CPU, owners)
    buffer.readonly = tensor.buffer.readonly
    return new_tensor(buffer, tensor.data, tensor.dtype, &tensor.layout, flags)
