"""The leaves that are not tensors, in a `copy` between trees: step counts, names and settings."""

import copy
import datetime
from collections.abc import Callable, Hashable
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np

from interop.api.native import convert, source_view
from interop.core.native import DType
from interop.errors import a_type
from interop.routing import labels
from interop.routing.slots import Slots
from interop.routing.trees import Leaf, Path, leaves_by_name

_SINGLE = (
    *(type(None), Number, np.generic, str, bytes, bytearray, range, slice, Enum, PurePath),
    *(datetime.date, datetime.time, datetime.timedelta, DType, np.dtype),
)
_MOST_NESTED = 32


def is_plain_value(value: object, depth: int = 0) -> bool:
    """Whether it is data with no tensor in it, for which an equal value can stand."""
    if isinstance(value, list | tuple | set | frozenset) and not hasattr(value, "_fields"):
        return depth < _MOST_NESTED and all(is_plain_value(each, depth + 1) for each in value)
    return isinstance(value, _SINGLE)


def is_blank(leaf: Leaf) -> bool:
    """None and empty lists say that there is nothing, so they need no partner."""
    return leaf.value is None or (isinstance(leaf.value, list | tuple) and not leaf.value)


def named_leaves(tree: object) -> dict[str, Leaf]:
    """A list of plain values is one leaf, so that a longer one can take its place."""

    def is_whole(node: object) -> bool:
        return node is not tree and (is_plain_value(node) or labels.is_non_tensor_data(node))

    return leaves_by_name(tree, is_whole)


def split_like(leaves: dict[str, Leaf], others: dict[str, Leaf]) -> dict[str, Leaf]:
    """The same leaves, with a list in pieces where the other tree has names for its elements."""
    if not any(isinstance(leaf.value, list | tuple) for leaf in leaves.values()):
        return leaves
    prefixes = {name[:at] for name in others for at, letter in enumerate(name) if letter == "."}
    split: dict[str, Leaf] = {}
    waiting = list(reversed(leaves.items()))
    while waiting:
        name, leaf = waiting.pop()
        if isinstance(leaf.value, list | tuple) and name in prefixes and name not in others:
            pieces = [
                (f"{name}.{i}", Leaf(each, None, Path(leaf.path, i, False)))
                for i, each in enumerate(leaf.value)
            ]
            waiting += reversed(pieces)
        else:
            split[name] = leaf
    return split


class PlainFill:
    """The plain values that one copy will put in its destination."""

    def __init__(self, tree: object, stream: object) -> None:
        self._slots, self._stream = Slots(tree), stream
        self._puts: list[Callable[[], None]] = []
        self._planned: dict[Hashable, tuple[str, object]] = {}
        self.misfits: list[str] = []
        self.conflicts: list[str] = []
        self.obstacles: dict[str, str] = {}  # By name: why a leaf with a partner is not filled.

    def add(self, name: str, destination: Leaf, source: Leaf) -> bool:
        """Whether the destination will have the source's value."""
        old, new, path = destination.value, source.value, destination.path
        assert path is not None
        if not is_plain_value(old):
            if not _are_equal(old, new):
                self.obstacles[name] = f"{a_type(old)} is not a container or a plain value"
            return name not in self.obstacles
        if source.framework is not None and not isinstance(new, np.generic):
            if not isinstance(old, Number | np.generic):
                self.obstacles[name] = f"a tensor cannot fill {a_type(old)}"
                return False
            if (view := source_view(new, self._stream)).shape != ():
                self.misfits.append(f"{name} is {view.shape}, and must be ()")
                return True
            new = convert(view, "numpy", stream=self._stream)[()]
        if isinstance(new, np.generic) and type(old) in (bool, int, float, complex):
            new = new.item()
        if not is_plain_value(new):
            self.obstacles[name] = f"{a_type(new)} is not a plain value"
            return False
        place = id(self._slots.holder(path)), path.key
        other, planned = self._planned.setdefault(place, (name, new))
        if not _are_equal(planned, new):
            self.conflicts.append(f"{other} and {name}")
        if _are_equal(old, new):
            return True
        if (put := self._slots.writer(path, copy.deepcopy(new))) is None:
            self.obstacles[name] = (
                f"its {type(self._slots.holder(path)).__name__} cannot be changed"
            )
            return False
        self._puts.append(put)
        return True

    def write(self) -> None:
        for put in self._puts:
            put()


def _are_equal(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if labels.is_non_tensor_data(a):
        a, b = a.tolist(), b.tolist()
    try:
        return bool(a == b or (isinstance(a, float) and a != a and b != b))
    except (TypeError, ValueError, RuntimeError):  # Arrays have no single truth.
        return False
