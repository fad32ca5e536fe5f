# Takes a tensor's memory away from it, after which any use of the tensor raises.


cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject*)


cdef bint is_sole_user(Tensor tensor) noexcept:
    return (tensor.buffer is not None and tensor.buffer.owns_memory and tensor.buffer.users == 1
            and reference_count(<PyObject*>tensor.buffer) == 1)


cdef Tensor move_memory(Tensor tensor):
    if not is_sole_user(tensor):
        raise MoveError("the memory cannot be moved, as " + (
            "another view, export or reference to its Buffer is alive"
            if tensor.buffer.owns_memory else "it is not owned")
            + "; asarray(tensor, copy=True) makes a tensor that can be moved")
    cdef Tensor moved = held(tensor)
    tensor.buffer.users -= 1
    tensor.buffer = None
    return moved


def revoke(Tensor tensor not None):
    """For memory that its owner takes back: makes any later use of `tensor` raise.

    Returns the Buffer if something else still refers to it, and otherwise None.
    """
    cdef Buffer buffer = tensor.buffer
    if buffer is None:
        return None
    buffer.users -= 1
    buffer.nbytes = 0
    tensor.buffer = None
    return buffer if reference_count(<PyObject*>buffer) > 1 else None


cdef object moved_error():
    return MoveError("this tensor has been moved, or was lent to a kernel that has returned; use "
                     "the one that move() returned, or have the kernel keep a copy")
