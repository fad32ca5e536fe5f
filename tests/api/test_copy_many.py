"""copy_many gives what copy gives for each pair in turn, or refuses with nothing written."""

import gc
import sys
import tracemalloc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import interop
from interop.backends.cpu.native import num_threads
from interop.errors import ArgumentError, ArgumentTypeError, DeviceError, ExchangeError
from tests.batches import INTERLEAVED, random_views

READERS = {"numpy": lambda view: view, "torch": torch.from_numpy, "interop": interop.asarray}


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def assert_acts_as_a_loop(memory, make_pairs, read=READERS["numpy"]):
    expected = memory.copy()
    for dst, src in make_pairs(expected):
        dst[...] = src.copy()
    dsts, srcs = zip(*make_pairs(memory), strict=True)
    assert interop.copy_many(map(read, dsts), map(read, srcs)) is None
    np.testing.assert_array_equal(memory, expected)


def test_an_empty_batch_and_empty_pairs_do_nothing():
    interop.copy_many([], ())
    dst = np.zeros(3)
    interop.copy_many([torch.empty(0), torch.empty(2, 0), dst], [torch.empty(0), 1, [1, 2, 3]])
    assert dst.tolist() == [1, 2, 3]


def test_frameworks_layouts_casts_and_broadcasts_mix():
    values = noise(4, 6, dtype=np.float32)
    srcs = [
        values,
        torch.from_numpy(values),
        torch.nn.Parameter(torch.from_numpy(values)),
        torch.from_numpy(values.T.copy()).T,
        torch.from_numpy(values[0]),
        jnp.asarray(values),
        values.astype(">f8"),
        values[None, ::-1, ::-1],
        interop.asarray(values).__dlpack__(),
        values.tolist(),
        7,
    ]
    expected = [*[values] * 4, values[0], values, values, values[::-1, ::-1], values, values, 7]
    makers = [
        lambda: np.zeros((4, 6), np.float32),
        lambda: torch.zeros(6, 4, dtype=torch.bfloat16).T,
        lambda: interop.zeros((4, 6), "int16"),
        lambda: np.zeros((4, 12), ">i4")[:, ::2],
    ]
    for make in makers:
        srcs[8] = interop.asarray(values).__dlpack__()
        dsts = [make() for _ in srcs]
        interop.copy_many(dsts, srcs)
        assert [dst.tolist() for dst in dsts] == [
            np.broadcast_to(want, (4, 6)).tolist() for want in expected
        ]


@pytest.mark.parametrize("side", ["source", "destination"])
@pytest.mark.parametrize("lazy", [torch.conj, torch._neg_view])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_lazy_bits_in_the_middle_of_a_run_are_resolved(dtype, lazy, side):
    values = torch.tensor([1 + 2j, 3 - 4j] if dtype.is_complex else [1, -2], dtype=dtype)
    dsts, srcs = [torch.zeros_like(values) for _ in range(3)], [values] * 3
    operands = srcs if side == "source" else dsts
    operands[1] = lazy(operands[1])
    interop.copy_many(dsts, srcs)
    assert [dst.tolist() for dst in dsts] == [src.tolist() for src in srcs]


def test_sub_byte_types_are_copied_packed_and_cast():
    def packed(*pairs):
        return torch.tensor(pairs, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)

    same, from_floats, to_floats = packed(0, 0), packed(0, 0), torch.zeros(4)
    interop.copy_many([same, packed(0)], [packed(0x21, 0x43), packed(1)])
    assert same.view(torch.uint8).tolist() == [0x21, 0x43]
    interop.copy_many([from_floats, to_floats], [torch.tensor([6.0, 4, 3, 2]), from_floats])
    assert to_floats.tolist() == [6, 4, 3, 2]
    minus_one = torch.tensor([15], dtype=torch.uint8)
    dsts = [torch.zeros(1), torch.zeros(1)]
    interop.copy_many(dsts, [minus_one, minus_one.view(torch.int4)])
    assert [dst.item() for dst in dsts] == [15, -1]


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    "make_pairs",
    [
        lambda m: [(m[i], m[i + 1]) for i in range(7)],
        lambda m: [(m[i + 1], m[i]) for i in range(7)],
        lambda m: [(m[0], m[1]), (m[1], m[0])],
        lambda m: [(m[0], m[1]), (m[4], m[5]), (m[0, 3:], m[2, 3:]), (m[0, -1:], m[3, :1])],
        lambda m: [(m[0, 1:], m[0, :-1]), (m[1], m[2]), (m[3], m[3])],
        lambda m: [(m[:, 0], m[7]), (m[:, 1], m[6]), (m[2], m[:, 3])],
        lambda m: [(m, m.T), (m[0], m[1])],
    ],
    ids=["shift down", "shift up", "swap", "rewrite", "own source", "crossing", "in place"],
)
def test_pairs_that_share_memory_keep_their_order(make_pairs, read):
    assert_acts_as_a_loop(noise(8, 8), make_pairs, read)


@pytest.mark.parametrize("make_pairs", INTERLEAVED.values(), ids=INTERLEAVED)
def test_interleaved_views(make_pairs):
    assert_acts_as_a_loop(noise(2, 12, 12, 12, dtype=np.int16), make_pairs)


@pytest.mark.parametrize("seed", range(20))
def test_random_views_of_one_array(seed):
    for case in range(100):
        memory = noise(6, 7, 8, dtype=np.uint16, seed=case)
        assert_acts_as_a_loop(memory, lambda m, case=case: random_views(m, [seed, case]))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_large_batch_of_mixed_sizes_writes_every_byte_and_no_other(threads, request):
    before = num_threads()
    request.addfinalizer(lambda: interop.set_num_threads(before))
    interop.set_num_threads(threads)
    rng = np.random.default_rng(threads)
    sizes = rng.permutation([*rng.integers(0, 20_000, 1500), 3 << 20, 1 << 20])
    starts = np.cumsum(sizes + rng.integers(0, 3, sizes.size)) - sizes
    memory = rng.integers(0, 256, (2, starts[-1] + sizes[-1] + 70), np.uint8)

    def make_pairs(m):
        steps = [-1 if i % 50 == 0 else 1 for i in range(sizes.size)]
        spans = zip(starts, sizes, steps, strict=True)
        return [(m[0, at:][:size], m[1, at + 5 :][:size][::step]) for at, size, step in spans]

    assert_acts_as_a_loop(memory, make_pairs)


def test_neighbours_of_different_types_are_not_merged():
    src, dst = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    interop.copy_many([dst[:4], dst[4:].view(np.float32)], [src[:4], src[4:]])
    assert dst[:4].tolist() + dst[4:].view(np.float32).tolist() == list(range(8))


def freed():
    tensor = torch.ones(8)[4:]
    tensor.untyped_storage().resize_(0)
    return tensor


def on_vulkan():
    buffer = interop.Buffer.wrap(4096, 16, device=interop.core.native.device_from_dlpack(7, 0))
    return interop.Tensor.from_buffer(buffer, "float32", [4])


REFUSED = {
    "shape": lambda: (torch.zeros(4), torch.ones(5)),
    "complex to real": lambda: (torch.zeros(4), torch.ones(4, dtype=torch.complex64)),
    "requires grad": lambda: (torch.zeros(4, requires_grad=True), torch.ones(4)),
    "parameter": lambda: (torch.nn.Parameter(torch.zeros(4)), torch.ones(4)),
    "broadcast destination": lambda: (torch.zeros(1).expand(4), torch.ones(4)),
    "read-only": lambda: (np.frombuffer(bytes(4), np.uint8), np.ones(4)),
    "immutable": lambda: (jnp.zeros(4), np.ones(4)),
    "scalar destination": lambda: (np.float32(0), 1),
    "list destination": lambda: ([0], [1]),
    "no tensor": lambda: (np.zeros(4), None),
    "strings": lambda: (np.zeros(1), np.array(["1"])),
    "masked": lambda: (np.zeros(1), np.ma.array([1.0])),
    "sparse": lambda: (torch.zeros(4), torch.ones(4).to_sparse()),
    "meta": lambda: (torch.zeros(4), torch.ones(4, device="meta")),
    "freed": lambda: (torch.zeros(4), freed()),
    "other device": lambda: (np.zeros(4), on_vulkan()),
}


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize("make", REFUSED.values(), ids=REFUSED)
def test_what_copy_refuses_is_refused_by_index_with_nothing_written(make, library):
    with pytest.raises(interop.InteropError) as alone:
        interop.copy(*make())
    dsts, (dst, src) = [library.zeros(4) for _ in range(3)], make()
    ones = library.ones(4)
    with pytest.raises(type(alone.value)) as batched:
        interop.copy_many([*dsts[:2], dst, dsts[2]], [ones, ones, src, ones])
    assert str(batched.value) == f"from srcs[2] to dsts[2]: {alone.value}"
    assert not any(dst.any() or getattr(dst, "_version", 0) for dst in dsts)


def test_a_batch_wholly_on_another_device_is_refused():
    with pytest.raises(DeviceError, match=r"dsts\[0\]"):
        interop.copy_many([np.zeros(4), np.zeros(4)], [on_vulkan(), on_vulkan()])


def test_a_foreign_error_gets_a_note():
    class Broken:
        def __dlpack__(self, **options): ...
        def __dlpack_device__(self):
            raise KeyError("mine")

    with pytest.raises(KeyError) as caught:
        interop.copy_many([np.zeros(1), np.zeros(1)], [1, Broken()])
    assert caught.value.__notes__ == ["from srcs[1] to dsts[1]"]


def test_a_capsule_is_consumed_only_by_a_batch_that_runs():
    capsule, dsts = np.ones(2).__dlpack__(), [np.zeros(2), np.zeros(2)]
    with pytest.raises(interop.InteropError):
        interop.copy_many(dsts, [capsule, np.ones(3)])
    interop.copy_many(dsts, [capsule, dsts[0]])
    assert np.all(dsts)
    with pytest.raises(ExchangeError, match="used already"):
        interop.copy_many(dsts[:1], [capsule])


@pytest.mark.parametrize(
    ("dsts", "kind", "message"),
    [
        ([np.zeros(1)], ArgumentError, "dsts has 1 tensors but srcs has 2"),
        (np.zeros((2, 1)), ArgumentTypeError, "one tensor"),
        ({torch.zeros(1), torch.zeros(1)}, ArgumentTypeError, "not a set"),
        ({"a": np.zeros(1), "b": np.zeros(1)}, ArgumentTypeError, "not a dict"),
        (None, ArgumentTypeError, "not None"),
    ],
)
def test_the_arguments_are_two_sequences_of_one_length(dsts, kind, message):
    with pytest.raises(kind, match=message):
        interop.copy_many(dsts, [1, 2])


@pytest.mark.parametrize("conflict", [False, True])
def test_every_torch_destination_gets_a_new_version_and_no_source_does(conflict):
    tensors, srcs = [torch.zeros(3) for _ in range(5)], [torch.ones(3) for _ in range(5)]
    dsts = [*tensors[:3], interop.asarray(tensors[3]), tensors[4]]
    weight = torch.ones(3, requires_grad=True)
    loss = (weight * tensors[2]).sum()
    interop.copy_many(dsts + dsts[:1] * conflict, srcs + srcs[:1] * conflict)
    assert all(tensor._version for tensor in tensors)
    assert not any(src._version for src in srcs)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("library", [np, torch])
def test_the_lists_are_left_alone_and_nothing_is_kept(library):
    dsts, srcs = ([library.zeros(3) for _ in range(4)] for _ in range(2))
    references = [weakref.ref(tensor) for tensor in dsts + srcs]
    interop.copy_many(dsts, srcs)
    with pytest.raises(interop.InteropError):
        interop.copy_many(dsts, [*srcs[:3], None])
    assert all(ref() is tensor for ref, tensor in zip(references, dsts + srcs, strict=True))
    del dsts, srcs
    assert not any(ref() is not None for ref in references)


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_block_costs_no_python_frame_and_no_lasting_object(read):
    dsts, srcs = ([read(row) for row in noise(5000, 4)] for _ in range(2))
    interop.copy_many(dsts, srcs)
    events = []
    gc.collect(0)
    gc.callbacks.append(lambda *_: events.append("collection"))
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        interop.copy_many(dsts, srcs)
    finally:
        sys.setprofile(None)
        gc.callbacks.pop()
    assert events.count("call") < 5
    assert "collection" not in events


def test_a_repeated_destination_costs_no_object_for_each_other_pair():
    def peak_bytes(repeats):
        dst, src = np.zeros((5000, 2)), np.arange(10_000.0).reshape(-1, 2)
        dsts, srcs = list(dst), list(src)
        dsts[-1] = dsts[7 if repeats else -1]
        tracemalloc.start()
        try:
            interop.copy_many(dsts, srcs)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        if repeats:
            src[7], src[-1] = src[-1], 0
        assert (dst == src).all()
        return peak

    assert peak_bytes(repeats=True) < 1.2 * peak_bytes(repeats=False)
