import ctypes
import weakref

import ml_dtypes
import numpy as np
import pytest

import interop
from tests.dlpack.producers import IS_COPIED, PADDED, READ_ONLY, capsule_name, contents
from tests.support import run_script

NEW = {"max_version": (1, 3)}


def grid():
    return interop.asarray(np.arange(6, dtype=np.int32).reshape(2, 3))


@pytest.mark.parametrize(
    ("max_version", "name"),
    [
        (None, b"dltensor"),
        ((0, 8), b"dltensor"),
        ((1, 0), b"dltensor_versioned"),
        ((7, 0), b"dltensor_versioned"),
    ],
)
def test_the_struct_follows_max_version(max_version, name):
    tensor = grid()[::-1, 1:]
    capsule = tensor.__dlpack__(max_version=max_version)
    managed = contents(capsule)
    out = managed.tensor
    assert capsule_name(capsule) == name
    assert getattr(managed, "major", 1) == 1 and getattr(managed, "flags", 0) == 0
    assert (out.data, out.byte_offset) == (tensor.data_ptr, 0)
    assert (out.device_type, out.device_id) == tensor.__dlpack_device__() == (1, 0)
    assert (out.ndim, out.shape[:2], out.strides[:2]) == (2, [2, 2], [-3, 1])


@pytest.mark.parametrize(
    ("dtype", "code", "bits"),
    [
        ("bool", 6, 8),
        ("bfloat16", 4, 16),
        ("complex64", 5, 64),
        ("float8_e3m4", 7, 8),
        ("float8_e4m3fn", 10, 8),
        ("float8_e8m0fnu", 14, 8),
        ("float6_e2m3fn", 15, 6),
        ("float6_e3m2fn", 16, 6),
        ("float4_e2m1fn", 17, 4),
        ("uint2", 1, 2),
    ],
)
def test_dtype_codes(dtype, code, bits):
    out = contents(interop.empty(4, dtype).__dlpack__(**NEW)).tensor
    assert (out.code, out.bits, out.lanes) == (code, bits, 1)


def test_a_dtype_without_a_code_is_refused():
    with pytest.raises(BufferError, match="float8_e5m3fnu"):
        interop.empty(4, "float8_e5m3fnu").__dlpack__(**NEW)


def test_an_empty_tensor_has_a_null_pointer_and_strides():
    out = contents(interop.empty((0, 3), "int8").__dlpack__(**NEW)).tensor
    assert (out.data, out.strides[:2]) == (None, [3, 1])


@pytest.mark.parametrize("keywords", [{}, NEW])
@pytest.mark.parametrize("consumed", [False, True])
def test_an_export_holds_the_memory_until_it_is_released(keywords, consumed):
    array = np.arange(3.0)
    alive = weakref.ref(array)
    holder = interop.asarray(array).__dlpack__(**keywords)
    if consumed:
        holder = interop.from_dlpack(holder)
    del array
    assert alive() is not None
    del holder
    assert alive() is None


def test_a_copy_is_flagged_and_is_writable():
    tensor = interop.asarray(b"abc")
    shared = contents(tensor.__dlpack__(**NEW, copy=False))
    copied = contents(tensor.__dlpack__(**NEW, copy=True))
    assert (shared.flags, shared.tensor.data) == (READ_ONLY, tensor.data_ptr)
    assert copied.flags == IS_COPIED and copied.tensor.data != tensor.data_ptr
    assert ctypes.string_at(copied.tensor.data, 3) == b"abc"


def test_a_legacy_capsule_never_aliases_read_only_memory():
    tensor = interop.asarray(b"abc")
    assert contents(tensor.__dlpack__()).tensor.data != tensor.data_ptr
    with pytest.raises(interop.CopyRequiredError, match="read-only"):
        tensor.__dlpack__(copy=False)


def test_padded_values_are_flagged_or_packed_for_a_legacy_capsule():
    tensor = interop.asarray(np.array([1, -2, 3], ml_dtypes.int4))
    assert contents(tensor.__dlpack__(**NEW)).flags == PADDED
    legacy = contents(tensor.__dlpack__())
    assert ctypes.string_at(legacy.tensor.data, 2) == b"\xe1\x03"
    with pytest.raises(BufferError, match="padded"):
        tensor.__dlpack__(copy=False)


@pytest.mark.parametrize(
    ("keywords", "kind", "cause"),
    [
        ({"stream": 1}, ValueError, "no streams"),
        ({"stream": -1}, ValueError, "no streams"),
        ({"stream": "fast"}, TypeError, "integer"),
        ({"max_version": 1}, TypeError, "pair"),
        ({"dl_device": (4, 0)}, BufferError, "opencl"),
        ({"dl_device": (99, 0)}, BufferError, "unknown"),
        ({"dl_device": (4, 0), "copy": False}, ValueError, "copy=False"),
        ({"copy": "yes"}, TypeError, "copy must be"),
    ],
)
def test_bad_arguments(keywords, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        grid().__dlpack__(**keywords)
    assert isinstance(caught.value, interop.InteropError)


def test_arguments_are_keyword_only_and_the_cpu_is_served():
    tensor = grid()
    with pytest.raises(TypeError):
        tensor.__dlpack__(None)
    assert contents(tensor.__dlpack__(dl_device=(1, 0), copy=False)).tensor.data == tensor.data_ptr


TAKE_DELETER = """
    import ctypes, weakref, numpy as np, interop
    from tests.dlpack.producers import contents, rename_capsule
    libc, USED = ctypes.CDLL(None), b"used_dltensor_versioned"
    array = np.arange(3.0)
    alive = weakref.ref(array)
    managed = contents(interop.asarray(array).__dlpack__(max_version=(1, 3)))
    rename_capsule(managed.capsule, USED)
    deleter, argument = managed.deleter, ctypes.byref(managed)
    del array
"""


def test_an_export_is_released_on_a_native_thread():
    run_script(f"""{TAKE_DELETER}
    thread = ctypes.c_ulong()
    assert alive() is not None
    assert libc.pthread_create(ctypes.byref(thread), None, deleter, argument) == 0
    assert libc.pthread_join(thread, None) == 0
    assert alive() is None
    """)


def test_an_export_is_released_after_the_interpreter_has_ended():
    run_script(f"""{TAKE_DELETER}
    assert libc.__cxa_atexit(deleter, argument, None) == 0
    """)


def test_a_long_chain_of_round_trips_is_released_without_overflowing_the_stack():
    run_script("""
        import numpy as np, interop
        x = np.zeros(3)
        for _ in range(200_000):
            x = np.from_dlpack(interop.from_dlpack(x))
        del x
    """)
