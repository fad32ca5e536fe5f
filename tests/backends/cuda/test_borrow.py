"""A kernel's work inside `borrow` is ordered with the array's own stream, on both sides."""

import numpy as np
import pytest

import interop
from tests.backends.cuda.support import (
    STREAM_WAITS,
    fails_without,
    fill,
    filled,
    new_stream,
    read,
    slow_fill,
)


@fails_without(STREAM_WAITS)
@pytest.mark.parametrize("copy", [False, True])
def test_the_kernel_follows_the_owners_work(copy):
    array, kernel_stream = filled(1), new_stream()
    with new_stream() as owner:
        slow_fill(array, 2, owner)
        with interop.borrow(array, stream=kernel_stream, copy=copy) as tensor:
            assert read(tensor.data_ptr, kernel_stream) == {2}


@fails_without(STREAM_WAITS)
@pytest.mark.parametrize("copy", [False, True])
def test_the_owners_work_follows_the_kernel(copy):
    array, kernel_stream = filled(1), new_stream()
    with new_stream() as owner:
        with interop.borrow(array, stream=kernel_stream, write=True, copy=copy) as tensor:
            slow_fill(tensor.cupy(), 3, kernel_stream)
        assert read(array.data.ptr, owner) == {3}


def test_a_host_array_goes_to_a_gpu_kernel_and_comes_back():
    array, stream = np.zeros((4, 8), np.int32), new_stream()
    needs = {"device": "cuda", "dtype": "uint8", "order": "C", "align": 1024, "stream": stream}
    with interop.borrow(array.T, write=True, **needs) as tensor:
        assert tensor.device.type == "cuda" and tensor.data_ptr % 1024 == 0
        fill(tensor.cupy(), 7, stream)
    assert (array == 7).all()


def test_like_gives_the_device():
    model = filled(0)
    for result in (interop.convert(np.zeros(2), like=model), interop.zeros(2, "int8", like=model)):
        assert result.device == model.device and result.get().tolist() == [0, 0]
