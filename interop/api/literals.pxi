# Tensors from Python numbers, strings and nested lists, with none of NumPy's silent losses.

import ml_dtypes
import numpy as np

from interop.core.host_memory import check_room_for_objects, with_room

cdef enum:
    STRINGS = 1
    WIDE_INTEGERS = 2  # Those that float64 would round.
    NON_INTEGERS = 4
    GRADIENTS = 8

cdef object EXACT = 2**53


# `wanted` is the type that the values will be cast to, or None.
cdef Tensor from_literal(object literal, DType wanted, bint saturate):
    cdef int found = 0
    cdef list shape = leading_shape(literal)
    plain = with_arrays_for_tensors(literal, shape, 0, &found)
    if found & STRINGS:  # NumPy drops trailing NULs, and prints numbers.
        return mark_copied(from_nested(plain, as_dtype("string")))
    try:
        array = with_room("the tensor", np.array, plain)
        if found & WIDE_INTEGERS and array.dtype.kind not in "iu":
            array = with_wide_integers(plain, array, found, wanted)
    except InteropError:
        raise
    except (ValueError, OverflowError) as error:
        kind = type(literal).__name__
        raise ArgumentError(f"cannot make a tensor of this {kind}: {error}") from None
    if wanted is not None and wanted.kind == "integer" and not saturate:
        check_range(array, wanted)
    cdef Tensor tensor = source_for(array).load(array, None)
    return with_flags(tensor, tensor.flags | COPIED | (NEEDS_GRAD if found & GRADIENTS else 0))


cdef int check_range(object array, DType wanted) except -1:
    if array.size == 0 or array.dtype.kind not in "iuf":
        return 0
    limits = ml_dtypes.iinfo(wanted.numpy)
    for value in (array.min().item(), array.max().item()):
        if not int(limits.min) - 1 < value < int(limits.max) + 1:
            raise ArgumentError(f"{value} does not fit in {wanted}")
    return 0


# The shape that the first element at each level implies. The walk holds all others to it.
cdef list leading_shape(object node):
    cdef list shape = []
    while isinstance(node, (list, tuple)):
        if len(shape) == MAX_AXES:
            raise ArgumentError(f"the lists are nested more than {<int>MAX_AXES} deep")
        shape.append(len(node))
        node = node[0] if len(node) else None
    source = None if isinstance(node, (bytes, str)) else framework_of(node)
    if source is not None:
        first = source.read(node, None)
        shape += first.shape
        check_room_for_objects(shape, first.dtype.itemsize)
    elif shape:
        check_room_for_objects(shape)
    return shape


cdef object with_arrays_for_tensors(object node, list shape, int depth, int* found):
    cdef Tensor tensor
    if type(node) is float:
        found[0] |= NON_INTEGERS
    elif isinstance(node, (int, np.integer)):
        found[0] |= 0 if -EXACT <= node <= EXACT else WIDE_INTEGERS
    elif isinstance(node, (list, tuple)):
        if depth >= len(shape) or len(node) != shape[depth]:
            raise LayoutError(f"the lists are ragged at axis {depth}: they differ in length or "
                              "depth; to pad them, use interop.stack with pad=")
        PyErr_CheckSignals()
        items = [with_arrays_for_tensors(item, shape, depth + 1, found) for item in node]
        for item, given in zip(items, node):  # Rows that are kept as they are cost no memory.
            if item is not given:
                return items
    elif isinstance(node, (bytes, str)):
        found[0] |= STRINGS
    elif isinstance(node, (float, np.generic)) or framework_of(node) is None:
        found[0] |= NON_INTEGERS
    else:
        request = new_request(target_named("numpy"), None, None, True, None)
        tensor = source_for(node).load(node, None)
        found[0] |= GRADIENTS if tensor.flags & NEEDS_GRAD else 0
        node = convert_one(request, None, node, tensor)
        found[0] |= 0 if node.dtype.kind in "biu" else NON_INTEGERS
        if node.dtype.kind in "iu" and node.size and max(int(node.max()), -int(node.min())) > EXACT:
            found[0] |= WIDE_INTEGERS
    return node


cdef object with_wide_integers(object plain, object inferred, int found, DType wanted):
    exact = np.array(plain, object)
    values = exact.ravel().tolist()
    if wanted is None and not found & NON_INTEGERS or wanted is not None and "int" in wanted.name:
        if found & NON_INTEGERS:
            raise ArgumentError("floats are mixed with integers that a float would round")
        integers = [int(value) for value in values]
        return np.array(integers, np.int64 if min(integers) < 0 else np.uint64).reshape(exact.shape)
    if wanted is None and any([isinstance(value, (int, np.integer)) and float(value) != int(value)
                               for value in values]):
        raise ArgumentError("floats are mixed with integers that a float would round; pass a "
                            "float dtype= to allow that")
    if inferred.dtype != object:
        return inferred
    for value in values:
        if not isinstance(value, (int, float, complex, np.generic)):  # NumPy makes None a NaN.
            raise ArgumentError(f"{a_type(value)} is mixed with numbers")
    return inferred.astype(complex if any(map(np.iscomplexobj, values)) else float)
