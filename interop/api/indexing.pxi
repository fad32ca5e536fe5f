# Copies with an index on either side: all their checks, and the steps that carry them out.

import numpy as np

cdef DType int32 = as_dtype("int32"), int64 = as_dtype("int64")


@cython.final
cdef class Positions:
    """An index, read once for all the tensors that it applies to. One on a GPU is waited for."""

    cdef str name
    cdef object given
    cdef readonly tuple shape
    cdef readonly Tensor flat  # As a Copy takes it.
    cdef uint64_t least_extent

    def __init__(self, obj, str name, stream):
        if isinstance(obj, tuple):
            obj = along_one_axis(obj, name)
        cdef Tensor tensor = from_plain_list(obj)
        self.name, self.given = name, obj
        if tensor is None:
            self.given = tensor = read_index(obj, name, stream)
        self.shape = tensor.shape
        if (tensor.buffer.device is not CPU or tensor.dtype not in (int32, int64)
                or tensor.flags & (LAZY | BYTE_STRIDES) or not is_row_major(&tensor.layout)):
            tensor = duplicate(tensor, int64, CPU, False,
                               None if tensor.buffer.device is CPU else stream, False, True)
        wait_for_host(tensor.buffer)
        self.flat = reshape(tensor, tensor.layout.size)
        self.least_extent = least_extent(index_over(tensor, 0), tensor.layout.size)

    def check_range(self, int axis, int64_t extent):
        self.check(axis, extent)

    cdef int check(self, int axis, int64_t extent) except -1:
        if self.least_extent <= <uint64_t>extent:
            return 0
        values = as_array(self.flat).astype(np.int64)
        first = int(np.argmax((values < -extent) | (values >= extent)))
        place = tuple([int(i) for i in np.unravel_index(first, self.shape)])
        value = self.given[place].item() if type(self.given) is Tensor else self.given[first]
        raise IndexingError(f"{self.name}{list(place) or ''} is {value}, which is out of range for "
                            f"axis {axis}, of size {extent}")


# In `a[i, j]` a tuple has an index for each axis, and that is what `np.where(mask)` gives. Only
# `take` reads a tuple of integers as a list, as `numpy.take` does.
cdef object along_one_axis(object indices, str name):
    if name == "index" and all([isinstance(each, (int, np.integer)) for each in indices]):
        return indices
    if len(indices) != 1:
        raise IndexingError(
            f"{name} is a tuple of {len(indices)} indices, one for each axis, but only one axis "
            "can be indexed; pass a list or a tensor of positions along it")
    return indices[0]


# None for anything else. An integer that does not fit stays out of range.
cdef Tensor from_plain_list(object obj):
    if type(obj) is not list and type(obj) is not tuple and type(obj) is not range:
        return None
    cdef int64_t count = len(obj), stride = 1, i = 0
    cdef Layout layout = Layout(1, count, &count, &stride)
    cdef Tensor tensor = allocate_tensor(&layout, int64, CPU, False, None)
    cdef int overflow = 0
    for value in obj:
        if type(value) is not int or i == count:
            return None
        (<int64_t*>tensor.data)[i] = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            (<int64_t*>tensor.data)[i] = INT64_MAX
        i += 1
    return tensor if i == count else None


cdef Tensor read_index(object obj, str name, object stream):
    cdef Framework framework = framework_of(obj)
    cdef Tensor tensor
    if framework is None and not isinstance(obj, (list, tuple, int)):
        raise IndexingError(f"{name} must be a list or a tensor of integers, not {a_type(obj)}")
    try:
        tensor = (from_literal(obj, None, False) if framework is None
                  else framework.load(obj, stream))
    except (ArgumentError, LayoutError) as error:
        raise IndexingError(f"{name}: {error}") from None
    except Exception as error:
        locate(error, name)
        raise
    if tensor.dtype.kind != "integer" and (framework is not None or tensor.layout.size):
        raise IndexingError(f"{name} must hold integers, not {tensor.dtype}" + (
            "; for a mask, pass the positions where it is true" * (tensor.dtype.kind == "bool")))
    claim(tensor)
    return held(tensor)


cdef object as_array(Tensor flat):
    return np.asarray(memoryview(with_flags(flat, 0)))


cdef Tensor from_array(object array):
    return source_for(array).load(array, None)


@cython.final
cdef class IndexedWrite:
    """`dst[dst_index] = src[src_index]` for some pairs. `add` checks each, and `run` writes."""

    cdef readonly Positions dst_index, src_index
    cdef int64_t axis
    cdef public object stream
    cdef bint non_blocking, saturate
    cdef list steps, operands
    # The two indices without the rows that a later one overwrites, for an axis of this size.
    cdef int64_t distinct_for
    cdef Tensor distinct_dst, distinct_src

    def __init__(self, dst_index, src_index, axis, stream=None, bint non_blocking=False,
                 bint saturate=False, str src_name="src_index"):
        self.axis = as_int64(axis, "axis")
        self.stream, self.non_blocking, self.saturate = stream, non_blocking, saturate
        self.steps, self.operands, self.distinct_for = [], [], -1
        if dst_index is not None:
            self.dst_index = Positions(dst_index, "dst_index", stream)
        if src_index is not None:
            self.src_index = Positions(src_index, src_name, stream)

    def read_destination(self, Framework framework not None, obj):
        # An object with two sides takes the write to be whole, so the other rows must be current.
        if self.dst_index is not None and framework.types and not framework.accepts.dtypes:
            framework.load(obj, self.stream)
        return framework.read_destination(obj, self.stream)

    def taken_from(self, Tensor src not None):
        """The TensorMeta of `src[src_index]`."""
        shape = replaced(src.shape, self.axis_in(src), 1, self.src_index.shape)
        return TensorMeta(shape, src.dtype, src.device, src.flags & PACKED != 0)

    cpdef add(self, Tensor dst, Tensor src):
        self.operands += src, dst
        dst, src = held(dst), held(src)
        checked_source(dst, dst)
        check_cast(src.dtype, dst.dtype)
        check_write(dst.buffer)
        cdef tuple wanted = dst.shape
        cdef int dst_axis = -1
        if self.dst_index is not None:
            dst_axis = self.axis_in(dst)
            self.dst_index.check(dst_axis, dst.layout.shape[dst_axis])
            wanted = replaced(wanted, dst_axis, 1, self.dst_index.shape)
        if 0 not in wanted:
            check_repack(src, dst.dtype, dst.flags & PACKED)
        if self.src_index is None:
            self.add_placing(dst, src, wanted, dst_axis)
        else:
            self.add_taking(dst, src, wanted, dst_axis)

    cpdef run(self):
        cdef Copy step
        for operand in self.operands:
            claim(<Tensor>operand)
        if len(self.steps) > 1 and not are_independent(self.steps):
            # An early step could write over the index of a later one.
            private = {None: None}
            for step in self.steps:
                for index in (step.dst_index, step.src_index):
                    if index not in private:
                        private[index] = duplicate(index, int64, CPU, False, None, False, False)
                step.dst_index, step.src_index = private[step.dst_index], private[step.src_index]
        cdef Writer writer = Writer(self.stream, self.non_blocking)
        for step in self.steps:
            writer.add_copy(step)
        writer.run()

    # `wanted` is the shape of `dst[dst_index]`.
    cdef int add_taking(self, Tensor dst, Tensor src, tuple wanted, int dst_axis) except -1:
        cdef int axis = self.axis_in(src)
        cdef tuple rows = self.src_index.shape, taken = replaced(src.shape, axis, 1, rows)
        self.src_index.check(axis, src.layout.shape[axis])
        check_broadcasts(taken, wanted)
        # One pass will do if the index's axes are not broadcast, and are one axis of `dst`.
        cdef int at = axis + len(wanted) - len(taken)
        cdef Tensor flat = None
        if at >= 0 and wanted[at:at + len(rows)] == rows:
            if dst_axis < 0:
                flat = flattened(dst, at, len(rows))
            elif at == dst_axis and rows == self.dst_index.shape:
                flat = dst
        if flat is not None:
            src = broadcast_like(src, replaced(flat.shape, at, 1, (src.layout.shape[axis],)))
            return self.add_step(flat, src, at, dst_axis >= 0, True)
        cdef Tensor values = self.temporary(taken, dst, src)
        self.add_step(flattened(values, axis, len(rows)), src, axis, False, True)
        return self.add_placing(dst, values, wanted, dst_axis)

    cdef int add_placing(self, Tensor dst, Tensor src, tuple wanted, int dst_axis) except -1:
        check_broadcasts(src.shape, wanted)
        src = broadcast_like(src, wanted)
        if dst_axis < 0:
            return self.add_step(dst, src, 0, False, False)
        cdef Tensor values, flat = flattened(src, dst_axis, len(self.dst_index.shape))
        if flat is None:
            values = self.temporary(wanted, dst, src)
            self.add_step(values, src, 0, False, False)
            flat = flattened(values, dst_axis, len(self.dst_index.shape))
        return self.add_step(dst, flat, dst_axis, True, False)

    cdef int add_step(self, Tensor dst, Tensor src, int axis, bint scatters,
                      bint gathers) except -1:
        cdef Copy step = new_copy(dst, src, self.stream, self.non_blocking, self.saturate)
        step.axis = axis
        if gathers:
            step.src_index = self.src_index.flat
        if scatters:
            self.drop_repeats(dst.layout.shape[axis])
            step.dst_index = self.distinct_dst
            if self.distinct_src is not None:
                step.src_index = self.distinct_src if not gathers else from_array(
                    as_array(step.src_index)[as_array(self.distinct_src)])
        self.steps.append(step)
        return 0

    # Keeps the last of the positions that name one row.
    cdef int drop_repeats(self, int64_t extent) except -1:
        cdef Tensor flat = self.dst_index.flat
        if extent == self.distinct_for:
            return 0
        self.distinct_for, self.distinct_dst, self.distinct_src = extent, flat, None
        if has_repeats(index_over(flat, extent), flat.layout.size):
            rows, from_end = np.unique(as_array(flat)[::-1].astype(np.int64) % extent,
                                       return_index=True)
            self.distinct_dst = from_array(rows)
            self.distinct_src = from_array(flat.layout.size - 1 - from_end)
        return 0

    cdef Tensor temporary(self, tuple shape, Tensor dst, Tensor src):
        cdef DType dtype = scratch_dtype(src, dst.dtype)
        cdef Draft draft
        parse_dense(shape, dtype.itemsize, start_draft(&draft))
        return allocate_tensor(&draft.layout, dtype, src.buffer.device, False, self.stream)

    cdef int axis_in(self, Tensor tensor) except -1:
        if not -tensor.layout.ndim <= self.axis < tensor.layout.ndim:
            raise IndexingError(f"axis {self.axis} is out of range for shape {tensor.shape}")
        return self.axis % tensor.layout.ndim


cdef inline tuple replaced(tuple shape, int first, int count, tuple sizes):
    return shape[:first] + sizes + shape[first + count:]


# As in NumPy, a source may have more leading axes of size 1.
cdef int check_broadcasts(tuple shape, tuple wanted) except -1:
    cdef Py_ssize_t i, added = len(wanted) - len(shape)
    for i in range(len(shape)):
        if shape[i] != 1 and (i + added < 0 or shape[i] != wanted[i + added]):
            raise LayoutError(f"cannot broadcast shape {shape} to {wanted}")
    return 0


cdef Tensor broadcast_like(Tensor src, tuple shape):
    while src.layout.ndim > len(shape):
        src = src[0]
    return src.broadcast_to(shape)


# A view with `count` axes, from `first` on, as one. None if the strides forbid it.
cdef Tensor flattened(Tensor tensor, int first, int count):
    cdef Draft draft
    cdef int64_t size = 1
    cdef int axis
    if count == 1:
        return tensor
    for axis in range(first, first + count):
        size *= tensor.layout.shape[axis]
    parse_dense(replaced(tensor.shape, first, count, (size,)), 1, start_draft(&draft))
    if not restride(&tensor.layout, &draft.layout):
        return None
    return new_view(tensor, tensor.data, tensor.dtype, &draft.layout, tensor.flags)
