"""Puts a plain value in the place of a tree's leaf, where its container can be changed."""

import dataclasses
from collections.abc import Callable, MutableMapping, MutableSequence
from functools import partial
from operator import getitem, setitem
from typing import Any

from interop.routing.cloning import Children
from interop.routing.containers import container_of
from interop.routing.trees import Path


class Slots:
    """The places of one tree's leaves."""

    def __init__(self, tree: object) -> None:
        self._nodes, self._again = _Nodes(tree), _Nodes(tree)

    def holder(self, path: Path) -> Any:
        """The container that the path's last key belongs to."""
        return self._nodes.at(path.parent)

    def writer(self, path: Path, value: object) -> Callable[[], None] | None:
        """A function that puts `value` there, or None if that cannot be done."""
        holder, old = self.holder(path), self._nodes.at(path)
        # A container may make the containers inside it anew each time that it is read.
        if holder is self._again.at(path.parent) and (put := _setter(holder, path, old)):
            return partial(put, holder, path.key, value)
        if type(old) is list and isinstance(value, list | tuple) and old is self._again.at(path):
            return partial(old.__setitem__, slice(None), value)
        return None


class _Nodes:
    def __init__(self, tree: object) -> None:
        self._tree = tree
        self._children: dict[Path | None, Children] = {}

    def at(self, path: Path | None) -> Any:
        if path is None:
            return self._tree
        if path.parent not in self._children:
            container = container_of(parent := self.at(path.parent))
            assert container is not None
            self._children[path.parent] = container.flatten(parent)[0]
        return self._children[path.parent][path.key]


def _setter(holder: Any, path: Path, old: object) -> Callable[[Any, Any, Any], None] | None:
    get: Callable[[Any, Any], object]
    put: Callable[[Any, Any, Any], None]
    if isinstance(holder, MutableMapping | MutableSequence):
        get, put = getitem, setitem
    elif path.is_field or dataclasses.is_dataclass(holder):
        get, put = getattr, setattr
    else:
        return None
    # Frozen classes have no common mark, so this writes the value that is there already.
    key: Any = path.key
    try:
        if get(holder, key) is not old:
            return None
        put(holder, key, old)
    except Exception:  # The class's own code may refuse in any way.
        return None
    return put
