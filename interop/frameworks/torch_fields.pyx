"""Reads an ordinary torch tensor from the fields of its c10::TensorImpl.

Each of torch's getters costs more than copying a small tensor. The fields are found by looking for
known values in new tensors, and if anything is not as we expect, the getters are used.
"""

import ctypes

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint16_t, uintptr_t
from libcpp cimport bool as cpp_bool

import torch

from interop.core.dtype cimport DType, as_dtype
from interop.frameworks.torch_storage cimport memory_of

ctypedef cpp_bool (*RequiresGrad)(const void* impl) noexcept
ctypedef void (*BumpVersion)(const void* tensor) except +
ctypedef const void** (*TracingState)() noexcept  # A reference to a shared_ptr.
ctypedef int64_t (*CountModes)() noexcept

# Positions, in words: of the TensorImpl's address in the Python object, and the rest within that.
cdef struct Fields:
    int impl, storage, ndim, shape, strides, offset, size, type, keys

cdef enum:
    WORDS_SEARCHED = 26
    INLINE_AXES = 5  # With more, the shape and the strides lie elsewhere.

cdef Fields fields
cdef object fields_known = None  # Until they are first needed.
cdef int64_t plain_keys, inference_keys
cdef RequiresGrad requires_grad
cdef BumpVersion bump_version
cdef TracingState tracing_state
cdef CountModes count_modes
cdef void* dtypes[256]  # By torch's number. DTypes are never freed.

TYPE_NAMES = ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
              "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64",
              "complex64", "complex128")


def find_fields(new_tensor):
    """Learn the layout of a tensor from those of `torch.empty`. False if it is not as we expect."""
    global fields_known, plain_keys, inference_keys
    global requires_grad, bump_version, tracing_state, count_modes
    fields_known = False
    try:
        requires_grad = <RequiresGrad>function_named("_ZNK3c1010TensorImpl13requires_gradEv")
        bump_version = <BumpVersion>function_named(
            "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE")
        tracing_state = <TracingState>function_named("_ZN5torch3jit6tracer15getTracingStateEv")
        count_modes = <CountModes>function_named("_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv")
        with torch.inference_mode():
            inference_keys = keys_of(new_tensor(1, device="cpu"))
        with torch.inference_mode(False):
            probe = new_tensor(9000, dtype=torch.float32, device="cpu")
            plain_keys = keys_of(probe)
            search(probe.as_strided((11, 13, 17), (501, 37, 2), 123))
            negated = torch._neg_view(probe)
            fields_known = (
                words_of(negated)[fields.keys] == keys_of(negated) != plain_keys
                and number_types(new_tensor)
                and not requires_grad(words_of(probe))
                and requires_grad(words_of(probe.requires_grad_())))
    except Exception:  # All of this is private to torch.
        pass
    return fields_known


cdef uintptr_t function_named(str symbol) except 0:
    return ctypes.cast(ctypes.CDLL(torch._C.__file__)[symbol], ctypes.c_void_p).value


cdef int search(object probe) except -1:
    fields.impl = position_of(probe._cdata, <int64_t*><PyObject*>probe, 0,
                              torch._C.TensorBase.__basicsize__ // sizeof(void*))
    cdef const int64_t* words = words_of(probe)
    fields.keys = position_of(keys_of(probe), words, 0, WORDS_SEARCHED)
    fields.storage = position_of(probe.untyped_storage()._cdata, words, 0, fields.keys)
    fields.shape = position_of(probe.shape[0], words, fields.storage, fields.keys)
    fields.ndim, fields.strides = fields.shape - 1, fields.shape + INLINE_AXES
    fields.offset = fields.strides + INLINE_AXES
    fields.size, fields.type = fields.offset + 1, fields.offset + 2
    expected = {fields.ndim: probe.ndim, fields.offset: probe.storage_offset(),
                fields.size: probe.numel()}
    expected.update(enumerate(probe.shape, fields.shape))
    expected.update(enumerate(probe.stride(), fields.strides))
    if fields.type >= fields.keys or any([words[i] != value for i, value in expected.items()]):
        raise LookupError
    return 0


cdef int position_of(int64_t word, const int64_t* words, int start, int end) except -1:
    cdef int position
    for position in range(start, end):
        if words[position] == word:
            return position
    raise LookupError


cdef bint number_types(object new_tensor) except -1:
    cdef set numbers = set()
    cdef int number
    for name in TYPE_NAMES:
        probe = new_tensor(1, dtype=getattr(torch, name), device="cpu")
        number = type_number(words_of(probe))
        if number > 255 or number in numbers:
            return False
        numbers.add(number)
        dtype = as_dtype(name)
        dtypes[number] = <void*>dtype
    return True


cdef object keys_of(object tensor):
    return torch._C._dispatch_keys(tensor).raw_repr()


cdef inline const int64_t* words_of(object tensor) noexcept:
    return (<int64_t**><PyObject*>tensor)[fields.impl]


cdef inline int type_number(const int64_t* words) noexcept:
    return (<const uint16_t*>(words + fields.type))[0]


# False unless the torch tensor is dense, on the host, of a usual type, not empty, within its
# storage, and has no lazy bit or wrapper. `plain` is good only until any Python code runs.
cdef bint read_plain(object obj, Plain* plain) except -1:
    if fields_known is None:
        find_fields(torch.empty)
    if fields_known is not True:
        return False
    cdef int64_t* words = <int64_t*>words_of(obj)
    cdef int64_t nbytes = 0, last = words[fields.offset]
    cdef int axis, number = type_number(words)
    if (words[fields.keys] not in (plain_keys, inference_keys) or words[fields.ndim] > INLINE_AXES
            or words[fields.size] == 0 or words[fields.storage] == 0 or number > 255
            or dtypes[number] == NULL):
        return False
    plain.storage, plain.dtype = <void**>words[fields.storage], dtypes[number]
    plain.layout = Layout(words[fields.ndim], words[fields.size], words + fields.shape,
                          words + fields.strides)
    plain.requires_grad = requires_grad(words)
    for axis in range(plain.layout.ndim):
        if plain.layout.strides[axis] < 0:
            return False
        last += (plain.layout.shape[axis] - 1) * plain.layout.strides[axis]
    cdef int itemsize = (<DType>plain.dtype).itemsize
    cdef char* memory = memory_of(plain.storage, &nbytes)
    if memory == NULL or (last + 1) * itemsize > nbytes:
        return False
    plain.data = memory + words[fields.offset] * itemsize
    return True


# False, with nothing done, unless the torch tensor is an ordinary one on the host.
cdef bint bump_if_plain(object obj) except -1:
    if fields_known is not True or words_of(obj)[fields.keys] != plain_keys:
        return False
    bump_version(<void**><PyObject*>obj + fields.impl)  # An at::Tensor is just that address.
    return True


# Whether this thread surely has neither a JIT trace nor a dispatch mode.
cdef bint has_no_tracer() noexcept:
    return fields_known is True and tracing_state()[0] == NULL and count_modes() == 0
