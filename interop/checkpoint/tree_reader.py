"""Reads the JSON that says how the tensors of a checkpoint nest, and holds its plain values."""

import base64
import json
import struct
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from interop.api import states
from interop.checkpoint import limits
from interop.checkpoint.contents import Selection, Steps, first_few, leaves_of, map_leaves, name_of
from interop.checkpoint.plain_data import expect
from interop.checkpoint.stored import Stored
from interop.checkpoint.unpickling import checked_keys
from interop.errors import FormatError, InteropError, LimitError

VERSION = 1
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_SETS = {"set": set, "frozenset": frozenset}
_BYTES = {"bytes": bytes, "bytearray": bytearray}


class StoredKeys(Stored):
    """The words of JAX's random keys."""

    __slots__ = ("algorithm",)
    algorithm: str


class SavedGenerator:
    """It is made only if it is asked for, since that can need torch, or a GPU."""

    def __init__(self, kind: str, state: object) -> None:
        self.kind, self.state = kind, state


def revived(steps: Steps, saved: object, loaded: Any) -> Any:
    """What was given to `save`, from a leaf of an outline and what has been read for it."""
    try:
        if type(saved) is StoredKeys:
            return states.as_keys(loaded, saved.algorithm)
        if type(saved) is SavedGenerator:
            return states.new_generator(saved.kind, saved.state)
    except MemoryError:
        raise
    except Exception as error:  # Each library refuses a state in its own way.
        raise FormatError(
            f"the random state {name_of(steps)!r} cannot be rebuilt in this process, so leave it "
            f"out: {type(error).__name__}: {error}"
        ) from error
    return loaded


class _Reference:
    """The place of one of the file's tensors."""

    def __init__(self, node: dict[str, Any]) -> None:
        self.name: str = expect(node["name"], str)
        self.variable: str = expect(node.get("tied_to", self.name), str)
        self.algorithm = expect(node["algorithm"], str) if node["type"] == "random_key" else None
        self.scalar = _numpy(node) if node["type"] == "scalar" else None


class Outline:
    """The selected part of a saved tree, before the headers of its tensors have been read."""

    def __init__(self, text: str, names: Collection[str], selection: Selection | None) -> None:
        self._tree, referred = _parse(text)
        if differing := sorted(referred ^ set(names)):
            raise FormatError(
                "another program has changed its tensors since it was saved as a tree "
                f"({first_few(list(map(repr, differing)))}); checkpoint.open gives them by name"
            )
        if selection is not None:
            is_mapping = isinstance(self._tree, dict)
            self._tree = selection.apply(self._tree if is_mapping else dict(enumerate(self._tree)))

    def tensor_names(self) -> list[str]:
        return [leaf.name for _, leaf in leaves_of(self._tree) if type(leaf) is _Reference]

    def around(self, tensors: Mapping[str, Stored], is_as_saved: bool) -> Any:
        """Unless the files are as `save` left them, two names of a tie may differ by now."""
        variables: dict[object, Stored] = {}

        def bind(_: Steps, leaf: object) -> object:
            if type(leaf) is not _Reference:
                return leaf
            if type(stored := tensors[leaf.name]) is not Stored:
                return stored  # A shard in another format may have anything under that name.
            if leaf.algorithm is not None:
                keys = StoredKeys(stored.source, stored.offset, stored.dtype, stored.shape)
                keys.algorithm = leaf.algorithm
                return keys
            if not is_as_saved:
                return stored
            if leaf.scalar is not None:
                return leaf.scalar
            return variables.setdefault((leaf.variable, stored.dtype, stored.shape), stored)

        return map_leaves(self._tree, bind)


def _parse(text: str) -> tuple[Any, set[str]]:
    """The tree, and the names of the tensors that it refers to."""
    try:
        document = json.loads(text)
        if (version := expect(document["version"], int)) != VERSION:
            raise FormatError(
                f"its tree is in format version {version}, and this release reads version "
                f"{VERSION}; upgrade interop, or use checkpoint.open for the tensors alone"
            )
        reader = _Reader()
        return expect(reader.decode(document["tree"], 0, True), dict, list, tuple), reader.names
    except RecursionError:
        raise LimitError("its tree nests too deeply") from None
    except InteropError:
        raise
    except (LookupError, TypeError, ValueError, struct.error) as error:
        why = f"{type(error).__name__}: {str(error)[:200]}"
        raise FormatError(f"the description of its tree is damaged ({why})") from None


class _Reader:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self._count = 0

    def decode(self, node: Any, depth: int, may_refer: bool = False) -> Any:
        if type(node) is list:
            return [self.decode(item, depth + 1, may_refer) for item in self._counted(node, depth)]
        if type(node) is not dict:
            return node
        kind = node["type"]
        if kind in ("tensor", "random_key") or (kind == "scalar" and "name" in node):
            if not may_refer:
                raise ValueError("a tensor stands where only a plain value can")
            self.names.add((reference := _Reference(node)).name)
            return reference
        if kind in _MAPPINGS:
            return self._mapping(node, depth, may_refer)
        if kind == "tuple":
            return tuple(self.decode(expect(node["items"], list), depth, may_refer))
        if kind in _SETS:
            return _SETS[kind](checked_keys(self.decode(expect(node["items"], list), depth)))
        if kind == "generator":
            return SavedGenerator(expect(node["class"], str), self.decode(node["state"], 0))
        return _single_value(node)

    def _counted(self, items: list[Any], depth: int) -> list[Any]:
        if items and depth >= limits.MAX_DEPTH:
            raise limits.too_deep()
        self._count += len(items)
        limits.check_value_count(self._count)
        return items

    def _mapping(self, node: dict[str, Any], depth: int, may_refer: bool) -> Any:
        pairs = self._counted(expect(node["items"], list), depth)
        keys = checked_keys([self.decode(key, depth) for key, _ in pairs])
        values = [self.decode(value, depth + 1, may_refer) for _, value in pairs]
        mapping = _MAPPINGS[node["type"]](dict(zip(keys, values, strict=True)))
        if len(mapping) < len(pairs):
            raise ValueError("a key is given twice")
        if "module_versions" in node:
            vars(expect(mapping, OrderedDict))["_metadata"] = self.decode(
                node["module_versions"], depth
            )
        return mapping


def _single_value(node: dict[str, Any]) -> object:
    kind = node["type"]
    if kind == "int":
        return int(node["hex"], 16)
    if kind == "float":
        return struct.unpack(">d", bytes.fromhex(node["hex"]))[0]
    if kind == "complex":
        return complex(*struct.unpack(">dd", bytes.fromhex(node["hex"])))
    if kind in _BYTES:
        return _BYTES[kind](base64.b64decode(node["base64"], validate=True))
    if kind in ("scalar", "array"):
        return _numpy(node)
    raise ValueError(f"the type {kind!r} is unknown")


def _numpy(node: dict[str, Any]) -> Any:
    name = expect(node["dtype"], str)
    if name not in np.sctypeDict or np.dtype(name).kind not in "biufc":
        raise ValueError(f"{name!r} is not a type of number")
    data = base64.b64decode(node["base64"], validate=True)
    values = np.frombuffer(data, np.dtype(name).newbyteorder("<")).astype(name)
    return values.reshape(node["shape"]) if node["type"] == "array" else values.reshape(())[()]
