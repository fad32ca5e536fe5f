"""Trees that cross the link together, and prefetch on side streams."""

import itertools
import threading

import cupy
import cupyx
import numpy as np
import pytest

import interop
from interop.errors import DeviceError, DTypeError
from interop.memory import trim
from interop.transfer import prefetch
from tests.backends.cuda import support
from tests.backends.cuda.operands import calls
from tests.backends.cuda.support import STREAM_WAITS, fails_without


def small_leaves(count=200):
    rng = np.random.default_rng(0)

    def leaf(i):
        values = rng.integers(0, 100, rng.integers(0 if i % 50 == 7 else 1, 30, i % 4))
        values = np.asarray(values, ["u1", "f4", ">i2", "i8", "c8"][i % 5])
        return values.T if i % 3 else values

    return {f"leaf {i}": leaf(i) for i in range(count)}


def assert_same_leaves(found, expected):
    assert list(found) == list(expected)
    for key, leaf in expected.items():
        np.testing.assert_array_equal(cupy.asnumpy(found[key]), leaf)
        assert (found[key].shape, found[key].dtype.name) == (leaf.shape, leaf.dtype.name)


def test_200_leaves_upload_in_one_transfer_and_download_in_one():
    tree = small_leaves()
    with calls(transfers=1, launches=1):
        on_device = interop.convert(tree, "cupy", device="cuda")
    assert_same_leaves(on_device, tree)
    with calls(transfers=2, launches=1):  # The other takes the kernel's table up.
        back = interop.convert(on_device, "numpy")
    assert_same_leaves(back, tree)


def test_one_surviving_leaf_does_not_hold_the_others(pool):
    kept = interop.convert([np.full(1000, i, "u1") for i in range(100)], "cupy")[42]
    trim()
    assert pool.used_bytes() == 1024
    assert set(kept.get()) == {42}


@pytest.mark.parametrize("download", [False, True])
def test_casts_ties_large_leaves_and_other_leaves(download):
    large = np.arange(300_000, dtype="f4") % 400
    image = np.arange(60_000, dtype="u1").reshape(100, 200, 3)
    leaves = [np.array([1, 1e6], "f4"), large, image, np.array([1, -2], "i4")]
    if download:
        leaves = [cupy.asarray(leaf) for leaf in leaves]
    tree = [leaves[0], (leaves[1], "name"), leaves[2].transpose(2, 0, 1), leaves[3], leaves[3][:]]
    dtypes = {"float32": "float16", "uint8": "float32", "int32": "float32"}
    to, device = ("numpy", "cpu") if download else ("cupy", "cuda")
    small, (big, name), planes, tied, again = interop.convert(
        tree, to, device=device, dtype=dtypes, saturate=True
    )
    assert (small.tolist(), name, tied.tolist()) == ([1, 65504], "name", [1, -2])
    assert again is tied
    assert big.tobytes() == large.astype("f2").tobytes()
    assert planes.tobytes() == image.transpose(2, 0, 1).astype("f4").tobytes()


def test_leaves_already_there_are_shared_and_torch_s_go_along():
    import torch

    there = support.filled(1)
    lazy = torch.tensor([1 + 2j]).conj()
    with calls(transfers=1):
        result = interop.convert([torch.arange(3), there, lazy, np.ones(2)], "cupy")
    assert result[1] is there
    assert [result[i].get().tolist() for i in (0, 2, 3)] == [[0, 1, 2], [1 - 2j], [1, 1]]


def test_a_leaf_that_fails_is_named_and_nothing_is_sent(pool):
    with calls(transfers=0), pytest.raises(DTypeError, match=r"at \[1\]"):
        interop.convert([np.ones(4), np.ones(4, "c8")], "cupy", dtype={"complex64": "float32"})
    trim()
    assert pool.used_bytes() == 0


@fails_without(STREAM_WAITS)
def test_the_results_are_ready_on_the_target_s_stream(a, b):
    support.stall(b)
    with a:
        result = interop.convert([np.full(256, i, "u1") for i in range(3)], "cupy", stream=b)
    assert support.read(result[2].data.ptr, a) == {2}


@pytest.mark.parametrize("device", ["cpu", "pinned"])
def test_a_download_follows_its_sources_stream(device, a):
    tree = [support.filled(0), support.filled(0)]
    support.slow_fill(tree[1], 5, a)
    with a:
        assert set(interop.convert(tree, "numpy", device=device)[1]) == {5}


def test_a_graph_cannot_hold_pageable_leaves(a):
    with support.capture(a), calls(transfers=0), pytest.raises(DeviceError, match="graph"):
        interop.convert([np.ones(4), np.ones(4)], "cupy")


@pytest.mark.two_gpus
def test_leaves_from_two_gpus_download_together():
    tree = [interop.asarray([i], device=f"cuda:{i % 2}") for i in range(6)]
    with calls(transfers=2):
        assert np.ravel(interop.convert(tree, "numpy")).tolist() == list(range(6))


@pytest.mark.parametrize("size", [256, 3 << 19], ids=["packed", "alone"])
@pytest.mark.parametrize(
    "allocate", [np.empty, cupyx.empty_pinned, cupy.empty], ids=["pageable", "pinned", "device"]
)
def test_prefetch_is_right_when_the_source_reuses_its_buffer_and_the_consumer_is_slow(
    allocate, size, a, pool
):
    def source():
        buffer = allocate(size, "u1")
        for i in range(12):
            if isinstance(buffer, np.ndarray):
                buffer[:] = i
            else:
                support.fill(buffer, i, cupy.cuda.get_current_stream())
            yield {"values": buffer}

    with a:
        reads = [
            support.queue_read(item["values"].data.ptr + size - 256, a, slow=i % 4 == 0)
            for i, item in enumerate(prefetch(source(), "cupy"))
        ]
    assert [read() for read in reads] == [{i} for i in range(12)]


def test_prefetch_bounds_its_memory_though_the_consumer_never_waits(a, pool):
    size, peak = 2 << 20, 0
    with a:
        for _ in prefetch(itertools.repeat(np.ones(size, "u1"), 30), "cupy", depth=2):
            peak = max(peak, pool.used_bytes())
    assert size <= peak <= 7 * size


@pytest.mark.simulator
@fails_without(STREAM_WAITS)
def test_the_consumer_waits_only_for_its_own_item(a):
    all_made = threading.Event()

    def source():
        for i in (0, 0, 1, 2):
            yield np.full(256, i, "u1")
        all_made.set()

    # Closing it returns its side streams now, and not in the middle of another test.
    with a, prefetch(source(), "cupy", depth=4) as items:
        next(items)  # Reading ahead starts with the next.
        first = next(items)
        if not all_made.wait(240):
            raise TimeoutError
        a.synchronize()
        second = next(items)
    # Nothing has waited for the second item's stream, so the simulator has not run it.
    spy = support.new_stream()
    assert support.read(first.data.ptr, spy) == {0}
    assert support.read(second.data.ptr, spy) != {1}
    assert support.read(second.data.ptr, a) == {1}


def test_later_prefetchers_reuse_the_first_one_s_memory(pool):
    held = []
    for _ in range(8):
        with prefetch(itertools.repeat([np.ones(9)]), "cupy", depth=1) as items:
            for _ in range(4):
                next(items)
        trim()
        assert pool.used_bytes() == 0
        held.append(pool.total_bytes())
    assert held[-1] < 2 * held[0]


def test_prefetch_downloads_too():
    source = ([support.filled(i), support.filled(i + 1)] for i in range(5))
    assert [(x[0], y[0]) for x, y in prefetch(source, "numpy")] == [(i, i + 1) for i in range(5)]


@pytest.mark.two_gpus
def test_prefetch_goes_to_the_gpu_that_was_current_at_the_call():
    with cupy.cuda.Device(1):
        items = prefetch([np.ones(3)] * 3, "cupy", device="cuda")
    assert [(item.device.id, item.get().sum()) for item in items] == [(1, 3)] * 3
    assert cupy.cuda.Device().id == 0


def test_prefetch_feeds_torch_on_its_own_stream():
    import torch

    source = ({"x": np.full((64, 64), i, "u1"), "y": np.array([i])} for i in range(50))
    with torch.cuda.stream(torch.cuda.Stream()):
        items = prefetch(source, "torch", device="cuda", dtype={"uint8": "float32"})
        seen = [(item["x"].clone(), item["y"].clone()) for item in items]
        assert [(x.cpu().mean(), y.item()) for x, y in seen] == [(i, i) for i in range(50)]
