# NumPy, through its C API, which carries the ml_dtypes types that its DLPack does not.

import mmap

import numpy as np

from interop.frameworks import dtype_groups as groups
from interop.routing.native import is_immutable


cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject*)

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype descr, int ndim, cnp.npy_intp* shape,
                                cnp.npy_intp* strides, void* data, int flags, PyObject* base)

cdef extern from *:
    int count_trailing_zeros "__builtin_ctz"(unsigned int)

cdef enum:
    # Together these keep a small array's span far from overflow.
    SMALL_SIZE = 1 << 16
    SMALL_STRIDE = 1 << 24

cnp.import_array()

# The built-in types, by NumPy's type number.
cdef list by_number = [None] * cnp.NPY_NTYPES_LEGACY
for _code in np.typecodes["All"]:
    by_number[np.dtype(_code).num] = dtype_from_numpy(np.dtype(_code))


@cython.final
@cython.internal
cdef class NumPy(Framework):
    cpdef Tensor read(self, object obj, object stream):
        if cnp.PyArray_CheckExact(obj):
            return read_array(<cnp.ndarray>obj)
        if not cnp.PyArray_Check(obj):
            if isinstance(obj, np.character):  # An array of it would drop trailing NULs.
                return mark_copied(from_nested(obj, as_dtype("string")))
            return mark_copied(read_array(np.asarray(obj)))
        refuse_mask(obj)
        cdef Tensor tensor = read_array(obj)
        if tensor.buffer.owner is obj or (
                type(tensor.buffer.owner) is tuple and tensor.buffer.owner[0] is obj):
            drop_subclass(tensor.buffer, obj)
        return tensor

    cdef Tensor read_another(self, object obj, Buffer first, bint to_write):
        if not cnp.PyArray_CheckExact(obj):
            return None
        cdef Tensor tensor = read_array(<cnp.ndarray>obj)
        if tensor.buffer.holds_objects | first.holds_objects or (
                to_write and (tensor.buffer.framework is not None or first.framework is not None)):
            return None
        return moved_under(first, tensor, tensor.buffer.owner)

    def gather(self, list objs, Tensor first, Tensor gathered):
        cdef int64_t nbytes = first.layout.size * first.dtype.itemsize
        cdef char* to = gathered.data
        cdef cnp.ndarray array
        cdef Layout layout
        cls = type(objs[0])
        cdef bint are_scalars = cls is getattr(first.dtype.numpy, "type", None) and (
            cls.__module__ == "numpy" and cls is not np.void)
        for obj in objs:
            if are_scalars and type(obj) is cls:
                cnp.PyArray_ScalarAsCtype(obj, to)
            elif cnp.PyArray_CheckExact(obj):
                array = <cnp.ndarray>obj
                layout = Layout(cnp.PyArray_NDIM(array), 0, <int64_t*>cnp.PyArray_DIMS(array), NULL)
                if (dtype_of(array) is not first.dtype or cnp.PyArray_ISBYTESWAPPED(array)
                        or not cnp.PyArray_IS_C_CONTIGUOUS(array) or foreign_base(array) != NULL
                        or not same_shape(&layout, &first.layout)):
                    return False
                memcpy(to, cnp.PyArray_DATA(array), nbytes)
            else:
                return False
            to += nbytes
        return True

    cpdef object as_is(self, object obj, Tensor tensor):
        return obj if cnp.PyArray_CheckExact(obj) else None

    cpdef object wrap(self, Tensor tensor):
        cdef cnp.npy_intp strides[MAX_AXES]
        cdef int axis
        if tensor.dtype.numpy is None:
            if tensor.dtype.is_object:
                return to_object_array(tensor)
            raise DTypeError(
                f"NumPy needs a newer ml_dtypes to hold {tensor.dtype}; upgrade ml_dtypes")
        for axis in range(tensor.layout.ndim):
            strides[axis] = tensor.layout.strides[axis] * tensor.dtype.itemsize
            # Arrow refuses a negative stride even where it is never stepped along.
            if strides[axis] < 0 and (tensor.layout.shape[axis] == 1 or tensor.layout.size == 0):
                strides[axis] = tensor.dtype.itemsize
        Py_INCREF(tensor.dtype.numpy)
        # Given NULL, as an empty tensor may have, NumPy would allocate.
        array = PyArray_NewFromDescr(
            &PyArray_Type, <cnp.dtype>tensor.dtype.numpy, tensor.layout.ndim,
            <cnp.npy_intp*>tensor.layout.shape, strides,
            tensor.data if tensor.data != NULL else <char*>tensor.inline_axes,
            0 if tensor.flags & UNWRITABLE else cnp.NPY_ARRAY_WRITEABLE, NULL)
        cnp.set_array_base(array, tensor)
        return array


cdef inline DType dtype_of(cnp.ndarray array):
    cdef int number = cnp.PyArray_TYPE(array)
    return (<DType>by_number[number] if 0 <= number < cnp.NPY_NTYPES_LEGACY
            else dtype_from_numpy(array.dtype))


cpdef Tensor read_array(cnp.ndarray array):
    cdef DType dtype = dtype_of(array)
    if dtype is None:
        return read_unusual(array)
    cdef Draft draft
    cdef Layout* layout = start_draft(&draft)
    cdef const cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef int flags = 0 if cnp.PyArray_ISWRITEABLE(array) else unwritable_flags(array)
    cdef int shift = count_trailing_zeros(dtype.itemsize)
    cdef int axis
    if cnp.PyArray_ISBYTESWAPPED(array) and dtype.itemsize > 1:
        flags |= SWAPPED
    layout.ndim = cnp.PyArray_NDIM(array)
    for axis in range(layout.ndim):
        layout.shape[axis] = cnp.PyArray_DIM(array, axis)
        if strides[axis] & (dtype.itemsize - 1) and layout.shape[axis] > 1:
            flags |= BYTE_STRIDES
    for axis in range(layout.ndim):
        layout.strides[axis] = strides[axis] if flags & BYTE_STRIDES else strides[axis] >> shift
    cdef Tensor tensor = over_memory(cnp.PyArray_BYTES(array), dtype, layout, flags, CPU, array)
    cdef PyObject* base = foreign_base(array)
    if base != NULL:
        tensor.flags |= hold_owner(tensor.buffer, <object>base)
    return tensor


# The first of an array's bases that is no array. NULL if the memory is NumPy's own.
cdef inline PyObject* foreign_base(cnp.ndarray array) noexcept:
    cdef PyObject* base = cnp.PyArray_BASE(array)
    while base != NULL and cnp.PyArray_Check(<object>base):
        base = cnp.PyArray_BASE(<cnp.ndarray>base)
    return base


# A subclass's instance may come to hold our result as an attribute, and no collector can see
# through an export. So `buffer` holds the memory's owner in its place, where that is surely enough.
cdef int drop_subclass(Buffer buffer, object array) except -1:
    while cnp.PyArray_Check(array) and not cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA):
        if hasattr(type(array), "__del__") or cnp.PyArray_BASE(array) == NULL:
            return 0
        array = <object>cnp.PyArray_BASE(array)
    if type(array) is memoryview:
        array = array.obj
    if type(array) in (bytes, bytearray, mmap.mmap) or (
            cnp.PyArray_Check(array) and cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA)):
        buffer.owner = (array, buffer.owner[1]) if type(buffer.owner) is tuple else array
    return 0


# A read-only view of memory that its owner can write is not immutable. Nor is a mapped file.
cdef int unwritable_flags(object owner) except -1:
    while True:
        if cnp.PyArray_Check(owner) and not cnp.PyArray_ISWRITEABLE(owner):
            owner = owner.base
        elif type(owner) is memoryview and owner.readonly:
            owner = owner.obj
        elif owner is None or cnp.PyArray_Check(owner) or type(owner) is memoryview:
            return READONLY
        else:
            return UNWRITABLE if isinstance(owner, bytes) or is_immutable(owner) else READONLY


# Making two Tensors costs more than a small copy does. False, with nothing written, for any pair
# that needs more than the engine: the general route then copies it, or says why not.
cdef bint copy_small_array(object dst, object src, bint saturate) except -1:
    if not (cnp.PyArray_CheckExact(dst) and cnp.PyArray_CheckExact(src)):
        return False
    cdef cnp.ndarray to = <cnp.ndarray>dst, source = <cnp.ndarray>src
    cdef Layout layout = Layout(cnp.PyArray_NDIM(to), 1, <int64_t*>cnp.PyArray_DIMS(to),
                                <int64_t*>cnp.PyArray_STRIDES(to))
    cdef const int64_t* src_strides = <int64_t*>cnp.PyArray_STRIDES(source)
    cdef int axis
    if (layout.ndim != cnp.PyArray_NDIM(source) or not cnp.PyArray_ISWRITEABLE(to)
            or cnp.PyArray_ISBYTESWAPPED(to) or cnp.PyArray_ISBYTESWAPPED(source)
            or foreign_base(to) != NULL or foreign_base(source) != NULL):
        return False
    for axis in range(layout.ndim):
        layout.size *= layout.shape[axis]
        if not (layout.shape[axis] == cnp.PyArray_DIM(source, axis) and layout.size <= SMALL_SIZE
                and -SMALL_STRIDE < layout.strides[axis] < SMALL_STRIDE
                and -SMALL_STRIDE < src_strides[axis] < SMALL_STRIDE):
            return False
    cdef DType dst_type = dtype_of(to), src_type = dtype_of(source)
    if dst_type is None or src_type is None or may_repeat(&layout, dst_type.itemsize):
        return False
    check_cast(src_type, dst_type)
    cdef CopyPlan plan
    cdef CopyRequest request = CopyRequest(
        cnp.PyArray_BYTES(to), cnp.PyArray_BYTES(source), layout.ndim, layout.shape, layout.strides,
        src_strides, Conversion(src_type.scalar, False, False, False, dst_type.scalar, saturate))
    make_plan(request, plan)
    run_plan(&plan)
    return True


cdef Tensor read_unusual(cnp.ndarray array):
    descriptor = array.dtype
    if descriptor.kind in "OSTU":
        try:
            return mark_copied(from_nested(array, as_dtype("string")))
        except DTypeError as error:
            raise UnsupportedSourceError(f"in this {descriptor.name} array, {error}") from None
    for name in groups.QUANTIZED:  # TensorFlow's way to write these in NumPy.
        if descriptor == np.dtype([(name, name[1:])]):
            return read_array(array[name]).view(name)
    raise dtype_refusal(descriptor)


cdef object dtype_refusal(object descriptor):
    if descriptor.names is not None:
        return UnsupportedSourceError(
            f"the structured dtype {descriptor} is not a tensor type; pass one field at a time")
    return UnsupportedSourceError(
        f"the NumPy dtype {descriptor.name} is not a tensor type; cast it with .astype(), for "
        "example to int64 or float64")


def refuse_mask(obj):
    """For np.ma's arrays and their like. In pandas and awkward, `mask` is a tool that makes one."""
    mask = getattr(obj, "mask", None)
    is_array = hasattr(mask, "shape") or hasattr(mask, "__array__")
    if is_array or isinstance(mask, (bool, list, tuple)):
        raise UnsupportedSourceError(
            f"{a_type(obj)} is masked, and would lose its mask; pass .filled(value)")


def read_array_method(obj):
    """What `__array__` gives, marked if it is a copy. Many ignore `copy=`, so it is not asked."""
    cdef cnp.ndarray array
    try:
        array = np.asanyarray(obj)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise UnsupportedSourceError(f"cannot read this {type(obj).__name__}: {error}") from error
    refuse_mask(array)
    if is_only_reference(<PyObject*>array):
        return mark_copied(read_array(array))
    cdef PyObject* base = foreign_base(array)
    # Another library's memory is a copy if each call gives a new one, as a read from a file does.
    if base != NULL and array.size and not np.may_share_memory(array, np.asanyarray(obj)):
        return mark_copied(read_array(array))
    return read_array(array)


# Whether nothing else can reach the memory.
cdef bint is_only_reference(PyObject* array) noexcept:
    while array != NULL and reference_count(array) == 1 and cnp.PyArray_Check(<object>array):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
            return True
        array = cnp.PyArray_BASE(<cnp.ndarray>array)
    return False


def has_buffer(obj):
    return PyObject_CheckBuffer(obj)


ADAPTER = NumPy(
    "numpy",
    (np.ndarray, np.generic),
    dtypes=[dtype for dtype in all_dtypes()
            if (<DType>dtype).numpy is not None or (<DType>dtype).is_object],
    copied=groups.OBJECTS,
    strides="any",
    readonly="honoured",
)
