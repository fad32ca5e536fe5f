import collections
import dataclasses
import sys
import typing

import numpy as np
import pytest

import interop


class Pair(typing.NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    images: object
    name: str = "train"


def halved(tree):
    return interop.convert(tree, "numpy", dtype="float16")


def test_containers_keep_their_types_and_other_leaves_pass_through():
    leaf, other = np.ones(2), object()
    tree = collections.OrderedDict(
        pair=Pair(leaf, [leaf, (leaf,)]),
        batch=Batch(leaf),
        lazy=collections.defaultdict(list, a=leaf),
        rest=[None, "text", b"bytes", 3, 2.5, other, Batch],
    )
    result = halved(tree)
    half = result["pair"].first
    assert half.dtype == np.float16 and tree["pair"].first is leaf
    assert [type(value) for value in (result, *result.values())] == [
        type(value) for value in (tree, *tree.values())
    ]
    assert result["pair"].second[1][0] is result["batch"].images is result["lazy"]["a"] is half
    assert (result["batch"].name, result["lazy"].default_factory) == ("train", list)
    assert result["rest"] == tree["rest"]


def test_tied_tensors_stay_tied_and_different_views_do_not():
    weight = np.arange(4.0).reshape(2, 2)
    first, tied, transposed, bits = halved([weight, weight.view(), weight.T, weight.view("i8") * 0])
    assert first is tied
    assert transposed.tolist() == weight.T.tolist() and not bits.any()


def test_temporaries_at_one_address_are_not_taken_for_tied():
    assert [int(x) for x in halved([np.float32(i) for i in range(50)])] == list(range(50))


def test_explain_gives_a_route_for_each_tensor():
    routes = interop.explain({"a": np.ones(2), "b": [np.ones(2, ">f4")], "c": 1}, "numpy")
    assert (routes["a"].copies, routes["b"][0].copies, routes["c"]) == (False, True, 1)


def test_an_error_names_the_path_of_its_leaf():
    with pytest.raises(TypeError, match=r"at \['x'\]\[1\]\.images: casting complex128"):
        tree = {"x": [np.ones(1), Batch(np.ones(1, complex))]}
        interop.convert(tree, "numpy", dtype={complex: "float16"})


def test_cyclic_and_over_deep_containers_are_refused():
    cycle, deep = [], []
    cycle.append({"again": cycle})
    for _ in range(100_000):
        deep = [deep]
    with pytest.raises(ValueError, match="holds itself"):
        halved(cycle)
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        halved(deep)


@pytest.mark.parametrize("dtype", [None, "string", "variant"])
def test_a_list_that_holds_itself_twice_is_refused_before_it_is_expanded(dtype):
    class Counted(list):
        walks = 0

        def __iter__(self):
            self.walks += 1
            assert self.walks < 1000
            return super().__iter__()

    cycle = Counted()
    cycle += [cycle, cycle]
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        interop.asarray(cycle, dtype=dtype)


def test_a_container_that_is_reached_many_ways_is_walked_once():
    tree = [np.ones(1)]
    for _ in range(80):
        tree = [tree, tree]
    result = halved(tree)
    assert result[0] is result[1]


def test_what_is_no_tree_is_refused():
    with pytest.raises(TypeError, match="a set is neither a tensor nor"):
        halved({1})


class OwnAttributes(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.__dict__ = self


class Lenient(dict):
    __getattr__ = dict.get


class Strict(dict):
    __getattr__ = dict.__getitem__


class Frozen(Strict):
    def __setitem__(self, key, value):
        raise TypeError("immutable")


@pytest.mark.parametrize("cls", [OwnAttributes, Lenient, Strict, Frozen])
def test_an_attribute_dict_gives_the_new_tensor_both_ways(cls):
    tree = cls(x=np.ones(1))
    result = halved(tree)
    assert type(result) is cls and result.x is result["x"]
    assert (result.x.dtype, tree.x.dtype) == (np.float16, np.float64)


def test_a_tuple_with_its_own_constructor_keeps_its_items_and_attributes():
    class Vector(tuple):
        def __new__(cls, *items):
            return super().__new__(cls, items)

    tree = Vector(np.ones(1), 2)
    tree.unit = "m"
    result, version = halved([tree, sys.version_info])
    assert (type(result), result[0].dtype, result[1], result.unit) == (Vector, np.float16, 2, "m")
    assert version is sys.version_info


def test_the_stride_of_a_unit_axis_does_not_untie():
    row = np.ones((1, 4))
    first, second = halved([row, row[0][None]])
    assert first is second


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("bfloat16", ["bfloat16", "int64", "uint8", "bool", "complex128"]),
        ("int32", ["float32", "int32", "int32", "bool", "complex128"]),
        ("complex64", ["float32", "int64", "uint8", "bool", "complex64"]),
    ],
)
def test_one_dtype_casts_only_the_leaves_of_its_kind(dtype, expected):
    tree = [np.ones(1, name) for name in ("float32", "int64", "uint8", "bool", "complex128")]
    assert [leaf.dtype.name for leaf in interop.convert(tree, "numpy", dtype=dtype)] == expected
    assert interop.convert(tree[1], "numpy", dtype=dtype).dtype.name == dtype


@pytest.mark.parametrize("function", [interop.convert, interop.explain])
def test_a_dtype_that_would_cast_no_leaf_is_refused_with_the_mapping_form(function):
    with pytest.raises(TypeError, match=r"dtype=\{'uint8': 'float16'\}"):
        function({"image": np.ones(1, np.uint8)}, "numpy", dtype="float16")
    assert function({"name": "x"}, "numpy", dtype="float16") == {"name": "x"}
