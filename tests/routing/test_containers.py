"""Containers of users' own classes."""

import argparse
import collections
import dataclasses
import os
import types
from collections.abc import Mapping

import numpy as np
import pytest

import interop
from interop.transfer import prefetch


def halved(tree):
    return interop.convert(tree, "numpy", dtype="float16")


class Mirrored(dict):
    def __init__(self, **values):
        self.store = {}
        for key, value in values.items():
            self[key] = value

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        self.store[key] = value

    def __getitem__(self, key):
        return self.store[key]


class Folded(Mapping):
    def __init__(self, **values):
        self.pairs = {key.upper(): (key, value) for key, value in values.items()}

    def __getitem__(self, key):
        return self.pairs[key.upper()][1]

    def __iter__(self):
        return (key for key, _ in self.pairs.values())

    def __len__(self):
        return len(self.pairs)


class Hidden(Mirrored):
    """Its second store is in an object that a clone would share."""

    def __init__(self, **values):
        self.inner = types.SimpleNamespace(store={})
        for key, value in values.items():
            self[key] = value

    store = property(lambda self: self.inner.store)


class Closing(Folded):
    def __del__(self):
        self.pairs.clear()


@dataclasses.dataclass
class OwnCopy:
    x: object

    def __copy__(self):
        return self

    def __getitem__(self, key):
        return getattr(self, key)


KEYED = {
    Mirrored: Mirrored,
    Folded: Folded,
    OwnCopy: OwnCopy,
    collections.UserDict: collections.UserDict,
    collections.Counter: collections.Counter,
    lambda **values: collections.ChainMap({}, values): collections.ChainMap,
    lambda **values: types.MappingProxyType(values): types.MappingProxyType,
    Hidden: dict,
    Closing: dict,
}


@pytest.mark.parametrize(("make", "cls"), KEYED.items())
def test_the_result_is_converted_and_the_source_is_unchanged(make, cls):
    leaf = np.ones(2)
    source = make(x=leaf)
    (result,) = halved([source])
    assert type(result) is cls and result["x"].dtype == np.float16
    del result
    assert source["x"] is leaf


def test_writing_to_a_result_does_not_reach_the_sources_second_store():
    source = Mirrored(x=np.ones(1))
    halved(source)["y"] = 1
    assert list(source.store) == ["x"]


@pytest.mark.parametrize("cls", [types.SimpleNamespace, argparse.Namespace])
def test_namespaces(cls):
    source = cls(x=np.ones(1), inner=cls(y=np.ones(1)), step=3)
    result = halved(source)
    assert (type(result), result.inner.y.dtype, result.step) == (cls, np.float16, 3)
    assert source.x.dtype == source.inner.y.dtype == np.float64


def test_sequences():
    leaf = np.ones(1)
    queue, listed, values = halved(
        [collections.deque([leaf], 3), collections.UserList([leaf]), {"a": leaf}.values()]
    )
    assert (queue.maxlen, type(listed), type(values)) == (3, collections.UserList, list)
    assert queue[0].dtype == listed[0].dtype == values[0].dtype == np.float16


def test_what_holds_no_tensor_passes_through():
    others = [os.environ, Closing(a=[1]), range(10**12), collections.UserString("text"), {1}]
    *passed, _ = halved([*others, np.ones(1)])
    assert all(after is before for after, before in zip(passed, others, strict=True))


@pytest.mark.parametrize("cls", [types.SimpleNamespace, Mirrored, Folded, OwnCopy])
def test_a_reused_container_gives_each_of_its_values(cls):
    def batches():
        values = np.zeros(1)
        batch = cls(x=values)
        for step in range(3):
            values[0] = step
            yield {"batch": batch}

    get = getattr if cls is types.SimpleNamespace else cls.__getitem__
    items = list(prefetch(batches(), "numpy"))
    assert [get(item["batch"], "x")[0] for item in items] == [0, 1, 2]


def test_a_registered_class_is_walked_even_if_it_looks_like_a_tensor():
    class Scaled:
        def __init__(self, values, scale):
            self.values, self.scale = values, scale

        __array_interface__ = property(lambda self: self.values.__array_interface__)

    class Child(Scaled):
        pass

    source = Child(np.ones(1, complex), 2)
    assert type(interop.convert(source, "numpy")) is np.ndarray
    interop.register_container(
        Scaled,
        lambda obj: ({"values": obj.values}, (type(obj), obj.scale)),
        lambda context, children: context[0](children["values"], context[1]),
    )
    result = interop.convert(source, "numpy", dtype="complex64")
    assert (type(result), result.values.dtype, result.scale) == (Child, np.complex64, 2)
    with pytest.raises(TypeError, match=r"at \[0\]\['values'\]: casting"):
        interop.convert([source], "numpy", dtype={complex: float})


def test_a_bad_registration_is_named():
    class Box:
        pass

    with pytest.raises(TypeError, match="a class and two functions"):
        interop.register_container(Box(), len, len)
    with pytest.raises(ValueError, match="dict cannot be registered"):
        interop.register_container(dict, len, len)
    interop.register_container(Box, lambda box: ([], None), len)
    with pytest.raises(TypeError, match="flatten function of Box must return"):
        halved([Box()])
