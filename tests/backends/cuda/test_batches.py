"""copy_many on the device and across the link."""

import cupyx
import numpy as np
import pytest
from cuda.bindings.driver import CUresult

import interop
from interop.errors import DeviceError
from tests import cudasim
from tests.backends.cuda import support
from tests.backends.cuda.operands import Arena, calls, random_strides
from tests.backends.cuda.support import STREAM_WAITS, fails_without
from tests.batches import INTERLEAVED, random_views

PLACES = ["cuda", "pageable", "pinned"]
ROUTES = [("cuda", "cuda"), *(("cuda", host) for host in PLACES[1:])]
ROUTES += [route[::-1] for route in ROUTES[1:]]
routes = pytest.mark.parametrize("route", ROUTES, ids=" from ".join)


def run_batch(route, make_pairs, nbytes, **expected_calls):
    """Copies the pairs of views that are made of two arenas, and compares every byte with NumPy."""
    to, origin = Arena(nbytes, route[0], seed=1), Arena(nbytes, route[1], seed=2)
    pairs = make_pairs(to.twin, origin.twin)
    dsts, srcs = [to.view(dst) for dst, _ in pairs], [origin.view(src) for _, src in pairs]
    with calls(**expected_calls):
        interop.copy_many(dsts, srcs)
    for dst, src in pairs:
        dst[...] = src
    np.testing.assert_array_equal(to.read(), to.twin)


def shuffled_blocks(count, size):
    def make_pairs(to, origin):
        rng = np.random.default_rng(0)
        sides = (list(side[: count * size].reshape(count, size)) for side in (to, origin))
        return list(
            zip(*([side[i] for i in rng.permutation(count)] for side in sides), strict=True)
        )

    return make_pairs


def random_pairs(seed, count, types):
    def make_pairs(*memories):
        rng, ends, pairs = np.random.default_rng(seed), [0, 0], []
        for _ in range(count):
            sizes = [1, 2, 3, 4, 5, 16, 17, 64, 100, 257, 1000, 5001]
            while np.prod(shape := rng.choice(sizes, rng.integers(1, 5)).tolist()) > 12000:
                pass
            tidy, views = rng.random() < 0.5, []
            for side, dtype in enumerate(map(np.dtype, types[rng.integers(len(types))])):
                strides = random_strides(rng, shape, dtype.itemsize, tidy=tidy)
                if side and rng.random() < 0.1:
                    strides[0] = 0
                reaches = np.multiply(np.subtract(shape, 1), strides)
                start = (ends[side] + 15) // 16 * 16 + int(rng.choice([0, 0, 1, dtype.itemsize]))
                offset = start - reaches[reaches < 0].sum()
                views.append(np.ndarray(shape, dtype, memories[side], offset, strides))
                ends[side] = start + abs(reaches).sum() + dtype.itemsize
            pairs.append(views)
        return pairs

    return make_pairs


PLAIN = [(name, name) for name in ("u1", "u2", "u4", "u8", "c16")]
CASTS = [("f4", "u1")] * 4 + [("i2", "i8"), ("u4", ">u4")]


@pytest.mark.parametrize("seed", range(12))
def test_mixed_sizes_layouts_and_casts_take_one_launch(seed):
    make_pairs = random_pairs(seed, 100, PLAIN + CASTS)
    run_batch(("cuda", "cuda"), make_pairs, 6 << 20, launches=1)


@pytest.mark.parametrize("route", ROUTES[1:], ids=" from ".join)
@pytest.mark.parametrize("seed", range(3))
def test_mixed_sizes_layouts_and_casts_cross_the_link(route, seed):
    run_batch(route, random_pairs(seed, 100, PLAIN + CASTS), 6 << 20, launches=1)


@routes
@pytest.mark.parametrize("count", [20, 3000])
def test_scattered_blocks_take_one_launch_and_the_fewest_transfers(route, count):
    staged, has_table = "pageable" in route, count > 100
    transfers = 1 if route[1] == "pageable" else staged + has_table
    run_batch(route, shuffled_blocks(count, 200), 1 << 20, launches=1, transfers=transfers)


@pytest.mark.simulator
@pytest.mark.parametrize("host", [np.ones, cupyx.zeros_pinned])
def test_a_merged_run_over_two_allocations_is_no_plain_transfer(host):
    block, rows = support.filled(9, 512), host((2, 256), "u1")
    with calls(launches=1), cudasim.splitting(block.data.ptr + 256):
        interop.copy_many([block[:256], block[256:]], list(rows))
    assert block.get().tolist() == rows.ravel().tolist()


def test_neighbours_merge_and_so_need_no_table():
    def in_order(to, origin):
        return list(zip(to.reshape(4096, -1), origin.reshape(4096, -1), strict=True))

    run_batch(("cuda", "cuda"), in_order, 1 << 18, launches=1, transfers=0)


@pytest.mark.parametrize("route", [route for route in ROUTES if "pageable" in route], ids=str)
def test_batches_and_items_larger_than_a_chunk(route, monkeypatch):
    monkeypatch.setattr("interop.backends.cuda.ring.CHUNK_BYTES", 1 << 15)

    def make_pairs(to, origin):
        wide = to[1 << 19 :].view("f4")[:60000].reshape(3, 200, 100)
        return [
            *shuffled_blocks(3000, 7)(to, origin),
            (to[30000:130001], origin[3:100004]),
            (to[140000:][:120000].reshape(2, 300, 200), origin[:120000].reshape(200, 300, 2).T),
            (wide, origin[:60000].reshape(3, 100, 200).swapaxes(1, 2)),
        ]

    run_batch(route, make_pairs, 1 << 20)


def test_jobs_share_a_block_unless_they_need_a_tile():
    def make_pairs(to, origin):
        pairs = []
        for i, size in enumerate([16, 2048, 2064, 5, 16 * 1024, 16 * 1025, 7 * 2048, 32] * 3):
            dst, src = to[i << 15 :], origin[(i << 15) + i % 2 :]
            if i % 3 == 2:
                pairs.append((dst[:2000].reshape(40, 50), src[:2000].reshape(50, 40).T))
            else:
                pairs.append((dst[:size], src[:size]))
        return pairs

    run_batch(("cuda", "cuda"), make_pairs, 1 << 20, launches=1)


def test_a_very_large_item_gets_its_own_kernel():
    def make_pairs(to, origin):
        large = (side[1 << 20 :].view("c16").reshape(1024, -1) for side in (to, origin))
        return [(next(large), next(large)[::-1]), *shuffled_blocks(5, 100)(to, origin)]

    run_batch(("cuda", "cuda"), make_pairs, 9 << 20, launches=2)


def test_one_item_of_many_axes_widens_every_index():
    def make_pairs(to, origin):
        cubes = [side[-1024:].reshape([2] * 10) for side in (to, origin)]
        return [(cubes[0], cubes[1].T), *random_pairs(0, 40, PLAIN)(to, origin)]

    run_batch(("cuda", "cuda"), make_pairs, 4 << 20, launches=1)


def run_in_place(make_pairs, shape, **expected_calls):
    arena = Arena(2 * np.prod(shape), "cuda")
    pairs = make_pairs(arena.twin.view("u2").reshape(shape))
    dsts, srcs = ([arena.view(view) for view in side] for side in zip(*pairs, strict=True))
    with calls(**expected_calls):
        interop.copy_many(dsts, srcs)
    for dst, src in pairs:
        dst[...] = src.copy()
    np.testing.assert_array_equal(arena.read(), arena.twin)


@pytest.mark.parametrize("make_pairs", INTERLEAVED.values(), ids=INTERLEAVED)
def test_interleaved_views_take_one_launch(make_pairs):
    run_in_place(make_pairs, (2, 12, 12, 12), launches=1)


def test_pairs_that_share_memory_keep_their_order():
    for seed in range(150):
        run_in_place(lambda memory, seed=seed: random_views(memory, seed), (6, 7, 8))


@pytest.mark.parametrize(
    "other", ["managed", "pinned", pytest.param("cuda:1", marks=pytest.mark.two_gpus)]
)
def test_every_pair_of_devices_in_one_batch(other):
    devices = [
        (to, origin) for to in ("cpu", "cuda:0", other) for origin in ("cpu", "cuda:0", other)
    ]
    devices += devices
    dsts = [interop.zeros((2, 3), "int32", device=to) for to, _ in devices]
    srcs = [
        interop.asarray(np.arange(6, dtype="i2").reshape(3, 2) + i, device=origin).T
        for i, (_, origin) in enumerate(devices)
    ]
    interop.copy_many(dsts, srcs)
    assert [dst.tolist() for dst in dsts] == [src.tolist() for src in srcs]


@routes
def test_empty_pairs_launch_nothing(route):
    run_batch(route, lambda to, origin: [(to[:0], origin[:0])] * 2, 16, launches=0, transfers=0)


def arrays(count, byte):
    return [support.filled(byte) for _ in range(count)]


@pytest.mark.parametrize("count", [3, 200])
@fails_without(STREAM_WAITS)
def test_it_follows_and_leads_its_operands_stream(count, a, b):
    dsts, srcs = arrays(count, 0), arrays(count, 1)
    support.slow_fill(srcs[-1], 2, a)
    with a:
        interop.copy_many(dsts, srcs, stream=b)
    support.fill(srcs[-1], 3, a)
    assert support.read(dsts[-1].data.ptr, a) == {2}


@fails_without(STREAM_WAITS)
def test_every_dropped_source_lives_until_the_batch_has_run(a, b, pool):
    dsts = [interop.asarray(array) for array in arrays(200, 0)]
    with a:
        srcs = [interop.zeros(256, "uint8", device="cuda") for _ in dsts]
        for src in srcs:
            interop.copy(src, np.uint8(1))
    support.stall(b)
    interop.copy_many(dsts, srcs, stream=b)
    del srcs, src
    with a:
        fresh = [interop.zeros(256, "uint8", device="cuda") for _ in range(400)]
    a.synchronize()
    assert all(set(dst.tolist()) == {1} for dst in dsts)
    assert not any(fresh[0].tolist())


def test_a_pageable_source_may_change_on_return(a):
    dsts, srcs = arrays(3, 0), [np.ones(256, "u1") for _ in range(3)]
    support.stall(a)
    interop.copy_many(dsts, srcs, stream=a, non_blocking=True)
    for src in srcs:
        src[:] = 2
    interop.copy_many(arrays(3, 0), srcs, stream=a)
    assert support.read(dsts[1].data.ptr, a) == {1}


def test_a_pinned_result_is_waited_for_unless_non_blocking(a):
    srcs = arrays(3, 1)
    dsts = [cupyx.zeros_pinned(256, "u1") for _ in srcs]
    support.slow_fill(srcs[1], 2, a)
    interop.copy_many(dsts, srcs, stream=a)
    assert set(dsts[1]) == {2}

    support.slow_fill(srcs[1], 3, a)
    results = [interop.asarray(dst) for dst in dsts]
    with a:
        interop.copy_many(results, srcs, non_blocking=True)
    assert set(dsts[1]) == {2}
    later = [np.zeros(256, "u1") for _ in results]
    interop.copy_many(later, results)
    assert set(later[1]) == {3}


@pytest.mark.parametrize("origin", ["cuda", "pinned"])
def test_a_graph_replays_a_long_batch(origin, a):
    to, source = Arena(1 << 16, "cuda", seed=1), Arena(1 << 16, origin, seed=2)
    pairs = shuffled_blocks(500, 100)(to.twin, source.twin)
    with support.capture(a) as graphs:
        dsts, srcs = [to.view(dst) for dst, _ in pairs], [source.view(src) for _, src in pairs]
        interop.copy_many(dsts, srcs, non_blocking=True)
    np.testing.assert_array_equal(to.read(), to.twin)
    run_batch(("cuda", "cuda"), shuffled_blocks(500, 99), 1 << 16)
    graphs[0].launch(a)
    a.synchronize()
    for dst, src in pairs:
        dst[...] = src
    np.testing.assert_array_equal(to.read(), to.twin)


@pytest.mark.parametrize("host", [np.ones, cupyx.zeros_pinned])
@pytest.mark.parametrize("uniform", [False, True])
def test_what_a_graph_cannot_hold_is_refused_before_anything_is_queued(host, uniform, a):
    dsts = arrays(2, 7)
    srcs = [host(256, "u1") if uniform else support.filled(1), host(256, "u1")]
    refusal = pytest.raises(DeviceError, match=rf"dsts\[{1 - uniform}\].*graph")
    with support.capture(a), calls(launches=0, transfers=0), refusal:
        interop.copy_many(dsts, srcs)


def test_a_bad_stream_is_refused_before_a_host_pair_is_written():
    dsts = [np.zeros(256, "u1"), support.filled(0)]
    with pytest.raises(interop.InteropError, match="stream"):
        interop.copy_many(dsts, [np.ones(256, "u1")] * 2, stream="fast")
    assert not dsts[0].any()


@pytest.mark.simulator
@routes
@pytest.mark.parametrize("call", ["cuLaunchKernel", "cuMemcpyAsync"])
def test_a_driver_failure_is_raised_and_loses_no_chunk(route, call):
    from interop.backends.cuda import ring

    make_pairs = shuffled_blocks(200, 100)
    to, origin = (Arena(1 << 15, place) for place in route)
    dsts, srcs = zip(*make_pairs(to.twin, origin.twin), strict=True)
    for _ in range(ring.CHUNKS + 1):
        with cudasim.failing(call, CUresult.CUDA_ERROR_UNKNOWN), pytest.raises(DeviceError):
            interop.copy_many(map(to.view, dsts), map(origin.view, srcs))
    run_batch(route, make_pairs, 1 << 15)
