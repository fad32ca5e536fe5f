# Shapes and strides: parsing, overflow checks, and the questions that routing asks of them.


cdef extern from "Python.h":
    bint is_plain_int "PyLong_CheckExact"(PyObject*)
    long long plain_int_value "PyLong_AsLongLongAndOverflow"(PyObject*, int* overflow)

# Past this, a stride times an item's bits could overflow.
cdef int64_t HUGE_STRIDE = (<int64_t>1) << 55


cdef int64_t as_int64(object value, str what) except? -1:
    cdef int overflow
    try:
        number = PyNumber_Index(value)
    except TypeError:
        raise ArgumentTypeError(f"{what} takes integers, not {value!r}") from None
    cdef int64_t result = PyLong_AsLongLongAndOverflow(number, &overflow)
    if overflow:
        raise LayoutError(f"{value} in {what} overflows 64 bits")
    return result


cdef inline bint read_plain_int(PyObject* value, int64_t* out) noexcept:
    cdef int overflow = 1
    if is_plain_int(value):
        out[0] = plain_int_value(value, &overflow)
    return not overflow


# Reads an integer or a sequence of them, and returns how many there were.
cdef int parse_axes(object values, int64_t* out, str what) except -1:
    cdef int axis
    if type(values) is not tuple or PyTuple_GET_SIZE(values) > MAX_AXES:
        return 1 if read_plain_int(<PyObject*>values, out) else parse_any_axes(values, out, what)
    for axis in range(PyTuple_GET_SIZE(values)):
        if not read_plain_int(PyTuple_GET_ITEM(values, axis), out + axis):
            return parse_any_axes(values, out, what)
    return PyTuple_GET_SIZE(values)


cdef int parse_any_axes(object values, int64_t* out, str what) except -1:
    cdef int count = 0
    if type(values) is not list:
        try:
            values = iter(values)
        except TypeError:
            if not PyIndex_Check(values):
                raise ArgumentTypeError(f"{what} takes integers, not {values!r}") from None
            values = (values,)
    for value in values:
        if count == MAX_AXES:
            raise LayoutError(f"{what} has more than {<int>MAX_AXES} axes")
        if not read_plain_int(<PyObject*>value, out + count):
            out[count] = as_int64(value, what)
        count += 1
    return count


cdef tuple as_tuple(const int64_t* values, int count):
    return tuple([values[i] for i in range(count)])


cdef int append_axis(Layout* layout, int64_t size, int64_t stride) except -1:
    if layout.ndim == MAX_AXES:
        raise LayoutError(f"the result would have more than {<int>MAX_AXES} axes")
    layout.shape[layout.ndim] = size
    layout.strides[layout.ndim] = stride
    layout.ndim += 1
    return 0


# Sets the size. An empty shape is checked too, since its strides must fit.
cdef int count_elements(Layout* layout, int itemsize) except -1:
    cdef int64_t nbytes = itemsize
    cdef int64_t size = 1
    cdef int axis
    for axis in range(layout.ndim):
        if layout.shape[axis] < 0 or mul_overflows(nbytes, max(layout.shape[axis], 1), &nbytes):
            return refuse_shape(layout, axis, itemsize)
        size *= layout.shape[axis]
    layout.size = size
    return 0


cdef int refuse_shape(const Layout* layout, int axis, int itemsize) except -1:
    shape = as_tuple(layout.shape, layout.ndim)
    if layout.shape[axis] < 0:
        raise LayoutError(f"shape {shape} has a negative size")
    raise LayoutError(f"shape {shape} of {itemsize}-byte elements overflows 64 bits")


cdef void set_row_major(Layout* layout) noexcept:
    cdef int64_t step = 1
    cdef int axis
    for axis in range(layout.ndim - 1, -1, -1):
        layout.strides[axis] = step
        step *= max(layout.shape[axis], 1)


cdef int parse_dense(object shape, int itemsize, Layout* layout) except -1:
    layout.ndim = parse_axes(shape, layout.shape, "a shape")
    count_elements(layout, itemsize)
    set_row_major(layout)
    return 0


# The bytes that a counted layout reaches. Strides that are never stepped along may hold anything,
# so wild ones are replaced.
cdef int byte_span(Layout* layout, int stride_bits, int item_bits, Span* span) except -1:
    cdef int64_t low = 0, high = item_bits, reach = 0
    cdef int axis
    if layout.size == 0:
        set_row_major(layout)
        span[0] = Span(0, 0)
        return 0
    for axis in range(layout.ndim):
        if layout.shape[axis] == 1:
            if not -HUGE_STRIDE < layout.strides[axis] < HUGE_STRIDE:
                layout.strides[axis] = 1
            continue
        if (mul_overflows(layout.strides[axis], layout.shape[axis] - 1, &reach)
                or mul_overflows(reach, stride_bits, &reach)
                or add_overflows(low, min(reach, 0), &low)
                or add_overflows(high, max(reach, 0), &high)):
            raise LayoutError(f"shape {as_tuple(layout.shape, layout.ndim)} with strides "
                              f"{as_tuple(layout.strides, layout.ndim)} overflows 64 bits")
    span[0] = Span(low >> 3, ((high - 1) >> 3) + 1)
    return 0


cdef bint is_row_major(const Layout* layout) noexcept:
    cdef int64_t step = 1
    cdef int axis
    if layout.size == 0:
        return True
    for axis in range(layout.ndim - 1, -1, -1):
        if layout.shape[axis] != 1 and layout.strides[axis] != step:
            return False
        step *= layout.shape[axis]
    return True


cdef bint has_negative_stride(const Layout* layout) noexcept:
    cdef int axis
    for axis in range(layout.ndim):
        if layout.strides[axis] < 0 and layout.shape[axis] > 1:
            return layout.size != 0
    return False


# Whether some order of the axes is row-major.
cdef bint is_dense(const Layout* layout) noexcept:
    cdef int64_t reach = 1
    cdef int axis
    if layout.size == 0:
        return True
    if has_negative_stride(layout) or may_repeat(layout, 1):
        return False
    for axis in range(layout.ndim):
        reach += (layout.shape[axis] - 1) * layout.strides[axis]
    return reach == layout.size


# False if every axis steps clear of all that the tighter axes reach, as in any slice or
# permutation of dense memory. `width` is an element's size in stride units.
cdef bint may_repeat(const Layout* layout, int64_t width) noexcept:
    cdef int64_t step, inner, reach
    cdef int axis, other
    if layout.size == 0:
        return False
    for axis in range(layout.ndim):
        if layout.shape[axis] == 1:
            continue
        step = llabs(layout.strides[axis])
        reach = width
        for other in range(layout.ndim):
            inner = llabs(layout.strides[other])
            if other != axis and inner <= step:
                reach += (layout.shape[other] - 1) * inner
        if step < reach:
            return True
    return False
