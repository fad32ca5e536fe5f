# Tensors of strings, variants and resources, whose elements are Python objects.
#
# The elements live in a private list, and a tensor's data points at that list's slots, so views
# work as for numbers. The Buffer only holds the list: it has no address and no bytes. The slots are
# counted references, which nothing outside this module may read or write.

import numpy as np

from interop.core.host_memory import check_room_for_objects, trim_caches, with_room
from interop.core.resource import ResourceHandle


cdef int check_on_host(DType dtype, Device device) except -1:
    if dtype.is_object and device is not CPU:
        raise DTypeError(f"{dtype} tensors live only on the CPU, not on {device}")
    return 0


cdef Tensor over_list(list elements, DType dtype, const Layout* layout):
    cdef Buffer buffer = new_buffer(NULL, 0, CPU, elements)
    buffer.holds_objects = True
    return new_tensor(buffer, <char*>PySequence_Fast_ITEMS(elements), dtype, layout, 0)


cdef list repeated(object element, int64_t count, DType dtype):
    try:
        return [element] * count
    except MemoryError:
        trim_caches()
    try:
        return [element] * count
    except MemoryError:
        raise OutOfMemoryError(f"cannot allocate {count:,} {dtype} elements") from None


cdef Tensor allocate_objects(const Layout* layout, DType dtype, Device device):
    check_on_host(dtype, device)
    blank = b"" if dtype.name == "string" else None if dtype.name == "variant" else ResourceHandle()
    return over_list(repeated(blank, layout.size, dtype), dtype, layout)


cpdef Tensor adopt_list(list elements, DType dtype, object shape):
    """A tensor over valid elements in row-major order. The caller must not use the list again."""
    cdef Draft draft
    parse_dense(shape, dtype.itemsize, start_draft(&draft))
    if not dtype.is_object or len(elements) != draft.layout.size:
        raise LayoutError(f"{len(elements)} objects do not make a {dtype} tensor of shape {shape}")
    return over_list(elements, dtype, &draft.layout)


cpdef Tensor from_elements(list elements, DType dtype, object shape):
    """A tensor of these elements in row-major order, checked. Text is encoded as UTF-8."""
    return adopt_list(with_room(f"{len(elements):,} {dtype} elements", checked, elements, dtype),
                      dtype, shape)


cdef list checked(list elements, DType dtype):
    if dtype.name == "string":
        return [as_string(element) for element in elements]
    elements = list(elements)
    for element in elements if dtype.name == "resource" else ():
        if not isinstance(element, ResourceHandle):
            raise DTypeError("a tensor of resources holds only ResourceHandles, not "
                             f"{a_type(element)}")
    return elements


cdef bytes as_string(object element):
    if type(element) is bytes:
        return <bytes>element
    if isinstance(element, bytes):
        return memoryview(element).tobytes()
    if not isinstance(element, str):
        raise DTypeError(f"a tensor of strings holds only bytes or str, not {a_type(element)}; for "
                         "other objects, use interop.asarray(..., dtype='variant')")
    try:
        return str.encode(element)
    except UnicodeEncodeError as error:
        raise ArgumentError(f"a string is not valid text: {error}") from None


cpdef Tensor from_nested(object nested, DType dtype):
    """A tensor of nested lists, of a NumPy array, or of one element.

    Tuples and inner arrays are axes too, except for variants, where they may be elements.
    """
    if isinstance(nested, np.ndarray):
        return from_elements(np.asarray(nested).ravel().tolist(), dtype, nested.shape)
    axis_types = list if dtype.name == "variant" else (list, tuple, np.ndarray)
    cdef list shape = [], level = [nested]
    # The depth comes first: the levels of a list that holds itself twice would double for ever.
    node = nested
    while is_axis(node, axis_types):
        if len(shape) == MAX_AXES:
            raise LayoutError(f"the lists are nested more than {<int>MAX_AXES} deep")
        shape.append(len(node))
        node = node[0] if len(node) else None
    check_room_for_objects(shape)
    for axis, size in enumerate(shape):
        rows, level = level, []
        for row in rows:
            if not is_axis(row, axis_types) or len(row) != size:
                raise LayoutError(f"the lists are ragged at axis {axis}: they differ in length")
            PyErr_CheckSignals()
            level.extend(row)
    for element in level:
        if type(element) is not bytes and is_axis(element, axis_types):
            raise LayoutError(f"the lists are ragged at axis {len(shape)}: they differ in depth")
    return from_elements(level, dtype, shape)


cdef bint is_axis(object node, object axis_types) except -1:
    return isinstance(node, axis_types) and getattr(node, "ndim", 1) != 0


# Pairs the tensor's slots, in row-major order, with a list's. Each pair is swapped, or else the
# list takes the tensor's element in place of a None. No other code runs meanwhile.
cdef void walk(Tensor tensor, list elements, bint swap) noexcept:
    cdef const Layout* layout = &tensor.layout
    cdef PyObject** slot = <PyObject**>tensor.data
    cdef PyObject** listed = PySequence_Fast_ITEMS(elements)
    cdef int64_t index[MAX_AXES]
    cdef Py_ssize_t position
    cdef int axis
    for axis in range(layout.ndim):
        index[axis] = 0
    for position in range(layout.size):
        if swap:
            slot[0], listed[position] = listed[position], slot[0]
        else:
            with cython.boundscheck(False), cython.wraparound(False):
                elements[position] = <object>slot[0]
        for axis in range(layout.ndim - 1, -1, -1):
            index[axis] += 1
            if index[axis] < layout.shape[axis]:
                slot += layout.strides[axis]
                break
            index[axis] = 0
            slot -= (layout.shape[axis] - 1) * layout.strides[axis]


cpdef list elements_of(Tensor tensor):
    """A new list of the elements in row-major order."""
    if not tensor.dtype.is_object:
        raise DTypeError(f"{tensor.dtype} elements are not objects")
    cdef list elements = repeated(None, tensor.layout.size, tensor.dtype)
    walk(tensor, elements, False)
    return elements


# The old elements are swapped out and dropped last, since dropping one can run any code.
cdef int copy_objects(Tensor dst, Tensor src) except -1:
    walk(dst, elements_of(src), True)
    return 0


cdef object to_object_array(Tensor tensor):
    return with_room("an array of objects", np.fromiter, elements_of(tensor), object,
                     tensor.layout.size).reshape(tensor.shape)
