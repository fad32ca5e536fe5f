# Element types, and how other libraries name them.

import ml_dtypes
import numpy as np


cdef extern from *:
    """
    #define INTEROP_NAME(name, bytes) #name " "
    static const char* const kScalarNames = INTEROP_SCALARS(INTEROP_NAME);
    """
    const char* kScalarNames

cdef enum:
    DLPACK_CODES = 32
    MAX_BITS = 128

# name, DLPack code, bits, buffer protocol format
_TYPES = (
    ("bool", 6, 8, b"?"),
    ("int8", 0, 8, b"b"),
    ("int16", 0, 16, b"h"),
    ("int32", 0, 32, b"i"),
    ("int64", 0, 64, b"l"),
    ("uint8", 1, 8, b"B"),
    ("uint16", 1, 16, b"H"),
    ("uint32", 1, 32, b"I"),
    ("uint64", 1, 64, b"L"),
    ("float16", 2, 16, b"e"),
    ("bfloat16", 4, 16, None),
    ("float32", 2, 32, b"f"),
    ("float64", 2, 64, b"d"),
    ("complex32", 5, 32, None),
    ("bcomplex32", 18, 32, None),
    ("complex64", 5, 64, b"Zf"),
    ("complex128", 5, 128, b"Zd"),
    ("float8_e3m4", 7, 8, None),
    ("float8_e4m3", 8, 8, None),
    ("float8_e4m3b11fnuz", 9, 8, None),
    ("float8_e4m3fn", 10, 8, None),
    ("float8_e4m3fnuz", 11, 8, None),
    ("float8_e5m2", 12, 8, None),
    ("float8_e5m2fnuz", 13, 8, None),
    ("float8_e5m3fnu", None, 8, None),
    ("float8_e8m0fnu", 14, 8, None),
    ("float6_e2m3fn", 15, 6, None),
    ("float6_e3m2fn", 16, 6, None),
    ("float4_e2m1fn", 17, 4, None),
    ("int4", 0, 4, None),
    ("uint4", 1, 4, None),
    ("int2", 0, 2, None),
    ("uint2", 1, 2, None),
    ("qint8", None, 8, None),
    ("qint16", None, 16, None),
    ("qint32", None, 32, None),
    ("quint8", None, 8, None),
    ("quint16", None, 16, None),
    ("string", None, 64, None),
    ("variant", None, 64, None),
    ("resource", None, 64, None),
)
_FOREIGN_NAMES = {"float4_e2m1fn_x2": "float4_e2m1fn", "halffloat": "float16", "float": "float32",
                  "double": "float64", "binary": "string"}

cdef dict dtypes_by_name = {}
cdef dict by_numpy_type = {}
cdef dict by_foreign_object = {}
# The last entry of that which was used. Its entries are never dropped, so these are borrowed.
cdef PyObject* last_foreign = NULL
cdef PyObject* last_found = NULL
cdef PyObject* dtypes_by_dlpack[DLPACK_CODES][MAX_BITS + 1]


@cython.final
@cython.no_gc
cdef class DType:
    """DType(spec, /)\n--\n
    An element type. It equals its name, and any framework's dtype of that name.

    Parameters
    ----------
    spec : str or dtype
        A name such as "float32", "bfloat16", "float8_e4m3fn", "int4" or "string", or any
        framework's dtype. Every `dtype=` takes these too.

    Attributes
    ----------
    name : str
    kind : str
        "float", "integer", "complex", "quantized", or else the name.
    itemsize : int
        The bytes that an unpacked element takes.
    bits : int
        The bits of a value, which for a sub-byte type are fewer than 8.
    is_object : bool
        Whether the elements are Python objects, as strings, variants and resources are.

    Raises
    ------
    DTypeError
        If the type is unknown.

    Examples
    --------
    >>> interop.DType(torch.float32) == np.float32
    True
    >>> int4 = interop.DType("int4")
    >>> int4.kind, int4.itemsize, int4.bits
    ('integer', 1, 4)
    """

    def __init__(self, spec, /):
        pass  # `construct_dtype` has given the one instance for this type.

    def __str__(self):
        return self.name

    def __repr__(self):
        return f"DType({self.name!r})"

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        try:
            return self is as_dtype(other)
        except DTypeError:
            return NotImplemented

    def __reduce__(self):
        return as_dtype, (self.name,)


cdef object construct_dtype(object cls, tuple args, PyObject* keywords):
    if len(args) != 1 or (keywords != NULL and <object>keywords):
        raise ArgumentTypeError("DType takes one name, or any framework's dtype")
    return as_dtype(args[0])


construct_with(DType, construct_dtype)


cpdef DType as_dtype(object spec):
    """The type that a name, or any framework's dtype, stands for."""
    if type(spec) is DType:
        return <DType>spec
    if <PyObject*>spec == last_foreign:
        return <DType>last_found
    found = dtypes_by_name.get(spec) if type(spec) is str else None
    return <DType>found if found is not None else foreign_dtype(spec)


cdef DType foreign_dtype(object spec):
    global last_foreign, last_found
    entry = by_foreign_object.get(<size_t><PyObject*>spec)
    if entry is None:
        return parse_dtype(spec)
    found = (<tuple>entry)[0]
    last_foreign, last_found = <PyObject*>spec, <PyObject*>found
    return <DType>found


cdef DType parse_dtype(object spec):
    package = type(spec).__module__.partition(".")[0]
    if package in ("torch", "tensorflow", "pyarrow"):
        name = str(spec.name if package == "tensorflow" and hasattr(spec, "name") else spec)
        name = name.removeprefix("torch.")
        found = dtypes_by_name.get(_FOREIGN_NAMES.get(name, name))
    else:
        found = parse_with_numpy(spec)
    if found is None:
        raise DTypeError(f"unknown dtype {spec!r}; the dtypes are {', '.join(dtypes_by_name)}")
    if len(by_foreign_object) < 512 and (package == "torch" or isinstance(spec, (type, np.dtype))):
        by_foreign_object[id(spec)] = (found, spec)  # Holding the object keeps its id unique.
    return found


cdef DType parse_with_numpy(object spec):
    if not isinstance(spec, (str, type, np.dtype)):
        return None
    try:
        descriptor = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError):
        return None
    if not descriptor.isnative:
        raise DTypeError(f"{spec!r} has foreign byte order; results are always in native order")
    return dtype_from_numpy(descriptor)


cdef object no_bytes(DType dtype, str wanted):
    return DTypeError(f"{dtype} elements are objects with no fixed bytes, so there is no {wanted}; "
                      "use .tolist() or interop.formats.to_tensor_proto")


cpdef tuple all_dtypes():
    return tuple(dtypes_by_name.values())


# Both give None for a type that we do not know.
cdef DType dtype_from_numpy(object descriptor):
    return by_numpy_type.get(descriptor.type)


cdef DType dtype_from_dlpack(int code, int bits):
    if code >= DLPACK_CODES or bits > MAX_BITS or dtypes_by_dlpack[code][bits] == NULL:
        return None
    return <DType>dtypes_by_dlpack[code][bits]


cdef int define_types() except -1:
    cdef DType dtype
    scalars = kScalarNames.decode().lower().split()
    for name, code, bits, buffer_format in _TYPES:
        dtype = DType.__new__(DType)
        dtype.name = name
        dtype.bits = bits
        dtype.itemsize = (bits + 7) // 8
        dtype.mask = (<uint64_t>1) << <int>len(dtypes_by_name)
        dtype.is_complex = "complex" in name
        dtype.is_object = name in ("string", "variant", "resource")
        dtype.stored_as = dtypes_by_name[name[1:]] if name.startswith("q") else None
        dtype.kind = ("quantized" if dtype.stored_as is not None else "integer" if "int" in name
                      else "float" if "float" in name else "complex" if dtype.is_complex else name)
        dtype.format = buffer_format
        scalar = name.removeprefix("q").replace("_", "")
        dtype.castable = scalar in scalars
        dtype.scalar = <Scalar><int>scalars.index(
            scalar if dtype.castable else f"uint{8 * dtype.itemsize}")
        if code is not None:
            dtype.dl = DLDataType(code, bits, 1)
            dtypes_by_dlpack[<int>code][<int>bits] = <PyObject*>dtype
        if buffer_format is not None or hasattr(ml_dtypes, name):
            dtype.numpy = np.dtype(getattr(ml_dtypes, name, name))
            by_numpy_type[dtype.numpy.type] = dtype
        dtypes_by_name[name] = dtype
    by_numpy_type[np.longlong] = dtypes_by_name["int64"]
    by_numpy_type[np.ulonglong] = dtypes_by_name["uint64"]
    return 0


define_types()
