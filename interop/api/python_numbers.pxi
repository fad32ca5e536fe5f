# The Python numbers among the items of `stack` and `concat`.

cdef dict PLAIN_DTYPES = {
    int: as_dtype("int64"), float: as_dtype("float64"), bool: as_dtype("bool")}


@cython.final
@cython.internal
cdef class Numbers:
    """The numbers that the items have for one leaf. They go into one tensor, to get one type."""

    cdef list values    # Every item's value, tensors included.
    cdef list places    # The indices of those that are numbers or lists of them. None for all.
    cdef list shapes    # The shape of each of these.
    cdef bint has_lists
    cdef list flat      # All their numbers, end to end.
    cdef Tensor tensor  # The same as one tensor.

    # Gives each item that is numbers its view of `tensor`.
    cdef int put_views(self, list parts) except -1:
        cdef Tensor tensor = self.tensor
        cdef char* data = tensor.data
        cdef Draft draft
        for i, shape in zip(self.places, self.shapes):
            parse_dense(shape, tensor.dtype.itemsize, start_draft(&draft))
            parts[i] = new_view(tensor, data, tensor.dtype, &draft.layout, 0)
            data += draft.layout.size * tensor.dtype.itemsize
        return 0

    cdef int check_fit(self, DType dtype) except -1:
        if not self.flat or dtype is self.tensor.dtype:
            return 0
        check_cast(self.tensor.dtype, dtype)
        if dtype.kind != "integer":
            return 0
        try:
            from_literal(self.flat, dtype, False)
        except ArgumentError:
            for i in self.places or range(len(self.values)):
                try:
                    from_literal(self.values[i], dtype, False)
                except ArgumentError as error:
                    locate(error, f"items[{i}]")
                    raise error from None
            raise
        return 0


# The usual case, in which every value is an int, every one a float or every one a bool. Else None.
cdef Numbers uniform_numbers(list values):
    cdef Tensor tensor = plain_numbers(values)
    if tensor is None:
        return None
    cdef Numbers numbers = Numbers.__new__(Numbers)
    numbers.values = numbers.flat = values
    numbers.tensor = tensor
    return numbers


# Reads the values at `places`. `hint` is the type that they will be cast to, if that is known.
cdef Numbers read_numbers(list values, list places, bint new_axis, DType hint, object pad):
    cdef Numbers numbers = Numbers.__new__(Numbers)
    cdef Py_ssize_t i = 0
    numbers.values, numbers.places, numbers.shapes, numbers.flat = values, places, [], []
    try:
        for i in places:
            value = values[i]
            if type(value) is not list:
                numbers.flat.append(value)
                numbers.shapes.append(() if new_axis else (1,))
                continue
            numbers.has_lists = True
            shape = (len(value),)
            if not are_all(value, NUMBER_TYPES):
                shape, value = unnested(value, hint)
            numbers.shapes.append(shape)
            numbers.flat.extend(value)
    except Exception as error:
        locate(error, f"items[{i}]")
        raise
    if not numbers.flat and isinstance(pad, NUMBER_TYPES):  # Only the pad has a type.
        numbers.tensor = from_literal([pad], None, True)[:0]
    else:
        numbers.tensor = plain_numbers(numbers.flat)
    if numbers.tensor is None:
        numbers.tensor = from_literal(numbers.flat, hint, True)
    return numbers


# The shape of nested lists, and their numbers in row-major order.
cdef tuple unnested(list level, DType hint):
    shape = from_literal(level, hint, True).shape  # It refuses what is ragged or endless.
    for _ in shape[1:]:
        if are_all(level, (list, tuple)):
            level = [each for row in level for each in row]
    if not are_all(level, NUMBER_TYPES):
        raise ArgumentTypeError("a list stands for a tensor only if it holds nothing but numbers")
    return shape, level


# Ints, floats or bools alone need none of the care that `from_literal` takes. None for other lists.
cdef Tensor plain_numbers(list numbers):
    cdef int64_t count = len(numbers), stride = 1, i
    cdef Layout layout = Layout(1, count, &count, &stride)
    cdef int overflow = 0
    kind = type(numbers[0]) if numbers else float
    cdef DType dtype = PLAIN_DTYPES.get(kind)
    if dtype is None:
        return None
    cdef Tensor tensor = allocate_tensor(&layout, dtype, CPU, False, None)
    for i in range(count):
        value = numbers[i]
        if type(value) is not kind:
            return None
        if kind is int:
            (<int64_t*>tensor.data)[i] = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow:
                return None
        elif kind is float:
            (<double*>tensor.data)[i] = value
        else:
            (<uint8_t*>tensor.data)[i] = value is True
    return tensor
