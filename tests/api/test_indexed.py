"""`copy` and `copy_many` with indices, and `take`. tests/kernels has the random layouts."""

import mmap
import os

import jax
import numpy as np
import pyarrow as pa
import pytest
import torch

import interop
from interop.errors import ArgumentError, DTypeError, IndexingError, LayoutError, ReadOnlyError
from interop.memory import Statistics, use

TABLE = np.arange(60, dtype=np.float32).reshape(5, 4, 3)
TABLE.flags.writeable = False


def packed(codes, name="uint4"):
    codes = np.asarray(codes, np.uint8)
    flat = np.append(codes, [0] * (codes.size % 2)).astype(np.uint8)
    return interop.asarray(flat[::2] | flat[1::2] << 4).bitcast(name, codes.shape)


@pytest.mark.parametrize(
    "index",
    [
        [4, -5, 2],
        (4, 0, -3),
        range(4, -5, -4),
        [np.int8(4), 0, 2],
        np.array([4, 9, 0, 9, 2], np.uint64)[::2],
        np.array([4, 0, 2], ">i4"),
        torch.tensor([4, 0, 2], dtype=torch.int16),
        jax.numpy.array([-1, 0, 2]),
        pa.array([4, 0, 2]),
        interop.asarray([4, 0, 2]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_any_list_or_tensor_of_integers_is_an_index(index):
    rows = [4, 0, 1] if isinstance(index, range) else [4, 0, 2]
    assert np.array_equal(interop.take(TABLE, index), TABLE[rows])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("index", [2, [], [[0, 1], [-1, 1]], np.zeros((2, 0, 3), int)], ids=repr)
def test_the_axes_of_an_index_take_the_place_of_the_axis(index, axis):
    expected = TABLE.take(index, axis)
    found = interop.take(TABLE, index, axis=axis)
    assert found.shape == expected.shape and np.array_equal(found, expected)
    out = np.zeros(expected.shape[::-1], np.int16).T
    assert interop.take(TABLE, index, axis=axis, out=out) is out
    assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    ("dst_index", "src", "src_index"),
    [
        ([1, 3], 7, None),
        ([1, 3], TABLE[0, 0], None),
        ([1, 3], TABLE[None, :2], None),
        ([1, 3], TABLE[:, :1], [4, 2]),
        ([1, 3], TABLE, [4]),
        ([1, 3], TABLE[0], [3, 2, 1, 1]),
        ([[1, 3], [0, 1]], TABLE[:4].reshape(2, 2, 4, 3).swapaxes(0, 1), None),
        ([[1, 3], [0, 1]], TABLE, [[4, 0], [2, 3]]),
        ([[1, 3], [0, 1]], TABLE, [4, 0]),
        (2, TABLE, 3),
        (None, TABLE, [1]),
        ([0, -5, 1, 0, -4], TABLE, None),
        ([2, 2, -3], TABLE, [0, 1, 4]),
    ],
)
def test_shapes_broadcast_and_the_last_repeat_wins_as_in_numpy(dst_index, src, src_index):
    dst, expected = np.full((2, *TABLE.shape), -1, np.float32)
    interop.copy(dst, src, dst_index=dst_index, src_index=src_index)
    expected[... if dst_index is None else dst_index] = src if src_index is None else src[src_index]
    assert np.array_equal(dst, expected)


def test_repeats_are_found_along_a_long_axis():
    dst = np.zeros(1 << 20, np.uint8)
    interop.copy(dst, np.uint8([1, 2, 3]), dst_index=[-1, 5, (1 << 20) - 1])
    assert (dst[5], dst[-1], dst.sum()) == (2, 3, 5)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ([0, 5, 9], r"index\[1\] is 5, .* axis 0, of size 5"),
        ([0, 1, -6], r"index\[2\] is -6"),
        ([0, 1, 2**70], rf"index\[2\] is {2**70}"),
        (np.array([0, 1, 2**64 - 1], np.uint64), rf"index\[2\] is {2**64 - 1}"),
        (torch.tensor([[0], [1], [-(2**63)]]), rf"index\[2, 0\] is {-(2**63)}"),
        ([0.0, 1.0, 2.0], "integers, not float64"),
        ([True, False, True], "for a mask"),
        (slice(3), "not a slice"),
        ([[0], [1, 2]], "ragged"),
    ],
)
def test_a_bad_index_is_named_and_nothing_is_written(index, words):
    dst = np.zeros_like(TABLE)
    for side, other in (("dst_index", "src_index"), ("src_index", "dst_index")):
        with pytest.raises(IndexingError, match=words) as caught:
            interop.copy(dst, TABLE, **{side: index, other: [0, 1, 2]})
        assert side in str(caught.value)
    with pytest.raises(IndexError, match=words):
        interop.take(TABLE, index)
    assert not dst.any()


@pytest.mark.parametrize(
    "index", [np.where(np.eye(3)), torch.where(torch.eye(3) > 0), ([0], [1]), (0, 1), ()], ids=len
)
def test_a_tuple_with_an_index_for_each_axis_is_refused(index):
    dst = np.zeros((3, 3))
    for side in ("dst_index", "src_index"):
        with pytest.raises(IndexingError, match=f"{side} is a tuple of {len(index)} indices"):
            interop.copy(dst, np.ones((3, 3)), **{side: index})
        with pytest.raises(IndexingError, match="is a tuple"):
            interop.copy_many([dst], [np.ones((3, 3))], **{side: index})
    assert not dst.any()


def test_the_positions_of_a_mask_of_one_axis_are_an_index():
    mask, dst = np.array([True, False, True, False, False]), np.zeros_like(TABLE)
    interop.copy(dst, 1, dst_index=np.where(mask))
    assert dst.all(axis=(1, 2)).tolist() == mask.tolist()
    assert np.array_equal(interop.take(TABLE, np.where(mask)), TABLE[mask])
    with pytest.raises(IndexingError, match="index is a tuple of 2"):
        interop.take(TABLE, np.where(np.eye(3)))


def test_every_pair_is_checked_before_the_first_is_written():
    dsts = [np.zeros((2, 4, 3)), np.zeros((2, 4, 3))]
    with pytest.raises(IndexError, match=r"srcs\[1\].*src_index\[0\] is 4"):
        interop.copy_many(dsts, [TABLE, TABLE[:3]], src_index=[4, 0])
    with pytest.raises(LayoutError, match=r"srcs\[1\].*\(2, 2, 3\) to \(2, 4, 3\)"):
        interop.copy_many(dsts, [TABLE, TABLE[:, :2]], src_index=[4, 0])
    with pytest.raises(ReadOnlyError):
        interop.copy_many([dsts[0], TABLE], [TABLE, TABLE], dst_index=[0], src_index=[4])
    with pytest.raises(IndexError, match="axis 3 is out of range"):
        interop.copy_many(dsts, [TABLE, TABLE], src_index=[0], axis=3)
    with pytest.raises(TypeError, match="pass lists to copy_many"):
        interop.copy(dsts, [TABLE, TABLE], src_index=[4, 0])
    assert not np.any(dsts)


@pytest.mark.parametrize("seed", range(30))
def test_overlap_gives_what_numpy_gives(seed):
    rng = np.random.default_rng(seed)
    found = rng.integers(-6, 6, (3, 6, 6))
    expected = found.copy()
    views = [lambda m: m[0], lambda m: m[0].T, lambda m: m[1], lambda m: m[0, ::-1], lambda m: m[2]]
    pairs = [[views[i] for i in rng.integers(5, size=2)] for _ in range(rng.integers(1, 4))]
    # The indices lie in a destination too.
    (dst_index, src_index), (to, origin) = found[0, :2, :3], expected[0, :2, :3].copy()
    sides = ([view(found) for view in side] for side in zip(*pairs, strict=True))
    interop.copy_many(*sides, dst_index=dst_index, src_index=src_index)
    for dst, src in pairs:
        dst(expected)[to] = src(expected)[origin]
    assert np.array_equal(found, expected)


def test_rows_move_within_a_tensor_with_no_temporary():
    cache = TABLE.copy()
    with use(Statistics("pool")) as tracked:
        interop.copy(cache, cache, dst_index=np.array([0, 3]), src_index=np.array([4, 1]))
    assert np.array_equal(cache, TABLE[[4, 1, 2, 1, 4]]) and tracked.peak_bytes == 0


def test_strings_foreign_byte_order_and_lazy_bits():
    words = interop.asarray(["a", "bb", "ccc"])
    assert interop.take(words, [2, 0]).tolist() == [b"ccc", b"a"]
    interop.copy(words, words, dst_index=[0, 1], src_index=[1, 0])
    assert words.tolist() == [b"bb", b"a", b"ccc"]
    swapped = np.zeros(TABLE.shape, ">i4")
    interop.copy(swapped, TABLE.astype(">f8"), dst_index=[4, 0], src_index=[1, 2])
    assert np.array_equal(swapped[[4, 0]], TABLE[1:3]) and not swapped[1:4].any()
    conjugate = torch.tensor([1 + 2j, 3 - 4j]).conj()
    assert interop.take(conjugate, [1, 0]).tolist() == [3 + 4j, 1 - 2j]


@pytest.mark.parametrize("shape", [(4, 6), (5, 3)])
@pytest.mark.parametrize("axis", [0, 1])
def test_packed_values_stay_packed(shape, axis):
    codes = np.arange(np.prod(shape)).reshape(shape) % 16
    taken = interop.take(packed(codes), [2, 0, 1], axis=axis)
    assert taken.is_packed and taken.tobytes() == packed(codes.take([2, 0, 1], axis)).tobytes()
    dst, expected = packed(15 - codes), 15 - codes
    interop.copy(dst, packed(codes), dst_index=[0, 2], src_index=[1, 0], axis=axis)
    np.moveaxis(expected, axis, 0)[[0, 2]] = np.moveaxis(codes, axis, 0)[[1, 0]]
    assert dst.tobytes() == packed(expected).tobytes()


def test_a_packed_source_is_read_in_place():
    codes = np.arange(1 << 16).reshape(256, 256) % 13
    source, dst = packed(codes), np.zeros((256, 128), np.float32)
    with use(Statistics("pool")) as tracked:
        interop.copy(dst, source.T[:, ::2])
    assert np.array_equal(dst, codes.T[:, ::2]) and tracked.peak_bytes == 0


def test_a_tree_is_taken_leaf_by_leaf_into_the_first_framework():
    tree = {"x": torch.tensor(TABLE), "y": (np.arange(5), "name")}
    found = interop.take(tree, [3, -1], dtype="bfloat16")
    assert found["x"].equal(tree["x"][3:].bfloat16())
    assert found["y"][0].equal(torch.tensor([3, 4])) and found["y"][1] == "name"
    out = {"y": [np.zeros(2, np.uint8)], "x": torch.zeros(2, 4, 3)}
    assert interop.take(tree, [0, 2], out=out) is out
    assert out["x"].equal(tree["x"][[0, 2]]) and out["y"][0].tolist() == [0, 2]
    assert isinstance(interop.take(tree, [0], to="jax", dtype="int8")["x"], jax.Array)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"index": [3]}, IndexError, r"at \['y'\]: index\[0\] is 3"),
        ({"dtype": "complex64"}, DTypeError, "casts only"),
        ({"out": {"x": np.zeros((1, 4, 3))}}, ArgumentError, r"\['y'\]: the result has a tensor"),
        ({"out": {"x": np.zeros((2, 4, 3))}}, LayoutError, r"\['x'\]: out has shape"),
        ({"out": {}, "to": "torch"}, ArgumentError, "cannot be combined"),
        ({"obj": [1, 2]}, TypeError, "holds none"),
        ({"index": None}, TypeError, "not None"),
    ],
)
def test_take_names_what_is_wrong(options, error, words):
    with pytest.raises(error, match=words):
        interop.take(**{"obj": {"x": TABLE, "y": np.arange(3)}, "index": [0]} | options)


def test_gradients_flow_through_take_and_autograd_sees_a_write():
    ours, theirs = (torch.tensor(TABLE, requires_grad=True) for _ in range(2))
    index = torch.tensor([[1, -1], [1, 0]])
    interop.take(ours, index, axis=1, dtype="float64").square().sum().backward()
    theirs[:, index].double().square().sum().backward()
    assert ours.grad.equal(theirs.grad)
    with pytest.raises(ReadOnlyError, match="gradients"):
        interop.take(ours, [0], out=torch.zeros(1, 4, 3))
    saved = torch.ones(3)
    loss = (ours[0, 0] * saved).sum()
    interop.copy(saved, 2, dst_index=[1])
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_rows_of_a_mapped_file_touch_only_their_pages(tmp_path):
    """The file is cut short under its mapping, so that any other page would fault."""
    path, page = tmp_path / "rows", mmap.PAGESIZE
    path.write_bytes(b"\1" * page + b"\2" * page)
    os.truncate(path, 64 * page)
    rows = np.memmap(path, np.uint8, "r", shape=(64, page))
    os.truncate(path, 2 * page)
    found = interop.take(interop.scaled(rows, 2), [1, 0, 1])
    assert np.array_equal(found, np.full((page, 3), [4, 2, 4]).T)
