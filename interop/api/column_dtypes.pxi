# The type of one result of `stack` or `concat`, and the checks that its items can take it.

cdef tuple KINDS = ("bool", "integer", "float", "complex")  # Each holds those before it.
cdef dict NARROWER = {as_dtype(wide): as_dtype(narrow) for wide, narrow in (
    ("int64", "int32"), ("float64", "float32"), ("complex128", "complex64"))}


# `request` has the caller's `dtype=`.
cdef DType common_dtype(Column column, Request request, Framework target):
    if column.first < 0:
        return dtype_for_numbers(column.numbers.tensor, request, target)
    cdef DType seen = column.leading_part().dtype
    cdef DType dtype = request.dtype_for(seen), other
    cdef Tensor part
    cdef Py_ssize_t i
    for i in range(len(column.parts)):
        part = <Tensor>column.parts[i]
        if part.dtype is seen or (column.is_number(part) and not part.layout.size):
            continue
        other = request.dtype_for(part.dtype)
        if other is not dtype and not (column.is_number(part) and holds_kind(dtype, other)):
            raise DTypeError(
                f"items[{i}] has dtype {part.dtype}, but items[{column.first}] has "
                f"{column.leading_part().dtype}; pass a dtype= that casts them to one type")
        if not column.is_number(part):
            seen = part.dtype
    return dtype


# Python's numbers have no width of their own, so they take what JAX holds without x64 mode.
cdef DType dtype_for_numbers(Tensor numbers, Request request, Framework target):
    cdef DType dtype = request.dtype_for(numbers.dtype)
    if dtype is numbers.dtype and dtype is not request.dtype and dtype in NARROWER:
        try:
            target.check(numbers, dtype, CPU)
        except DTypeError:
            return NARROWER[dtype]
    return dtype


cdef bint holds_kind(DType dtype, DType other) except -1:
    return dtype.kind in KINDS and other.kind in KINDS[:KINDS.index(dtype.kind) + 1]


# Refuses an item that cannot be cast, or whose gradient cannot reach `target`. With `out=`, there
# is no target, and only values are taken.
cdef int check_items(Column column, DType dtype, Framework target) except -1:
    cdef DType checked = dtype
    cdef Tensor part
    cdef Py_ssize_t i
    if column.numbers is not None:
        column.numbers.check_fit(dtype)
    for i in range(len(column.parts)):
        part = <Tensor>column.parts[i]
        try:
            if part.flags & NEEDS_GRAD and target is not None and (
                    framework_of(column.values[i]) is not target):
                refuse_any_tracked(column.values[i], target.name)
            if part.dtype is not checked and not column.is_number(part):
                check_cast(part.dtype, dtype)
                checked = part.dtype
        except (DTypeError, UnsupportedSourceError) as error:
            locate(error, f"items[{i}]")
            raise
    return 0


# For a result of booleans, whose target may count on every true being a 1.
cdef int normalise_bools(Column column, Framework target) except -1:
    cdef DType bools = as_dtype("bool")
    cdef Tensor part
    cdef Py_ssize_t i
    for i in range(len(column.parts)):
        part = <Tensor>column.parts[i]
        if part.dtype is bools and not part.flags & UNCLAIMED and (
                framework_of(column.values[i]) is not target):
            column.parts[i] = as_true_bools(part)
    return 0


cdef Tensor pad_value(object pad, DType dtype):
    if not isinstance(pad, TEXT_TYPES if dtype.is_object else NUMBER_TYPES):
        raise ArgumentTypeError(f"{dtype} tensors cannot be padded with {a_type(pad)}")
    cdef Tensor value = from_literal(pad, dtype, True)
    check_cast(value.dtype, dtype)
    value = duplicate(value, dtype, CPU, False, None, False, False)
    if dtype.kind in ("bool", "integer") and value.item() != pad:
        raise ArgumentError(f"pad={pad!r} does not fit in {dtype}")
    return value
