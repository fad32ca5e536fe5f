"""stack and concat on trees, across frameworks, and as a DataLoader's collate_fn."""

import collections
import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pad_sequence
from torch.utils import _pytree
from torch.utils.data import DataLoader, default_collate

import interop
from interop import concat, stack
from interop.errors import ArgumentError, ArgumentTypeError, DTypeError, LayoutError, ReadOnlyError
from tests.stacking import expected
from tests.support import assert_same

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Sample:
    image: object
    weight: object
    mask: object = None


def sample(i):
    return {
        "image": torch.full((2, 3), i, dtype=torch.uint8).T,
        "label": i,
        "score": i / 2,
        "flag": i % 2 == 0,
        "where": Point(np.float32(i), [np.arange(2) + i, i]),
        "name": f"file {i}",
    }


def test_it_gives_what_default_collate_gives():
    samples = [sample(i) for i in range(5)]
    samples[3] = collections.OrderedDict(reversed(samples[3].items()))
    ours, theirs = stack(samples), default_collate(samples)
    assert list(ours) == list(theirs) and ours.pop("name") == theirs.pop("name")
    assert type(ours["where"]) is Point
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_it_gives_what_pad_sequence_gives():
    rows = [torch.rand(length, 2) for length in (3, 0, 7, 1)]
    assert stack(rows, pad=-1).equal(pad_sequence(rows, batch_first=True, padding_value=-1))
    assert stack(rows, pad=0, axis=1).equal(pad_sequence(rows))


@pytest.mark.parametrize("first", range(4))
def test_any_mix_of_frameworks_gives_the_first_one(first):
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    items = [values, torch.tensor(values), jnp.asarray(values), interop.asarray(values)]
    items = [*items[first:], pa.Tensor.from_numpy(values), memoryview(values), *items[:first]]
    result = stack([("name", 1, item) for item in items])
    assert type(result[1]) is type(result[2]) is type(items[0])
    assert np.asarray(result[2]).tolist() == [values.tolist()] * 6


def test_images_give_numpy_and_numbers_alone_give_a_tensor():
    result = stack([Image.new("RGB", (3, 2), (i, 1, 2)) for i in range(2)])
    assert type(result) is np.ndarray and result[:, 0, 0].tolist() == [[0, 1, 2], [1, 1, 2]]
    assert type(stack([1, 2])) is interop.Tensor
    assert stack((i for i in range(2)), to="torch").equal(torch.arange(2))


def test_a_large_jax_result_is_not_committed_and_can_be_donated():
    result = stack([jnp.full(1 << 18, i, jnp.float32) for i in range(2)])
    assert not result.committed and result[:, -1].tolist() == [0, 1]
    jax.jit(lambda x: x + 1, donate_argnums=0)(result)
    assert result.is_deleted()


def test_numbers_take_the_width_that_jax_holds():
    result = stack([(1, 0.5), (2, 1)], to="jax")
    assert [each.dtype.name for each in result] == ["int32", "float32"]
    with pytest.raises(ArgumentError, match=r"items\[1\]: 4294967296 does not fit in int32"):
        stack([1, 2**32], to="jax")
    with pytest.raises(DTypeError, match="x64"):
        stack([1, 2], to="jax", dtype="int64")


@pytest.mark.parametrize(
    ("items", "dtype"),
    [
        ([1, 2**63 - 1], "int64"),
        ([1, 2**63], "uint64"),
        ([True, 2], "int64"),
        ([1, 0.5], "float64"),
        ([1, 2j], "complex128"),
        ([3, np.float16(1)], "float16"),
        ([np.array(1, np.uint8), 255], "uint8"),
    ],
)
def test_numbers_keep_their_values(items, dtype):
    result = stack(items, to="numpy")
    assert result.dtype == dtype and result.tolist() == items


@pytest.mark.parametrize("items", [[np.uint8(1), 256], [np.int64(1), 0.5], [0.5, 2**53 + 1]])
def test_numbers_that_would_change_are_refused(items):
    with pytest.raises(ValueError):
        stack(items)


def test_other_leaves_become_lists_and_none_stays():
    paths = [Path("a"), Path("b")]
    result = stack([Sample(path, text) for path, text in zip(paths, [b"x", None], strict=True)])
    assert result == Sample(paths, [b"x", None], None)
    assert stack([b"ab", b"c"]) == [b"ab", b"c"] and stack([{}, {}]) == {}


def test_a_tokenizers_lists_are_padded_with_a_value_for_each_key():
    samples = [
        {"ids": [], "labels": [], "boxes": [], "words": [], "size": np.ones(2)},
        {"ids": [7, 8], "labels": [1], "boxes": [[1, 2.5]], "words": ["a"], "size": np.ones(2)},
    ]
    batch = stack(samples, pad={"ids": 0, "labels": -100, "boxes": 0})
    assert batch["ids"].tolist() == [[0, 0], [7, 8]] and batch["ids"].dtype == np.int64
    assert batch["labels"].tolist() == [[-100], [1]]
    assert batch["boxes"].tolist() == [[[0, 0]], [[1, 2.5]]] and batch["words"] == [[], ["a"]]
    with pytest.raises(LayoutError, match=r"at \['labels'\]: items\[1\] has shape \(1,\)"):
        stack(samples, pad={"ids": 0})
    with pytest.raises(ArgumentError, match=r"at \['ids'\]: items\[1\] has 2 elements"):
        stack(samples)


@pytest.mark.parametrize("join", [stack, concat], ids=["stack", "concat"])
def test_a_key_of_pad_that_names_nothing_is_refused(join):
    items = [{"ids": np.ones(2), "inner": {"mask": np.ones(2)}}] * 2
    with pytest.raises(ArgumentError, match=r"pad has the key 'id'.*\['ids', 'inner'\]"):
        join(items, pad={"id": 0})
    with pytest.raises(ArgumentError, match=r"pad\['inner'\] has the key 'ids'"):
        join(items, pad={"inner": {"ids": 0}})
    with pytest.raises(ArgumentError, match=r"pad\['ids'\] has the key 0.*no keys"):
        join(items, pad={"ids": {0: 0}})
    with pytest.raises(ArgumentError, match="no keys"):
        join([np.ones(2)], pad={"ids": 0})


@pytest.mark.parametrize(("pad", "dtype"), [(0, "int64"), (0.0, "float64"), (False, "bool")])
def test_lists_that_are_all_empty_take_the_type_of_the_pad(pad, dtype):
    batch = stack([{"ids": []}, {"ids": []}], pad={"ids": pad}, to="numpy")
    assert (batch["ids"].shape, batch["ids"].dtype) == ((2, 0), dtype)
    assert stack([np.ones(0, "int16"), []], pad=pad).dtype == "int16"
    assert stack([{"words": []}] * 2, pad="") == {"words": [[], []]}


@pytest.mark.parametrize("empty", [[], torch.tensor([]), np.array([])], ids=type)
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    "other", [[1, 2], [[1, 2]], torch.tensor([1, 2]), torch.ones(2, 3).half()], ids=str
)
def test_an_empty_item_takes_the_type_and_rank_of_the_others(empty, place, other):
    items, values = [other], torch.as_tensor(other)
    items.insert(place, empty)
    padded = stack(items, pad=-1, to="torch")
    assert padded.dtype == values.dtype and padded[1 - place].equal(values)
    assert padded[place].equal(torch.full_like(values, -1))
    for axis in (0, -1):
        joined = concat(items, axis=axis, to="torch")
        assert joined.dtype == values.dtype and joined.equal(values)


def test_items_that_are_all_empty_keep_the_type_and_rank_that_one_has():
    batch = stack([torch.tensor([]), torch.zeros(0, 4, dtype=torch.int32)], pad=0)
    assert (batch.shape, batch.dtype) == ((2, 0, 4), torch.int32)
    boxes = torch.ones(1, 4, requires_grad=True)
    concat([torch.tensor([], requires_grad=True), boxes]).sum().backward()
    assert boxes.grad.tolist() == [[1] * 4]


def test_batches_concatenate_to_the_batch_of_all_their_samples():
    samples = [sample(i) for i in range(5)]
    joined, whole = concat([stack(samples[:2]), stack(samples[2:])]), stack(samples)
    assert joined.pop("name") == whole.pop("name")
    torch.testing.assert_close(joined, whole, rtol=0, atol=0)
    assert concat([[1, 2], [], 3]).tolist() == [1, 2, 3]


def test_one_dtype_casts_only_the_leaves_of_its_kind():
    items = [Sample(np.ones(2), 3, np.ones(2, np.uint8))] * 2
    result = stack(items, dtype="float16")
    assert [leaf.dtype for leaf in vars(result).values()] == ["float16", "int64", "uint8"]
    assert stack(items, dtype={"uint8": "int64", "int64": "int8"}).mask.dtype == "int64"
    with pytest.raises(DTypeError, match="casts only complex"):
        stack(items, dtype="complex64")


def test_a_batch_can_be_the_next_ones_out():
    batch = stack([sample(0), sample(1)])
    version = batch["image"]._version
    again = stack([sample(2), sample(3)], out=batch)
    assert again["image"] is batch["image"] and batch["image"]._version > version
    assert batch["label"].tolist() == [2, 3] and again["name"] == ["file 2", "file 3"]


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        ({"a": Sample(np.ones(3), 1)}, LayoutError, r"\['a'\]\.image: items\[1\] has shape"),
        ({"a": Sample(np.ones(2), "1")}, ArgumentTypeError, r"\.weight: items\[1\]: a str"),
        ({"a": Sample(np.ones(2), 1, np.ones(1))}, ArgumentTypeError, r"\.mask: items\[0\]"),
        ({"a": Sample(np.ones(2), 1, {})}, ArgumentTypeError, r"\.mask: items\[1\] has a dict"),
        ({"a": np.ones(2)}, ArgumentTypeError, r"at \['a'\]: items\[1\] has an ndarray"),
        ({"b": 1}, ArgumentError, r"items\[1\] lacks the key 'a'"),
        ({"a": 1, "b": 1}, ArgumentError, r"items\[1\] has the key 'b'"),
        (collections.defaultdict(int, b=1), ArgumentError, "lacks the key 'a'"),
    ],
)
def test_a_mismatch_names_the_item_and_the_path(second, error, message):
    with pytest.raises(error, match=message):
        stack([{"a": Sample(np.ones(2), 1)}, second])


def test_items_whose_contexts_differ_are_refused():
    class Quantized:
        def __init__(self, values, scale):
            self.values, self.scale = values, scale

    interop.register_container(
        Quantized,
        lambda each: ({"values": each.values}, each.scale),
        lambda scale, children: Quantized(children["values"], scale),
    )
    assert stack([Quantized(np.ones(2), 0.5), Quantized(np.ones(2), 0.5)]).scale == 0.5
    with pytest.raises(ArgumentError, match=r"items\[1\] .*context"):
        stack([Quantized(np.ones(2), 0.5), Quantized(np.ones(2), 0.25)])


@pytest.mark.parametrize("registry", ["jax", "torch"])
def test_pytrees_whose_static_fields_differ_are_refused(registry):
    class Quantized:
        def __init__(self, values, scale):
            self.values, self.scale = values, scale

    def take_apart(each):
        return [each.values], each.scale

    if registry == "jax":
        jax.tree_util.register_pytree_node(Quantized, take_apart, lambda s, v: Quantized(*v, s))
    else:
        _pytree.register_pytree_node(Quantized, take_apart, lambda v, s: Quantized(*v, s))
    assert stack([Quantized(np.ones(2), 0.5), Quantized(np.ones(2), 0.5)]).scale == 0.5
    with pytest.raises(ArgumentError, match=r"items\[1\] .*static fields"):
        concat([Quantized(np.ones(2), 0.5), Quantized(np.ones(2), 0.25)])


def test_booleans_stored_as_other_bytes_reach_torch_as_ones():
    odd = np.array([0, 2, 255], np.uint8).view(bool)
    assert stack([odd, odd], to="torch").view(torch.uint8).tolist() == [[0, 1, 1]] * 2


def test_lazy_bits_and_freed_storage_after_the_first_item():
    values = torch.tensor([1 + 2j, 3j])
    assert stack([values, values.conj()]).equal(torch.stack([values, values.conj()]))
    assert stack([values.imag, values.conj().imag]).tolist() == [[2, 3], [-2, -3]]
    freed = torch.ones(2)
    freed.untyped_storage().resize_(0)
    with pytest.raises(interop.InteropError, match=r"items\[1\].*no memory"):
        stack([torch.ones(2), freed])


@pytest.mark.parametrize("join", [stack, concat], ids=["stack", "concat"])
@pytest.mark.parametrize("axis", [0, -1])
def test_gradients_flow_from_torch_to_torch(join, axis):
    def function(a, b):
        return join([torch.ones(1, 1).double(), a, np.ones((2, 2)), b.T, a], axis=axis, pad=3)

    inputs = [torch.rand(shape).double().requires_grad_() for shape in [(2, 3), (1, 3)]]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_gradients_flow_through_a_cast_and_follow_grad_mode():
    weight = torch.nn.Parameter(torch.ones(2))
    result = stack([{"w": weight}, {"w": weight}], dtype="bfloat16")["w"]
    result.mul_(3).sum().backward()
    assert weight.grad.tolist() == [6, 6]
    assert not stack([weight], dtype="int32").requires_grad
    with torch.no_grad():
        assert stack([weight], to="numpy").tolist() == [[1, 1]]
        assert not stack([weight, weight]).requires_grad


def test_out_refuses_to_lose_a_gradient():
    weight, out = torch.ones(2, requires_grad=True), torch.zeros(2, 2)
    with pytest.raises(ReadOnlyError, match="gradients cannot flow"):
        stack([torch.ones(2), weight], out=out)
    with forward_ad.dual_level(), pytest.raises(ReadOnlyError, match="gradients cannot flow"):
        stack([torch.ones(2), forward_ad.make_dual(torch.ones(2), torch.ones(2))], out=out)
    with pytest.raises(ReadOnlyError, match="requires grad"):
        stack([1.0, 2.0], out=weight)
    assert not out.any()
    with torch.no_grad():
        assert stack([weight, weight], out=out).all()


def mapped_from(tensor):
    address = interop.asarray(tensor).data_ptr
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(part, 16) for part in line.split()[0].split("-"))
        if begin <= address < end:
            return line
    raise AssertionError("it is not mapped")


def collate(samples, to):
    batch = stack(samples, to=to, pad=0)
    return batch, "/dev/shm" in mapped_from(batch["ids"]), np.arange(2)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("to", ["torch", "numpy", "interop"])
def test_a_worker_writes_into_shared_memory_which_then_crosses(to):
    samples = [{"ids": np.arange(i), "none": np.ones(0), "name": str(i)} for i in range(1, 5)]
    collate_fn = functools.partial(collate, to=to)
    assert not collate_fn(samples)[1]
    loader = DataLoader(
        samples, 2, num_workers=1, collate_fn=collate_fn, multiprocessing_context="fork"
    )
    (_, first_shared, other), (batch, second_shared, _) = loader
    assert first_shared and second_shared and "/dev/shm" in mapped_from(batch["ids"])
    assert interop.framework_of(batch["ids"]) == to and batch["name"] == ["3", "4"]
    assert batch["ids"].tolist() == [[0, 1, 2, 0], [0, 1, 2, 3]] and other.tolist() == [0, 1]


ODD_ONES = {
    "transposed": lambda t: t.T.contiguous().T,
    "negated": lambda t: torch._neg_view(-t),
    "a view": lambda t: torch.stack([t, t])[1],
    "zero": lambda t: torch._efficientzerotensor(t.shape),
    "inference": torch.inference_mode()(torch.clone),
    "shared": lambda t: t.clone().share_memory_(),
    "a parameter": lambda t: torch.nn.Parameter(t, requires_grad=False),
    "from NumPy": lambda t: torch.from_numpy(t.numpy().copy()),
    "lazily cloned": lambda t: t.clone()._lazy_clone(),
    "another type": lambda t: t.int(),
}


@pytest.mark.parametrize("rows", [2, 2000], ids=["gathered", "viewed"])
@pytest.mark.parametrize("odd", ODD_ONES)
def test_an_unusual_torch_tensor_after_plain_ones(odd, rows):
    plain = torch.arange(2.0 * rows).reshape(rows, 2)
    items = [plain, plain + 1, ODD_ONES[odd](plain + 2)]
    assert stack(items, dtype="float32").equal(torch.stack([item.clone() for item in items]))


def test_small_torch_tensors_that_only_look_alike_are_refused():
    ones = torch.ones(2, dtype=torch.uint8)
    for odd in (ones.view(torch.uint4), ones.to_sparse(), ones.to("meta"), ones.bool(), ones[:1]):
        with pytest.raises(interop.InteropError, match=r"items\[2\]"):
            stack([ones, ones, odd])


def chunked(values, *edges):
    return pa.chunked_array(
        [interop.convert(each, "pyarrow.Array") for each in np.split(values, edges)]
    )


@pytest.mark.parametrize("inner", [(), (2,)], ids=["numbers", "lists"])
@pytest.mark.parametrize(("new_axis", "axis"), [(True, 0), (True, 1), (False, 0), (False, -1)])
def test_arrow_columns_are_read_chunk_by_chunk(new_axis, axis, inner):
    values = [
        np.random.default_rng(rows).random((rows, *inner)) for rows in (30_000, 9, 21_000, 30_001)
    ]
    items = [chunked(values[0], 9000, 9000, 20_000), values[1], chunked(values[2], 9000)]
    items.append(chunked(values[3], 1))
    pool, join = pa.default_memory_pool(), stack if new_axis else concat
    before = pool.total_bytes_allocated()
    result = join(items, axis=axis, pad=-1, to="numpy")
    assert pool.total_bytes_allocated() == before
    assert_same(result, expected(values, new_axis, axis, np.float64, -1))


def test_arrow_chunks_that_cannot_go_in_bands():
    values = np.arange(40_000) % 7
    column = chunked(values, 20_001)
    packed = stack([column, column], axis=1, to="torch", dtype="float4_e2m1fn")
    assert packed.view(torch.uint8).equal(
        stack([values, values], axis=1, to="torch", dtype="float4_e2m1fn").view(torch.uint8)
    )
    uneven = [chunked(values, 20_000 + i) for i in range(50)]
    assert_same(stack(uneven, to="numpy"), np.stack([values] * 50))
    with pytest.raises(interop.InteropError, match=r"items\[1\].*nulls"):
        stack([column, pa.chunked_array([values[1:], [None]])])


def test_a_list_of_tensors_is_never_taken_for_numbers():
    with pytest.raises(ArgumentTypeError, match=r"items\[1\].*nothing but numbers"):
        stack([[1.0], [torch.ones((), requires_grad=True)]], pad=0, to="torch")


@pytest.mark.parametrize(
    "values", [[Path(name) for name in "abcd"], ["a", None, "c", "d"], ["a", "b", "c", None]]
)
def test_batches_of_other_objects_concatenate_row_for_row(values):
    samples = [{"x": np.array(1), "c": value} for value in values]
    assert concat([stack(samples[:2]), stack(samples[2:])])["c"] == values


def test_none_does_not_stand_for_one_row():
    with pytest.raises(ArgumentError, match=r"items\[0\] has None"):
        concat([{"x": np.ones(2), "c": None}, {"x": np.ones(2), "c": ["c", "d"]}])


def test_named_tuples_are_matched_by_name():
    first, second = (collections.namedtuple("Layer", names) for names in ("w b", "b w"))
    batch = stack([first(w=1, b=2), second(w=1, b=2)])
    assert (type(batch), batch.w.tolist(), batch.b.tolist()) == (first, [1, 1], [2, 2])
    interop.copy(filled := second(b=np.ones(2), w=np.ones(2) * 9), batch)
    assert (filled.w.tolist(), filled.b.tolist()) == ([1, 1], [2, 2])


def test_frames_whose_columns_are_in_another_order_are_refused():
    frame = pd.DataFrame({"a": [1], "b": [2]})
    assert concat([frame, frame]).tolist() == [[1, 2], [1, 2]]
    with pytest.raises(ArgumentError, match="another order"):
        concat([frame, frame[["b", "a"]]])
