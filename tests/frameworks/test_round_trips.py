"""A result holds its source's memory, and nothing more."""

import gc
import mmap
import weakref
from ctypes import POINTER, c_double

import numpy as np
import pytest
import tensorflow as tf

import interop
from interop import convert
from interop.probes import onnxruntime_source_array
from tests.support import aligned

THROUGH = ["jax", "tensorflow", "pyarrow", "pyarrow.Array", "onnxruntime"]


def live_buffers():
    convert(np.ones(1, "f4"), "jax").block_until_ready()  # JAX lets go of arrays at its next call.
    gc.collect()
    return sum(type(each) is interop.Buffer for each in gc.get_objects())


@pytest.mark.parametrize("back", ["numpy", "interop", "a Tensor over numpy"])
@pytest.mark.parametrize("through", [*THROUGH, "jax tensorflow pyarrow"])
def test_a_round_trip_does_not_hold_the_one_before(through, back):
    def travel(value, times):
        for _ in range(times):
            for to in through.split():
                there = convert(value, to)
                convert(value, to)  # A second export of the same memory, which ends first.
                value = convert(there, "interop" if back == "interop" else "numpy")
                value = value if back == "numpy" else interop.asarray(value)
        return value

    value = travel(np.arange(16, dtype="f4"), 3)
    address, before = interop.asarray(value).data_ptr, live_buffers()
    value = travel(value, 50)
    assert live_buffers() < before + 10
    assert value.tolist() == list(range(16))
    if through != "onnxruntime" or onnxruntime_source_array():  # Or it gets a copy each time.
        assert interop.asarray(value).data_ptr == address


@pytest.mark.parametrize("through", THROUGH)
def test_memory_that_came_back_lives_as_long_as_its_last_view(through):
    array = aligned(np.arange(16, dtype="f4"))
    memory = weakref.ref(array.base)
    view = convert(convert(array, through, copy=False), "numpy")
    del array
    live_buffers()
    assert memory() is not None and view.tolist() == list(range(16))
    del view
    live_buffers()
    assert memory() is None


def test_a_longer_tensor_at_an_exports_address_is_not_taken_for_it():
    whole = tf.range(64.0) + 0
    head = convert(interop.asarray(whole)[:16], "tensorflow")
    assert convert(whole, "numpy").tolist() == list(range(64)) and head.shape == (16,)


class Annotated(np.ndarray):
    pass


@pytest.mark.parametrize("to", ["numpy", "torch", "onnxruntime"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ones(4).view(Annotated),
        lambda: np.zeros(8).view(Annotated)[::2] + 1,
        lambda: np.ones(4).view(Annotated)[:][:],
        lambda: Annotated(4, buffer=bytearray(np.ones(4))),
        lambda: Annotated(4, buffer=mmap.mmap(-1, 32)),
    ],
)
def test_an_array_that_holds_its_own_result_is_collected(make, to):
    array = make()
    array[:] = 1
    array.result = result = convert(array, to, copy=False)
    watched = weakref.ref(array)
    del array
    gc.collect()
    assert watched() is None and interop.asarray(result).tolist() == [1] * 4


def test_an_array_that_keeps_its_memory_by_an_attribute_is_held():
    memory = np.ones(4)
    array = np.ctypeslib.as_array(memory.ctypes.data_as(POINTER(c_double)), (4,)).view(Annotated)
    array.owner = memory
    watched, result = weakref.ref(array), convert(array, "torch")
    del array, memory
    gc.collect()
    assert watched() is not None and result.tolist() == [1] * 4


def test_a_tensorflow_tensor_that_holds_its_own_result_is_collected():
    tensor = tf.ones(4) + 0
    tensor.result = convert(tensor, "numpy")
    watched = weakref.ref(tensor)
    del tensor
    gc.collect()
    assert watched() is None
