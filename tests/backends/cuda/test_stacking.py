"""stack and concat on the device and across the link."""

import cupy
import cupyx
import numpy as np
import pytest

import interop
from interop import concat, stack
from interop.errors import DeviceError
from tests.backends.cuda import support
from tests.backends.cuda.operands import calls
from tests.backends.cuda.support import STREAM_WAITS, fails_without
from tests.stacking import expected, random_case
from tests.support import assert_same


def placed(array, place):
    if place == "cuda":
        order = np.argsort(array.strides)[::-1]
        return interop.asarray(array.transpose(order), device="cuda").permute(np.argsort(order))
    if place == "pinned":
        pinned = cupyx.empty_pinned(max(array.size, 1), array.dtype)[: array.size]
        pinned[:] = array.ravel()
        return pinned.reshape(array.shape)
    return array


@pytest.mark.parametrize("device", ["cuda", "cpu", "pinned"])
def test_items_from_anywhere_agree_with_numpy(device):
    for seed in range(40):
        new_axis, items, options, wanted = random_case(seed, ["uint8", "float32"])
        places = np.random.default_rng(seed).choice(["cuda", "pinned", "pageable"], len(items))
        items = list(map(placed, items, places))
        result = (stack if new_axis else concat)(items, to="interop", device=device, **options)
        assert result.device.type == device
        assert_same(result.numpy(), wanted)


@pytest.mark.needs("pyarrow")
def test_padding_on_the_left_from_the_device_and_from_arrow():
    import pyarrow as pa

    rows = [[5, 6, 7], [], [8]]
    for items in ([cupy.asarray(np.array(row, "i8")) for row in rows], pa.array(rows)):
        batch = stack(items, to="cupy", pad=-1, pad_to=4, pad_side="left")
        assert batch.get().tolist() == [[-1] * (4 - len(row)) + row for row in rows]


def test_a_tree_of_host_samples_takes_one_transfer_and_one_launch():
    samples = [{"x": np.full((3, 5), i, np.uint8), "y": i, "name": "a"} for i in range(200)]
    with calls(transfers=1, launches=1):
        batch = stack(samples, to="cupy")
    assert batch["x"].get()[:, 2, 4].tolist() == batch["y"].get().tolist() == list(range(200))


def test_device_items_stay_on_the_device_and_numbers_join_them():
    rows = [np.arange(length, dtype=np.float32) for length in (5, 2, 9)]
    items = [cupy.asarray(row) for row in rows]
    with calls(transfers=1, launches=1):  # The transfer is of the one value that pads.
        result = stack(items, pad=-1)
    assert_same(result.get(), expected(rows, True, 0, np.float32, -1))
    assert stack([(items[0], 1), (items[0], 2)])[1].get().tolist() == [1, 2]


def test_a_pinned_allocator_serves_a_host_result():
    result = stack([np.arange(3), cupy.asarray(np.arange(3))], allocator="pinned")
    assert result.base.buffer.device == "pinned" and result.tolist() == [[0, 1, 2]] * 2


def test_out_on_the_device_may_be_where_the_items_are():
    matrix = cupy.asarray(np.arange(12, dtype=np.float32).reshape(3, 4))
    stack([matrix[2], np.ones(2, np.float32), matrix[0]], pad=0, out=matrix)
    assert matrix.get().tolist() == [[8, 9, 10, 11], [1, 1, 0, 0], [0, 1, 2, 3]]


@pytest.mark.two_gpus
def test_items_on_two_gpus_gather_on_the_first_ones():
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    items = [interop.asarray(values + i, device=f"cuda:{i % 2}") for i in range(1, 4)]
    result = concat(items, axis=1)
    assert result.device == "cuda:1"
    assert_same(result.numpy(), np.concatenate([values + i for i in range(1, 4)], 1))


@fails_without(STREAM_WAITS)
def test_it_waits_for_each_items_pending_work(a, b):
    ready, late = support.filled(1), support.filled(0)
    support.slow_fill(late, 2, a)
    with a:
        pending = interop.asarray(late)
    with b:
        result = stack([ready, pending])
        assert result.get(b)[:, 0].tolist() == [1, 2]


def test_a_graph_captures_it_on_the_device_and_refuses_host_items(a):
    items, out = [support.filled(1), support.filled(2)], support.filled(0, 512).reshape(2, 256)
    stack(items[::-1], out=out)
    support.synchronize_devices()
    with support.capture(a) as graphs:
        stack(items, out=out)
        with pytest.raises(DeviceError, match="cannot capture"):
            stack([items[1], np.ones(256, np.uint8)], out=out)
    graphs[0].launch(a)
    assert out.get(a)[:, 0].tolist() == [1, 2]


def test_scaled_images_cross_as_bytes_and_are_decoded_on_the_device():
    images = np.random.default_rng(0).integers(0, 256, (5, 8, 9, 3), np.uint8).transpose(0, 3, 1, 2)
    scale = np.float32([0.5, 0.1, 3]).reshape(3, 1, 1)
    result = stack([interop.scaled(image, scale, -1) for image in images], to="cupy")
    assert_same(result.get(), images * scale - 1)
