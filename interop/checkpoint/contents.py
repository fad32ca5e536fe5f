"""What the headers of a checkpoint say: plain containers around Stored tensors and plain data."""

import difflib
from argparse import Namespace
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from interop.checkpoint import limits
from interop.checkpoint.files import File
from interop.checkpoint.paths import Named
from interop.checkpoint.stored import Stored, Unreadable
from interop.errors import ArgumentTypeError, MissingKeyError

Steps = tuple[Hashable, ...]
Keys = str | Iterable[str] | Callable[[str], object]

DROP = object()
_CONTAINERS = (dict, list, tuple, Namespace)


@dataclass
class Contents:
    tree: Any
    files: list[File]
    stored_bytes: int  # With compressed members at their full size.
    metadata: dict[str, str] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)  # In a shard, and not in the index.
    structure: str | None = None  # How `save` was given the tensors, if not as a flat dict.
    is_as_saved: bool = False  # Whether `save` wrote that, and no other program has since.

    @property
    def path(self) -> Named:
        return self.files[0].path

    def leaves(self) -> list[tuple[Steps, Any]]:
        return leaves_of(self.tree)

    def as_dict(self) -> dict[Any, Any]:
        """A lone tensor is named after its file."""
        if isinstance(self.tree, dict):
            return self.tree
        if isinstance(self.tree, _CONTAINERS):
            return dict(_items(self.tree))
        return {self.path.stem: self.tree}

    def are_shards_replaced(self) -> bool:
        """Whether it is sharded, and a save has taken the place of its index."""
        return len(self.files) > 1 and self.files[0].is_replaced()

    def release(self) -> None:
        for file in self.files:
            file.release()


def is_entry(value: object) -> bool:
    return isinstance(value, Stored | Unreadable)


def name_of(steps: Steps) -> str:
    return ".".join(map(str, steps))


def _items(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, Namespace):
        return vars(node).items()
    return node.items() if isinstance(node, dict) else enumerate(node)


def map_leaves(tree: object, change: Callable[[Steps, Any], object]) -> Any:
    """New containers around what `change` makes of each leaf, and of each empty container.

    One that becomes DROP is left out, as is a container with nothing left. A list keeps the places
    of its other items, with None. Unlike `trees.flatten`, this bounds what a file can make it do.
    """
    return _Walk(change).visit(tree, ())


class _Walk:
    """Not a closure, whose cycle would keep every result until the collector ran."""

    def __init__(self, change: Callable[[Steps, Any], object]) -> None:
        self._change, self._count = change, 0

    def visit(self, node: Any, steps: Steps) -> object:
        if not isinstance(node, _CONTAINERS) or not (items := list(_items(node))):
            return self._change(steps, node)
        if len(steps) == limits.MAX_DEPTH:
            raise limits.too_deep()
        self._count += len(items)
        limits.check_value_count(self._count)
        children = {key: self.visit(child, (*steps, key)) for key, child in items}
        kept = {key: child for key, child in children.items() if child is not DROP}
        if not kept:
            return DROP
        if isinstance(node, Namespace):
            vars(result := Namespace()).update(kept)
            return result
        if not isinstance(node, dict):
            return type(node)(map(kept.get, children))
        mapping = type(node)(kept)
        if hasattr(node, "_metadata"):
            vars(mapping)["_metadata"] = node._metadata
        return mapping


def leaves_of(tree: object) -> list[tuple[Steps, Any]]:
    leaves: list[tuple[Steps, Any]] = []
    map_leaves(tree, lambda steps, leaf: leaves.append((steps, leaf)))
    return leaves


class Selection:
    """The `keys` of `load`."""

    def __init__(self, keys: Keys) -> None:
        self._test = keys if callable(keys) else None
        names = () if callable(keys) else [keys] if isinstance(keys, str) else keys
        listed = list(names) if isinstance(names, Iterable) else [names]
        if not all(isinstance(name, str) for name in listed):
            raise ArgumentTypeError("keys is a list of names, or a function that tests a name")
        self._names = dict.fromkeys(listed)

    def apply(self, tree: object) -> Any:
        found, seen = set(), []

        def keep(steps: Steps, leaf: object) -> object:
            seen.append(name := name_of(steps))
            if self._test is not None:
                return leaf if self._test(name) else DROP
            ends = range(1, len(steps) + 1)
            matches = {name_of(steps[:end]) for end in ends} & self._names.keys()
            found.update(matches)
            return leaf if matches else DROP

        selected = map_leaves(tree, keep)
        if absent := [name for name in self._names if name not in found]:
            raise no_such_keys(absent, seen)
        return {} if selected is DROP else selected


def first_few(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)


def no_such_keys(absent: list[Any], names: Iterable[object]) -> MissingKeyError:
    shown = first_few(list(map(repr, absent)))
    some = [str(name) for name, _ in zip(names, range(2000), strict=False)]
    close = difflib.get_close_matches(str(absent[0]), some, 1)
    return MissingKeyError(f"there is no {shown}" + "".join(f"; there is {n!r}" for n in close))
