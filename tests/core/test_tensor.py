import ctypes
import gc
import hashlib
import io
import itertools
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest

import interop
from interop import Buffer, Tensor


@pytest.mark.parametrize("count", [0, 1, 63, 1000, 5 << 20])
def test_host_allocations_are_aligned_and_zeros_are_zero(count):
    tensor = interop.zeros(count, "uint8")
    assert tensor.data_ptr % 64 == 0 and tensor.tobytes() == bytes(count)
    assert (tensor.device, tensor.readonly, tensor.buffer.owns_memory) == ("cpu", False, True)


def test_small_blocks_that_are_reused_never_overlap():
    sizes = [*range(0, 1100, 7)] * 3
    for order in (sizes, sizes[::-1], sizes):
        tensors = [interop.empty(size, "uint8") for size in order]
        spans = sorted((tensor.data_ptr, tensor.data_ptr + tensor.size) for tensor in tensors)
        assert all(end <= begin for (_, end), (begin, _) in itertools.pairwise(spans))
        assert all(begin % 64 == 0 for begin, _ in spans)
        del tensors


@pytest.mark.parametrize(
    ("arguments", "kind", "cause"),
    [
        (((2, -1), "int8"), ValueError, "negative"),
        (((2**32, 2**32), "int8"), ValueError, "overflows"),
        (((0, 2**62, 4), "int8"), ValueError, "overflows"),
        ((2**64, "int8"), ValueError, "overflows"),
        (([1] * 65, "int8"), ValueError, "64 axes"),
        ((1.5, "int8"), TypeError, "integers"),
        ((2**62, "int8"), MemoryError, "4,611,686,018,427,387,904 bytes"),
        ((1, "float7"), TypeError, "unknown dtype 'float7'"),
        ((1, None), TypeError, "unknown dtype"),
        ((1, ">f4"), TypeError, "byte order"),
        ((1, "float8_e8m0fnu"), TypeError, "no zero"),
    ],
)
def test_bad_allocations(arguments, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        interop.zeros(*arguments)
    assert isinstance(caught.value, interop.InteropError)


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (np.float32, "float32"),
        (np.dtype("int16"), "int16"),
        ("f2", "float16"),
        (bool, "bool"),
        (ml_dtypes.float8_e5m2, "float8_e5m2"),
    ],
)
def test_numpys_dtypes_name_ours(spec, name):
    dtype = interop.empty(1, spec).dtype
    assert str(dtype) == name and dtype == spec and dtype != "uint64"
    assert pickle.loads(pickle.dumps(dtype)) is dtype and {name: 1}[dtype] == 1


def test_devices():
    device = interop.empty(1, "int8", device="cpu:0").device
    assert device == "cpu" and pickle.loads(pickle.dumps(device)) is device
    for name in ("gpu", "cuda:", "cuda:-1", "cuda:x", ""):
        with pytest.raises(ValueError, match="unknown device"):
            interop.empty(1, "int8", device=name)
    with pytest.raises(TypeError, match="a device is"):
        interop.empty(1, "int8", device=0)


@pytest.mark.parametrize("cls", [Tensor, Buffer, interop.DType, interop.Device])
def test_no_half_made_object_can_be_had(cls):
    for make in (cls, lambda: cls.__new__(cls)):
        with pytest.raises(TypeError):
            make()


def test_from_buffer_takes_strides_in_elements_and_an_offset_in_bytes():
    buffer = Buffer.from_bytes(np.arange(6, dtype=np.int16))
    tensor = Tensor.from_buffer(buffer, "int16", (2, 2), strides=(-3, 1), offset=8)
    assert tensor.tolist() == [[4, 5], [1, 2]] and tensor.buffer is buffer


@pytest.mark.parametrize(
    "layout",
    [
        {"shape": 4},
        {"shape": 3, "offset": 1},
        {"shape": 2, "strides": (-1,)},
        {"shape": 2, "strides": (3,)},
        {"shape": 1, "offset": -4},
        {"shape": 0, "offset": 13},
        {"shape": 1, "offset": 2**63 - 1},
    ],
)
def test_a_layout_past_its_buffer_is_refused(layout):
    with pytest.raises(ValueError, match="outside a buffer of 12 bytes"):
        Tensor.from_buffer(Buffer.from_bytes(bytes(12)), "int32", **layout)


def test_wrapped_memory_holds_its_owner_even_in_a_cycle():
    class Owner:
        memory = ctypes.create_string_buffer(b"abcd", 4)

    owner = Owner()
    alive = weakref.ref(owner)
    buffer = Buffer.wrap(ctypes.addressof(owner.memory), 4, owner=owner, readonly=True)
    owner.tensor = tensor = Tensor.from_buffer(buffer, "uint8", 4)
    del owner, buffer
    gc.collect()
    assert alive() is not None and tensor.readonly and bytes(tensor.buffer) == b"abcd"
    del tensor
    gc.collect()
    assert alive() is None


def test_the_buffer_protocol_honours_the_consumers_flags():
    tensor = interop.asarray(np.arange(6, dtype=np.uint8).reshape(2, 3))
    assert memoryview(tensor.T).tolist() == tensor.T.tolist()
    assert hashlib.md5(tensor).digest() == hashlib.md5(bytes(range(6))).digest()
    assert io.BytesIO(b"abcdef").readinto(tensor) == 6 and tensor.tobytes() == b"abcdef"
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.md5(tensor.T)
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"x").readinto(interop.asarray(b"a"))
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(interop.empty(1, "bfloat16"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int4"])
def test_numpy_views_a_tensor_of_any_dtype(dtype):
    tensor = interop.zeros((2, 3), dtype).T
    array = np.asarray(tensor)
    assert (array.dtype.name, array.ctypes.data, array.shape) == (dtype, tensor.data_ptr, (3, 2))
    assert np.array(tensor).ctypes.data != tensor.data_ptr
    assert np.asarray(tensor, np.float64).tolist() == [[0, 0]] * 3


def test_the_array_interface():
    array = np.broadcast_to(np.arange(6.0)[::-2], (2, 3))
    ours = interop.asarray(array).__array_interface__
    assert ours == {key: array.__array_interface__[key] for key in ours}
    assert not hasattr(interop.empty(1, "bfloat16"), "__array_interface__")
    assert not hasattr(interop.empty(1, "int8"), "__cuda_array_interface__")


def test_read_only_lasts_through_every_view_and_export():
    tensor = interop.asarray(bytes(8))
    views = [tensor[1:], tensor.T, tensor.reshape((2, 4)), tensor.broadcast_to((2, 8))]
    views += [tensor.view("int16"), tensor.bitcast("int64", ()), interop.from_dlpack(tensor)]
    for view in [*views, Tensor.from_buffer(tensor.buffer, "int8", 2)]:
        assert view.readonly and memoryview(view).readonly and memoryview(view.buffer).readonly
        assert not (view.numpy().flags.writeable or np.from_dlpack(view).flags.writeable)
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.numpy().flags.writeable = True
    assert not tensor[::2].contiguous().readonly


def test_methods_return_the_tensor_itself_when_nothing_changes():
    tensor = interop.zeros(3, "int8")
    assert tensor.contiguous() is tensor.astype("int8") is tensor.to("cpu") is tensor
    assert interop.asarray(tensor) is tensor


def test_repr():
    assert repr(interop.asarray(np.arange(4, dtype=np.int8))[::2]) == (
        "interop.Tensor([0, 2], shape=(2,), dtype=int8, device=cpu, strides=(2,))"
    )
    assert len(repr(interop.zeros(1, "float32").broadcast_to((10**6, 10**6)))) < 500


def test_the_class_prints_under_its_public_name():
    assert repr(Tensor) == "<class 'interop.Tensor'>"
    assert repr(interop.zeros((2, 1), "int8")).splitlines() == [
        "interop.Tensor([[0],",
        "                [0]],",
        "               shape=(2, 1), dtype=int8, device=cpu)",
    ]
    with pytest.raises(TypeError, match=r"'interop\.Tensor' and 'int'"):
        interop.zeros(1, "int8") + 1
    assert pickle.loads(pickle.dumps(Tensor)) is Tensor
    assert pickle.loads(b"cinterop.core.native\nTensor\n.") is Tensor
