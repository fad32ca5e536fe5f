# `scaled`: stored values with their scale and offset, as one more source for the router.

from functools import partial

from interop.routing.native import declare_framework

cdef DType float32 = as_dtype("float32")
cdef tuple NAMES = ("values", "scale", "offset")


def scaled(values, scale=None, offset=None, *, block=None, dtype="float32"):
    """Stored values that a copy decodes, as ``float32(values) * scale + offset``.

    It computes nothing. The result is a source for `convert`, `asarray`, `copy`, `take`, `stack`
    and `checkpoint.save`, which read the operands' memory as it is then. Each step is rounded to
    float32, as in NumPy, and the sum is cast once, to the type of the copy's destination.

    Parameters
    ----------
    values : tensor
        Real numbers of any type, packed or not, from any framework and on any device.
    scale, offset : tensor, number or list, optional
        Each is taken as float32 and broadcast. It may itself be `scaled`. A step whose operand is
        None is left out.
    block : int or tuple of int, optional
        How many values along each of the last axes share one element of `scale` and `offset`.
        Blocks at the far edges may be short.
    dtype : dtype, default "float32"
        The type of a result for which no other is asked.

    Returns
    -------
    Scaled
        It has a `shape`, that of `values`, and a `dtype`.

    Raises
    ------
    TypeError
        If an operand holds anything but real numbers.
    ValueError
        If `scale` or `offset` does not fit the shape of `values` or of its blocks.

    Examples
    --------
    >>> pixels = np.array([[0, 128], [64, 255]], np.uint8)
    >>> interop.convert(interop.scaled(pixels, [0.5, 2.0], -1), "numpy")
    array([[ -1., 255.],
           [ 31., 509.]], dtype=float32)
    """
    cdef Scaled source = Scaled.__new__(Scaled)
    cdef int64_t sizes[MAX_AXES]
    source.dtype = as_dtype(dtype)
    if not source.dtype.castable:
        raise DTypeError(f"scaled values cannot be cast to {source.dtype}")
    source.block = () if block is None else as_tuple(sizes, parse_axes(block, sizes, "block"))
    source.operands = [values, scale, offset]
    source.keeps_views = True
    source.views = source.read(None, False)
    source.shape = source.views.values.shape
    if not source.keeps_views:
        source.views = None
    return source


@cython.final
cdef class Scaled:
    """What `scaled` returns: a source that is decoded by the copy that reads it."""

    cdef list operands
    cdef tuple block
    # Plain host memory is read once, as `asarray` would. Anything else is read again for each use.
    cdef Scaling views
    cdef bint keeps_views
    cdef readonly tuple shape
    cdef readonly DType dtype

    def __init__(self):
        raise ArgumentError("use interop.scaled")

    def __repr__(self):
        return f"Scaled(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype=None, copy=None):
        return convert(self, "numpy", dtype=dtype, copy=copy)

    def __reduce__(self):
        return partial(scaled, block=self.block, dtype=self.dtype.name), tuple(self.operands)

    # Without `to_decode` it copies nothing, and leaves out a factor that would need a copy.
    cdef Scaling read(self, object stream, bint to_decode):
        cdef Scaling scaling = Scaling.__new__(Scaling)
        cdef Draft draft
        cdef Tensor factor
        cdef int i
        scaling.values = self.operand(0, stream, to_decode)
        scaling.multiplier = 1
        if scaling.values.flags & SCALED:
            raise DTypeError("values are scaled already; convert them first")
        cdef Layout* grid = draft_from(&draft, &scaling.values.layout)
        self.divide_in_blocks(grid, scaling)
        for i in (1, 2):
            if self.operands[i] is None:
                continue
            factor = self.operand(i, stream, to_decode)
            self.check_fits(i, factor, grid)
            if not is_usable_factor(factor, scaling.values):
                self.keeps_views = False
                if not to_decode or is_opaque(scaling.values.device):
                    continue
                if i == 1 and factor.flags & SCALED:
                    factor = without_multiplier(factor, scaling, stream)
                if not is_usable_factor(factor, scaling.values):
                    factor = as_float32(factor, scaling.values, stream)
            if i == 1:
                scaling.scale = broadcast(factor, grid)
            else:
                scaling.offset = broadcast(factor, grid)
        return scaling

    cdef Tensor operand(self, int i, object stream, bint to_decode):
        cdef Tensor tensor
        obj = self.operands[i]
        cdef Framework framework = framework_of(obj)
        try:
            if framework is None:
                tensor = load(obj, stream, None, float32)
            else:
                tensor = held(framework.read_near(obj, stream, None, to_decode))
            if tensor.flags & NEEDS_GRAD:
                refuse_any_tracked(obj, "scaled")
        except Exception as error:
            locate(error, NAMES[i])
            raise
        if not tensor.dtype.castable or tensor.dtype.is_complex:
            raise DTypeError(f"{NAMES[i]} must be real numbers, not {tensor.dtype}")
        if framework is None:  # Python's numbers are parsed once.
            tensor = duplicate(tensor, float32, CPU, False, None, False, False)
            self.operands[i] = tensor
        elif tensor.flags & UNCLAIMED:  # A capsule can be read only once.
            claim(tensor)
            self.operands[i] = tensor
        elif (tensor.buffer.device is not CPU or tensor.flags & (COPIED | MAY_MOVE | NEEDS_GRAD)
              or not framework.accepts.dtypes):
            self.keeps_views = False
        return tensor

    cdef int divide_in_blocks(self, Layout* grid, Scaling scaling) except -1:
        cdef int axis, first = grid.ndim - len(self.block)
        if first < 0 or any([size < 1 for size in self.block]):
            raise LayoutError(f"block={self.block} must have a positive size for each of the last "
                              f"axes of values, whose shape is {scaling.values.shape}")
        scaling.block.assign(<size_t>grid.ndim, 1)
        for axis in range(first, grid.ndim):
            scaling.block[axis] = self.block[axis - first]
            grid.shape[axis] = (grid.shape[axis] - 1) // scaling.block[axis] + 1
        return count_elements(grid, 1)

    cdef int check_fits(self, int i, Tensor factor, const Layout* grid) except -1:
        cdef int axis, added = grid.ndim - factor.layout.ndim
        for axis in range(factor.layout.ndim):
            if added < 0 or factor.layout.shape[axis] not in (1, grid.shape[added + axis]):
                raise LayoutError(
                    f"{NAMES[i]} has shape {factor.shape}, which does not broadcast to "
                    f"{as_tuple(grid.shape, grid.ndim)}, the shape of "
                    f"{f'the blocks of {self.block}' if self.block else 'values'}")
        return 0


# A scale that is stored values times one number, as NVFP4's is, can be read in place too.
cdef Tensor without_multiplier(Tensor scale, Scaling scaling, object stream):
    cdef Scaling inner = scaling_of(scale)
    cdef int axis
    if (inner.scale is None or inner.offset is not None or inner.multiplier != 1
            or not inner.values.layout.size or not is_usable_factor(inner.values, scaling.values)):
        return scale
    for axis in range(inner.scale.layout.ndim):
        if inner.scale.layout.shape[axis] > 1 and inner.scale.layout.strides[axis]:
            return scale
    cdef Tensor number = inner.scale[(0,) * inner.scale.layout.ndim]
    number = duplicate(number, float32, CPU, False, stream if number.device.has_streams else None,
                       False, False)
    scaling.multiplier = (<float*>number.data)[0]
    return inner.values


cdef Tensor as_float32(Tensor factor, Tensor values, object stream):
    cdef Device device = factor.buffer.device
    return duplicate(factor, float32, device if device is values.buffer.device else CPU, False,
                     None if device is CPU else stream, False, False)


@cython.final
@cython.internal
cdef class Adapter(Framework):
    cpdef Tensor read(self, object obj, object stream):
        cdef Scaled source = obj
        return new_scaled(source.read(stream, True) if source.views is None else source.views,
                          source.dtype)

    def target_like(self, Scaled obj):
        values = obj.operands[0]
        return framework_of(values).target_like(values)

    def device_of(self, Scaled obj):
        values = obj.operands[0]
        return framework_of(values).device_of(values)


ADAPTER = Adapter("scaled values", (Scaled,))
declare_framework("interop.scaled", ["interop"], lambda: ADAPTER)
