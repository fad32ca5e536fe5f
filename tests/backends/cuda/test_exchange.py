"""CuPy, DLPack and the CUDA Array Interface: what is shared, and what it is called."""

import ctypes

import cupy
import numpy as np
import pytest

import interop
from tests.backends.cuda.standins import WithInterface, WithTable, raw_producer, table_of
from tests.backends.cuda.support import (
    HOST_WAITS,
    STREAM_WAITS,
    fails_without,
    filled,
    in_thread,
    pinned_bytes,
    read,
    slow_fill,
    stall,
)
from tests.dlpack.producers import IS_COPIED, READ_ONLY, Versioned, contents
from tests.support import assert_same, numpy_dtype

VALUES = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, :, ::-2],
    "offset": lambda x: x[1, 1:],
    "scalar": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("through", [lambda array: array, WithInterface], ids=["cupy", "interface"])
def test_views_are_shared_in_both_directions(view, through):
    array = view(cupy.asarray(VALUES))
    tensor = interop.asarray(through(array), copy=False)
    assert_same(tensor.numpy(), view(VALUES))
    for back in (tensor.cupy(), cupy.asarray(WithInterface(tensor))):
        assert (back.shape, back.dtype) == (array.shape, array.dtype)
        assert not array.size or (back.data.ptr, back.strides) == (array.data.ptr, array.strides)


def test_cupys_dlpack_stride_for_a_reversed_array_is_repaired():
    array = cupy.asarray(np.arange(4, dtype=np.uint32))[::-1]
    tensor = interop.from_dlpack(array.__dlpack__())
    assert (tensor.strides, tensor.tolist()) == ((-1,), [3, 2, 1, 0])


@pytest.mark.parametrize("name", ["bool", "uint64", "float16", "bfloat16", "complex128"])
def test_cupy_holds(name):
    values = np.arange(4).astype(numpy_dtype(name))
    array = interop.convert(values, "cupy")
    assert_same(array.get(), values)
    assert_same(interop.convert(array, "numpy"), values)


def test_routes_to_and_from_cupy():
    array = filled(1)
    assert interop.convert(array, "cupy") is array
    assert "moves from cpu to cuda:0" in interop.explain(VALUES, "cupy").reason
    assert "moves from cuda:0 to cpu" in interop.explain(array, "numpy").reason
    with pytest.raises(interop.CopyRequiredError):
        interop.convert(VALUES, "cupy", copy=False)
    with pytest.raises(TypeError, match="cupy cannot hold float8_e5m2"):
        interop.empty(1, "float8_e5m2", device="cuda").cupy()
    with pytest.raises(interop.InteropError, match="cupy cannot hold memory on cpu"):
        interop.convert(array, "cupy", device="cpu")
    misaligned = interop.asarray(array)[1:9].view("int32")
    assert misaligned.cupy().data.ptr % 4 == 0 and misaligned.tolist() == [0x01010101] * 2


def test_read_only_device_memory_is_copied_for_cupy_and_never_written():
    array = filled(1)
    source = WithInterface(array, data=(array.data.ptr, True))
    assert interop.asarray(source).__cuda_array_interface__["data"] == (array.data.ptr, True)
    assert interop.convert(source, "cupy").data.ptr != array.data.ptr
    assert interop.convert(source, "cupy", ignore_readonly=True).data.ptr == array.data.ptr
    assert contents(interop.asarray(source).__dlpack__(max_version=(1, 0))).flags == READ_ONLY
    with pytest.raises(ValueError, match="read-only"):
        interop.copy(source, array)


@pytest.mark.parametrize(("device", "code"), [("pinned", 3), ("managed", 13)])
def test_pinned_and_managed_memory_go_as_what_the_target_knows(device, code):
    tensor = interop.asarray(VALUES, device=device)
    assert tensor.__dlpack_device__() == (code, 0)
    assert tensor.numpy().ctypes.data == np.from_dlpack(tensor).ctypes.data == tensor.data_ptr
    assert interop.convert(tensor, "torch", device="cpu").data_ptr() == tensor.data_ptr
    assert (tensor.cupy().data.ptr == tensor.data_ptr) == (device == "managed")
    assert_same(tensor.cupy().get(), VALUES)
    imported = interop.from_dlpack(raw_producer(tensor.data_ptr, (code, 0), 4), copy=False)
    assert (imported.device, imported.numpy().ctypes.data) == (device, tensor.data_ptr)


def test_dl_device_and_copy():
    tensor = interop.asarray(VALUES, device="cuda")
    assert_same(np.from_dlpack(tensor, device="cpu"), VALUES)
    with pytest.raises(BufferError, match="is on cuda:0, not cpu"):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="there is no cuda:99"):
        tensor.__dlpack__(dl_device=(2, 99))
    with pytest.raises(ValueError, match="not allow stream=0"):
        tensor.__dlpack__(stream=0)
    capsule = interop.asarray(VALUES).__dlpack__(dl_device=(2, 0), max_version=(1, 0))
    assert (contents(capsule).flags, contents(capsule).tensor.device_type) == (IS_COPIED, 2)
    assert_same(interop.from_dlpack(capsule).numpy(), VALUES)
    assert interop.from_dlpack(VALUES, device="cuda").device == "cuda:0"


@fails_without(STREAM_WAITS)
def test_the_c_table_names_the_stream_on_which_its_exports_are_ready(a, b):
    table, stream, managed = table_of(interop.Tensor), ctypes.c_void_p(), ctypes.c_void_p()
    with a:
        tensor = interop.asarray(array := filled(1))
    slow_fill(array, 2, a)
    with b:
        assert table.current_stream(2, 0, stream) == table.export(tensor, managed) == 0
    Versioned.from_address(managed.value).deleter(managed)
    assert stream.value == b.ptr and read(tensor.data_ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_the_c_table_names_that_stream_for_managed_memory_too(a, b):
    table, stream, managed = table_of(interop.Tensor), ctypes.c_void_p(), ctypes.c_void_p()
    tensor = interop.zeros(256, "uint8", device="managed")
    source = filled(2)
    stall(a)
    interop.copy(tensor, source, stream=a, non_blocking=True)
    with b:
        assert table.current_stream(13, 0, stream) == table.export(tensor, managed) == 0
    Versioned.from_address(managed.value).deleter(managed)
    assert stream.value == b.ptr and read(tensor.data_ptr, b) == {2}


@fails_without(HOST_WAITS)
def test_managed_memory_from_a_c_table_follows_the_producers_stream(a):
    memory = cupy.cuda.malloc_managed(256)
    array, WithTable.stream = cupy.ndarray(256, np.uint8, memory), a
    slow_fill(array, 2, a)
    tensor = interop.asarray(WithTable(array))
    assert tensor.device == "managed" and set(tensor.numpy()) == {2}


def test_a_thread_with_no_context_imports_by_the_interface():
    source = WithInterface(filled(3))
    assert in_thread(lambda: set(interop.asarray(source).tolist())) == {3}


def test_the_exported_interface():
    tensor = interop.asarray(VALUES, device="cuda")
    assert tensor.T.__cuda_array_interface__ == {
        "version": 3,
        "shape": (4, 3, 2),
        "typestr": "<i4",
        "data": (tensor.data_ptr, False),
        "strides": (4, 16, 48),
        "stream": 1,
    }
    assert tensor.__cuda_array_interface__["strides"] is None
    assert tensor[:0].__cuda_array_interface__["data"] == (0, False)
    assert cupy.asarray(tensor).data.ptr == tensor.data_ptr
    for other in (tensor.to("cpu"), tensor.to("pinned"), tensor.view("bfloat16")):
        assert not hasattr(other, "__cuda_array_interface__")


def test_the_driver_says_where_an_interfaces_memory_is():
    array, managed, pinned = filled(0), cupy.cuda.malloc_managed(256), pinned_bytes(0)
    for device, address in [("managed", managed.ptr), ("pinned", pinned.ctypes.data)]:
        assert interop.asarray(WithInterface(array, data=(address, False))).device == device


@pytest.mark.two_gpus
def test_an_interface_on_another_device():
    with cupy.cuda.Device(1):
        source = WithInterface(filled(6))
    assert interop.asarray(source).device == "cuda:1"
    assert set(interop.convert(source, "numpy")) == {6}


def test_an_interface_with_foreign_byte_order_odd_strides_and_an_old_version():
    array = cupy.asarray(np.arange(9, dtype=np.uint8))
    source = WithInterface(array, typestr=">u2", shape=(3,), strides=(3,), version=2)
    del source.__cuda_array_interface__["stream"]
    assert interop.asarray(source).tolist() == [0x0001, 0x0304, 0x0607]


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"mask": object()}, BufferError, "mask"),
        ({"stream": 0}, BufferError, "stream 0"),
        ({"stream": "a"}, BufferError, "malformed"),
        ({"version": 4}, BufferError, "version 4"),
        ({"typestr": "<V2"}, TypeError, "does not say"),
        ({"typestr": "|O"}, TypeError, "unknown dtype"),
        ({"shape": (-1,)}, BufferError, "negative"),
        ({"strides": (1, 1)}, BufferError, "differ in length"),
        ({"data": (0, False)}, BufferError, "no memory at 0x0"),
        ({"data": (VALUES.ctypes.data, False)}, BufferError, "no memory at"),
        ({"data": None}, BufferError, "malformed"),
    ],
)
def test_a_bad_interface_is_refused(changes, error, words):
    with pytest.raises(error, match=words) as caught:
        interop.asarray(WithInterface(filled(0), **changes))
    assert isinstance(caught.value, interop.InteropError)
