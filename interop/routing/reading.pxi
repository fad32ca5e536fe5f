# What adapters call as they read a tensor, and the flags that they leave on its view.


def reread(obj, stream):
    """For `read`: a new view of another framework's tensor."""
    return held(source_for(obj).load(obj, stream))


def is_immutable(obj):
    """Whether `obj` is a tensor whose memory is never changed."""
    if type(obj) is Tensor:
        return (<Tensor>obj).flags & IMMUTABLE != 0
    cdef Framework framework = framework_of(obj)
    return (framework is not None and framework.accepts.immutable
            and not framework.may_view_mutable())


cpdef Tensor mark_copied(Tensor tensor):
    """For `read`: say that the tensor is a copy of the object, not a view."""
    return with_flags(tensor, tensor.flags | COPIED)


def is_copy(Tensor tensor not None):
    """For `wrap`: whether the tensor was made for this result.

    It is known for an immutable framework on a GPU, and for memory from the target's own allocator.
    """
    return tensor.flags & COPIED != 0


def mark_tracked(Tensor tensor):
    """For `read`: say that the framework may differentiate through the object."""
    return with_flags(tensor, tensor.flags | NEEDS_GRAD)


def mark_readonly(Tensor tensor):
    """For `read`: a view that cannot be written."""
    return with_flags(tensor, tensor.flags | READONLY)


def mark_immutable(Tensor tensor not None):
    """A view of memory that nothing will ever write."""
    return with_flags(tensor, tensor.flags | UNWRITABLE)


def mark_lazy(Tensor tensor not None, bint swapped, bint conjugate, bint negate):
    """A view to be the source of a copy, which takes these steps on its way."""
    return with_flags(
        tensor, tensor.flags | SWAPPED * swapped | CONJUGATE * conjugate | NEGATE * negate)


def is_plain(Tensor tensor not None):
    """For a view from `read`: whether its memory has its values, at the strides that it shows."""
    return not tensor.flags & (LAZY | BYTE_STRIDES)


def rebind(Tensor tensor not None, Tensor like not None):
    """Give `tensor` the buffer and the flags of `like`, a view of the same elements."""
    if tensor.buffer is not None:
        like.buffer.users += 1
        tensor.buffer.users -= 1
        tensor.buffer, tensor.flags = like.buffer, like.flags


def needs_grad(Tensor tensor not None):
    """For a view from `read`: whether its framework differentiates through the object."""
    return tensor.flags & NEEDS_GRAD != 0


def refuse_tracked(Framework source not None, obj, str receiver):
    """For an object that `read` said needs grad, whose gradient cannot flow through `receiver`."""
    if not source.accepts.dtypes:
        obj = source.unwrap(obj)
        source = source_for(obj)
    if source.autograd.is_tracked(obj):
        raise UnsupportedSourceError(
            f"this {source.name} tensor requires grad, and no gradient flows through {receiver}; "
            "to keep the gradient, use interop.bridge or interop.custom_op, and to drop it, "
            f"{source.autograd.advice}")


def watch_writes(Buffer buffer, Framework framework, source):
    """Have `framework.note_write` called when memory that we allocated is written.

    Only the tensors that exist now can write it: the Buffer itself becomes read-only.
    """
    buffer.readonly = True
    buffer.framework, buffer.source = framework, source


def source_of(Buffer buffer):
    return buffer.source


# For `read_another`: `first` keeps `owner` alive too, and becomes the new tensor's buffer.
cdef Tensor moved_under(Buffer first, Tensor tensor, object owner):
    if type(first.owner) is not list:
        first.owner = [first.owner]
    (<list>first.owner).append(owner)
    tensor.buffer = first
    first.users += 1
    return tensor


cdef int note_export(Buffer buffer) except -1:
    if buffer.framework is not None:
        (<Framework>buffer.framework).note_export(buffer)
    return 0
