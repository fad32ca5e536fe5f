"""Static arguments: the values that a compiled graph holds as constants."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from interop.errors import ArgumentTypeError, a_type
from interop.routing.trees import flatten

# `repr` tells any two of these apart, even 1 from True, and 0.0 from -0.0.
PLAIN = frozenset((bool, int, float, complex, str, bytes, type(None)))


def objects_in(value: Any) -> Iterator[Any]:
    """All that is not plain, within lists, tuples and dicts."""
    if type(value) in (list, tuple, dict):
        for item in value.items() if type(value) is dict else value:
            if type(item) not in PLAIN:
                yield from objects_in(item)
    elif type(value) not in PLAIN:
        yield value


def key_of(value: Any) -> Hashable:
    """Equal for two static values only if one can stand in for the other."""
    return repr(value), *objects_in(value)


def is_tensor(value: object) -> bool:
    leaves = flatten([value], is_leaf=lambda node: node is value)[0]
    return leaves[0].framework is not None


def holds_tensors(value: object) -> bool:
    """NumPy's scalars do not count, since they can be static."""
    leaves = flatten([value])[0]
    return any(leaf.framework and not isinstance(leaf.value, np.generic) for leaf in leaves)


def snapshot(value: Any, name: str) -> Any:
    """A static argument, in new containers: the caller may go on to change its own."""
    if type(value) in PLAIN:
        return value
    if type(value) in (list, tuple):
        return type(value)([snapshot(item, name) for item in value])
    if type(value) is dict:
        return {key: snapshot(item, name) for key, item in value.items()}
    if holds_tensors(value):
        raise ArgumentTypeError(
            f"{name} holds a tensor, but keyword arguments are static and get no gradient; "
            "pass tensors by position"
        )
    check_hashable(value, name)
    return value


def check_hashable(value: object, name: str) -> None:
    try:
        hash(value)
    except TypeError:
        raise ArgumentTypeError(
            f"{name} is static (a compile-time constant), so it must be hashable, and "
            f"{a_type(value)} is not"
        ) from None
