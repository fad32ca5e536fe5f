# Reads one leaf of `stack` or `concat`: the value that each item has there becomes a view.

from interop.api import empty_items


# What a column's `parts` are.
cdef enum Form:
    ONE_PER_ITEM
    GATHERED        # One tensor, which has the result's shape already.
    SINGLE_NUMBERS  # One vector, with each item's number.
    SPANS           # Runs of values, in which `spans` finds the items. See `Assembly`.


cdef enum:
    # Tensors up to these sizes, each and in all, are gathered as they are read, within the cache.
    LARGEST_GATHERED = 2 << 10
    MOST_GATHERED = 4 << 20
    VIEW_BYTES = 256  # Any number of smaller ones are gathered, since their views would take more.


# `hint` is the type that Python's numbers will be cast to, if that is known. If the items have no
# values at all, `pad` decides the type.
cdef Column read_column(list values, bint new_axis, int64_t axis, bint may_gather, DType hint,
                        object pad):
    cdef Column column = Column.__new__(Column)
    column.values, column.parts, column.first = values, [None], -1
    column.chunks, column.held = {}, []
    column.numbers = uniform_numbers(values)
    if column.numbers is None:
        places = column.read_tensors(new_axis, axis, may_gather)
        if places:
            column.numbers = read_numbers(values, places, new_axis, hint, pad)
    if column.first < 0 and not column.numbers.has_lists:
        column.form, column.parts = SINGLE_NUMBERS, [column.numbers.tensor]
    elif column.form == ONE_PER_ITEM:
        if column.numbers is not None:
            column.numbers.put_views(column.parts)
        column.fit_empty_items(0 if new_axis else axis)
    return column


cdef Column read_spans(list values, Tensor spans):
    cdef Column column = Column.__new__(Column)
    column.values, column.form, column.spans, column.chunks = values, SPANS, spans, {}
    column.parts = [source_for(each).load(each, None) for each in values]
    return column


@cython.final
@cython.internal
cdef class Column:
    """The value that each item has for one leaf, and the views that the result is copied from."""

    cdef list values
    cdef list parts
    cdef Form form
    cdef Py_ssize_t first  # The index of the tensor that the result takes after, or -1.
    cdef Numbers numbers   # None if every value is a tensor.
    cdef dict chunks       # By index, the chunks of each value that is not in one piece.
    cdef Tensor spans
    cdef list held         # Buffers that no thread may move until the copies are done.

    # Returns the indices of the other values, which are Python's numbers or lists.
    cdef list read_tensors(self, bint new_axis, int64_t axis, bint may_gather):
        cdef Reader reader = Reader(self.values[:1], self.held, False)
        cdef Py_ssize_t i = 0
        cdef Framework framework
        cdef list places = []
        tensor_type = None
        try:
            for i in range(len(self.values)):
                if i == 1:  # They have not been gathered, so each needs a place.
                    reader.operands += self.values[1:]
                    self.parts += [None] * (len(self.values) - 1)
                value = self.values[i]
                if type(value) is not tensor_type:
                    if type(value) in (list, int, float, bool):
                        places.append(i)
                        continue
                    framework = adapter_for(value)
                    if framework is None:
                        if not isinstance(value, NUMBER_TYPES):
                            raise ArgumentTypeError(f"{a_type(value)} cannot be joined with the "
                                                    "other items' tensors or numbers")
                        places.append(i)
                        continue
                    chunks = framework.chunks_of(value)
                    if chunks is not None:
                        if len(chunks) > 1:
                            self.read_chunks(i, [framework.load(chunk, None) for chunk in chunks])
                    elif framework.accepts.dtypes:
                        tensor_type = type(value)
                    else:
                        self.values[i] = reader.operands[i] = framework.unwrap(value)
                if self.parts[i] is None:
                    self.parts[i] = reader.read(i, None)
                if self.first < 0:
                    self.first = i
                    if i == 0 and may_gather and self.gather(new_axis, axis):
                        break
        except Exception as error:
            locate(error, f"items[{i}]")
            raise
        return places

    # The part then only gives the shape: the values are copied from the chunks. Chunks that do not
    # fit together are left for the adapter's `read` to refuse.
    cdef int read_chunks(self, Py_ssize_t i, list views) except -1:
        cdef Tensor first = views[0]
        if all([view.shape[1:] == first.shape[1:] for view in views]):
            self.parts[i] = first[:1].broadcast_to((sum(map(len, views)), *first.shape[1:]))
            self.chunks[i] = views
        return 0

    # Has each adapter copy its chunks into one tensor after all.
    cdef int combine_chunks(self) except -1:
        for i in self.chunks:
            self.parts[i] = source_for(self.values[i]).load(self.values[i], None)
        self.chunks = {}
        return 0

    # Copies small tensors that are all alike into one, which is quicker than a view of each.
    cdef bint gather(self, bint new_axis, int64_t axis) except -1:
        cdef Tensor first = <Tensor>self.parts[0]
        cdef int64_t count = len(self.values), nbytes = first.layout.size * first.dtype.itemsize
        cdef int ndim = first.layout.ndim + new_axis
        cdef Draft draft
        cdef int64_t room = min(<int64_t>LARGEST_GATHERED, MOST_GATHERED // count)
        if (count == 1 or not 0 < nbytes <= max(room, <int64_t>VIEW_BYTES)
                or first.buffer.device is not CPU or first.flags & ~(UNWRITABLE | COPIED)
                or first.dtype.is_object or first.dtype.bits < 8
                or not -ndim <= axis < ndim < MAX_AXES or (axis % ndim and not new_axis)):
            return False
        cdef Layout* layout = start_draft(&draft)
        append_axis(layout, count, 0)
        for k in range(first.layout.ndim):
            append_axis(layout, first.layout.shape[k], 0)
        cdef Tensor gathered = allocate_tensor(layout, first.dtype, CPU, False, None)
        if not framework_of(self.values[0]).gather(self.values, first, gathered):
            return False
        if not new_axis:
            gathered = reshape(gathered, (-1, *first.shape[1:]))
        elif axis % ndim:
            order = list(range(1, ndim))
            order.insert(axis % ndim, 0)
            gathered = permute(gathered, order)
        self.form, self.parts = GATHERED, [gathered]
        return True

    cdef int fit_empty_items(self, int64_t axis) except -1:
        cdef Tensor part, typed
        cdef Draft draft
        for part in self.parts:
            if not part.layout.size:
                break
        else:
            return 0
        numbers = None if self.numbers is None else self.numbers.tensor
        typed, self.first = empty_items.choose_typed_part(self.parts, self.first, numbers)
        for i, shape in empty_items.replacements(self.parts, typed, numbers, axis).items():
            parse_dense(shape, typed.dtype.itemsize, start_draft(&draft))
            self.parts[i] = (
                new_view(typed, typed.data, typed.dtype, &draft.layout, 0) if self.is_number(typed)
                else allocate_tensor(&draft.layout, typed.dtype, CPU, False, None))
        return 0

    # The part whose type and device the result takes, unless the caller names others.
    cdef Tensor leading_part(self):
        return <Tensor>self.parts[max(self.first, 0)]

    cdef bint is_number(self, Tensor part) noexcept:
        return self.numbers is not None and part.buffer is self.numbers.tensor.buffer
