# All the reasons to refuse a copy, which are looked for before its first byte is written.

import numpy as np

cdef DType uint8 = as_dtype("uint8")


cdef object as_copy_mode(object copy):
    if copy is None or copy is True or copy is False:
        return copy
    if isinstance(copy, np.bool_):
        return bool(copy)
    raise ArgumentTypeError(f"copy must be None, True or False, not {copy!r}")


cpdef int check_cast(DType source, DType destination) except -1:
    if source is destination:
        return 0
    if source.is_complex and not destination.is_complex and not destination.is_object:
        raise DTypeError(f"casting {source} to {destination} would drop the imaginary part; "
                         "take the real part first")
    if not (source.castable and destination.castable):
        if source.is_object or destination.is_object:
            raise DTypeError(f"there is no cast from {source} to {destination}")
        raise DTypeError(f"{destination if source.castable else source} can be shared and copied "
                         "but not cast; for that, use NumPy's astype with ml_dtypes")
    return 0


cpdef int check_repack(Tensor src, DType dtype, bint packed) except -1:
    if (packed or src.flags & PACKED) and not dtype.castable and not (
            packed and is_whole_packed_bytes(src)):
        raise DTypeError(f"{dtype} can be shared and copied whole, but cannot be packed or "
                         "unpacked")
    return 0


cdef bint is_whole_packed_bytes(Tensor tensor) noexcept:
    return (tensor.flags & PACKED and is_row_major(&tensor.layout)
            and not tensor.layout.size * tensor.dtype.bits & 7)


# Refuses all that `write` cannot do, and returns the source in the destination's shape.
cdef Tensor checked_source(Tensor dst, Tensor src):
    if dst.flags & IMMUTABLE:
        raise ReadOnlyError("the destination is read-only, as its memory is immutable; to get a "
                            "new tensor with the values, use interop.convert")
    if dst.flags & READONLY:
        raise ReadOnlyError("the destination is read-only")
    if dst.flags & COPIED:
        raise ReadOnlyError("the destination gives out only a copy of its values, so a write would "
                            "be lost")
    if may_repeat(&dst.layout, dst.dtype.itemsize if dst.flags & BYTE_STRIDES else 1):
        raise LayoutError(f"the destination is broadcast or overlaps itself: shape {dst.shape}, "
                          f"strides {dst.strides}")
    if dst.flags & PACKED and not is_row_major(&dst.layout):
        raise LayoutError(f"a destination of packed {dst.dtype} must be contiguous")
    check_cast(src.dtype, dst.dtype)
    if same_shape(&dst.layout, &src.layout):
        return src
    return broadcast(without_leading_units(src, dst.layout.ndim), &dst.layout)


# As in NumPy and torch, a source of shape (1, 3) fits a destination of shape (3,).
cdef Tensor without_leading_units(Tensor src, int ndim):
    cdef Draft draft
    cdef Layout* layout = draft_from(&draft, &src.layout)
    while layout.ndim > ndim and layout.shape[0] == 1:
        layout[0] = Layout(layout.ndim - 1, layout.size, layout.shape + 1, layout.strides + 1)
    return new_view(src, src.data, src.dtype, layout, src.flags)


cpdef Tensor as_true_bools(Tensor bools):
    """The source for a copy into booleans that makes every true a 1. A plain copy keeps the bits,
    but a cast from bytes does not."""
    return new_view(bools, bools.data, uint8, &bools.layout, bools.flags)
