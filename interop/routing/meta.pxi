# A description of values that are not in one tensor yet, such as those of a future result.

cdef int64_t[2] ZERO_OF_ANY_TYPE = [0, 0]


@cython.final
@cython.no_gc
cdef class TensorMeta:
    """The shape and type of some values, the device that they come from, and whether they are
    packed. The attributes are named as a Tensor's, so code that only looks can take either."""

    def __init__(self, shape, DType dtype not None, Device device=None, bint is_packed=False):
        parse_dense(shape, dtype.itemsize, start_draft(&self.draft))
        self.dtype, self.is_packed = dtype, is_packed
        self.device = CPU if device is None else device

    @property
    def shape(self):
        return as_tuple(self.draft.shape, self.draft.layout.ndim)

    @property
    def ndim(self):
        return self.draft.layout.ndim

    @property
    def size(self):
        return self.draft.layout.size

    @property
    def nbytes(self):
        return dense_bytes(self.draft.layout.size, self.dtype, PACKED if self.is_packed else 0)

    def zeros(self):
        """One zero, broadcast to this shape: what a user's `device=` function is shown."""
        cdef Draft draft
        cdef Layout* layout = draft_from(&draft, &self.draft.layout)
        for axis in range(layout.ndim):
            layout.strides[axis] = 0
        return over_memory(<char*>ZERO_OF_ANY_TYPE, self.dtype, layout, READONLY, CPU, None)


cdef TensorMeta new_meta(const Layout* shape, DType dtype, Device device, bint is_packed):
    cdef TensorMeta meta = TensorMeta.__new__(TensorMeta)
    draft_from(&meta.draft, shape)
    meta.dtype, meta.device, meta.is_packed = dtype, device, is_packed
    return meta
