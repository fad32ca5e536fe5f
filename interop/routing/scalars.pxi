# A Tensor as a Python number, and in comparisons, which NumPy makes element by element.

from numbers import Number

import numpy as np

cdef tuple LITERALS = (Number, list, tuple)


cdef object item(Tensor tensor):
    if tensor.layout.size != 1:
        raise ArgumentTypeError(f"a tensor of {tensor.layout.size} elements is not one value; "
                                "index it first, or use .tolist()")
    return peek(tensor).item()


cdef object compare(Tensor tensor, object other, int operator):
    cdef Framework source = framework_of(other)
    tensor = held(tensor)
    if isinstance(other, (bytes, str)) and tensor.dtype.is_object:
        # As an object, since NumPy's own strings drop trailing NULs.
        other = np.array(other.encode() if isinstance(other, str) else other, object)
    elif source is not None:
        request = new_request(tensors, None, None, None, None)
        other = peek(convert_one(request, None, other, source.load(other, None)))
    elif not isinstance(other, LITERALS):
        return NotImplemented
    return PyObject_RichCompare(peek(tensor), other, operator)


methods.item = item
methods.compare = compare
