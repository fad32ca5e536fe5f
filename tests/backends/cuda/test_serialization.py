"""CUDA tensors through pickle, copy, `share` and Dask."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import cupy
import numpy as np
import pytest

import interop
from interop.transfer import share
from tests.backends.cuda import support
from tests.transfer.samples import VIEWS, assert_equal, packed, sample

needs_dask = pytest.mark.needs("distributed")


def through_dask(tensor):
    from distributed.protocol import deserialize, serialize

    return deserialize(*serialize(tensor, ["dask"], on_error="raise"))


TRIPS = {
    "protocol 2": lambda tensor: pickle.loads(pickle.dumps(tensor, 2)),
    "protocol 5": lambda tensor: pickle.loads(pickle.dumps(tensor, 5)),
    "multiprocessing": lambda tensor: pickle.loads(ForkingPickler.dumps(tensor)),
    "deepcopy": copy.deepcopy,
    "dask": through_dask,
}
trips = pytest.mark.parametrize(
    "trip", [pytest.param(name, marks=needs_dask if name == "dask" else ()) for name in TRIPS]
)


def still_being_filled(stream):
    array = support.filled(1)
    support.slow_fill(array, 2, stream)
    with stream:
        return interop.asarray(array)


@trips
@pytest.mark.parametrize("view", ["whole", "transposed", "stepped", "scalar", "empty"])
def test_a_tensor_returns_to_its_device(trip, view):
    host = sample("bfloat16")
    tensor = VIEWS[view](host.to("cuda"))
    result = TRIPS[trip](tensor)
    assert result.device == "cuda:0" and not result.readonly and result.buffer is not tensor.buffer
    assert_equal(result, VIEWS[view](host))


@trips
def test_packed_values(trip):
    assert_equal(TRIPS[trip](packed("int4").to("cuda")), packed("int4"))


@pytest.mark.two_gpus
@trips
def test_the_second_device(trip):
    result = TRIPS[trip](sample("int8").to("cuda:1"))
    assert result.device == "cuda:1" and cupy.cuda.Device().id == 0
    assert_equal(result, sample("int8"))


@trips
def test_pending_work_comes_first(trip, a):
    assert set(TRIPS[trip](still_being_filled(a)).tolist()) == {2}


def test_pinned_memory_is_sent_with_no_copy_once_it_is_complete(a):
    tensor = still_being_filled(a).to("pinned", stream=a, non_blocking=True)
    buffers = []
    result = pickle.loads(pickle.dumps(tensor, 5, buffer_callback=buffers.append), buffers=buffers)
    assert result.data_ptr == tensor.data_ptr and result.device == "cpu"
    assert set(result.tolist()) == {2}


def test_managed_memory_stays_managed():
    result = TRIPS["protocol 5"](sample("int8").to("managed"))
    assert result.device == "managed"
    assert_equal(result, sample("int8"))


def test_share_refuses_device_memory_by_name_and_takes_pinned():
    with pytest.raises(interop.InteropError, match=r"at \['weight'\]: share .* on cuda:0"):
        share({"bias": np.ones(2), "weight": support.filled(1)})
    assert_equal(share(sample("int8").to("pinned")), sample("int8"))


def test_share_with_a_dtype_downloads():
    tree = {"w": sample("float32").to("cuda"), "n": sample("int8").to("cuda")}
    published = share(tree, dtype="float16")
    received = TRIPS["multiprocessing"](published)
    assert [t.data_ptr for t in received.values()] == [t.data_ptr for t in published.values()]
    assert_equal(received["w"], sample("float32").astype("float16"))
    assert_equal(received["n"], sample("int8"))


def test_a_download_into_shared_memory_is_complete_before_its_handle_leaves(a):
    shared = interop.zeros(256, "uint8", allocator="shared")
    interop.copy(shared, still_being_filled(a), stream=a, non_blocking=True)
    received = TRIPS["multiprocessing"](shared)
    assert received.data_ptr == shared.data_ptr and set(received.tolist()) == {2}


@needs_dask
def test_dasks_cuda_frame_is_the_tensors_own_finished_memory(a, b):
    from distributed.protocol import deserialize, serialize

    tensor = still_being_filled(a).view("bfloat16").reshape((8, 16)).T
    header, (frame,) = serialize(tensor, ["cuda", "dask"], on_error="raise")
    assert header["serializer"] == "cuda"
    assert support.read(tensor.data_ptr, b) == {2}
    interface = frame.__cuda_array_interface__
    assert (interface["data"][0], interface["shape"]) == (tensor.data_ptr, (256,))
    arrived = cupy.asarray(frame)
    result = deserialize(header, [arrived])
    assert (result.data_ptr, result.strides) == (arrived.data.ptr, tensor.strides)
    from_host = deserialize(header, [bytes(frame.tobytes())])
    assert from_host.device == "cuda:0"
    assert_equal(from_host, tensor)
