"""Splits a tree into named tensors, and JSON for all the rest. docs/checkpoint-format.md has it."""

import base64
import json
import math
import struct
import zlib
from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping, Sequence, ValuesView
from typing import Any, NamedTuple

import numpy as np

from interop.api import states
from interop.api.native import source_or_shards
from interop.api.states import Leaf, Path
from interop.api.types import Tensor
from interop.checkpoint import limits
from interop.checkpoint.tree_reader import VERSION
from interop.checkpoint.unpickling import checked_keys
from interop.errors import ArgumentTypeError, FormatError, a_type, locate

_LARGEST_PLAIN_INTEGER = 1 << 53  # Most readers of JSON would round a larger one.
_MAPPINGS: dict[type, str] = {dict: "dict", OrderedDict: "ordered_dict", Counter: "counter"}
Node = dict[str, Any]


class SplitTree(NamedTuple):
    tensors: dict[str, Any]
    structure: str | None  # None if the tree is just `tensors`.
    checksums: dict[str, int]  # Of the plain values by name, for ranks to compare.
    is_as_saved: bool = True  # Whether what the structure says of the tensors' values is so.


def split_tree(tree: object) -> SplitTree:
    if states.container_of(tree) is None:
        advice = "its state_dict()" if hasattr(tree, "state_dict") else "a dict"
        raise ArgumentTypeError(f"{a_type(tree)} is not a container; pass {advice}")
    writer = _Writer()
    root = writer.encode(Leaf(tree, None, None), 0)
    tensors = writer.name_tensors()
    is_flat = type(tree) is dict and all(
        node == {"type": "tensor", "name": key} for key, node in root["items"]
    )
    document = {"version": VERSION, "tree": root}
    text = None if is_flat else json.dumps(document, separators=(",", ":"))
    return SplitTree(tensors, text, writer.checksums)


class _Writer:
    def __init__(self) -> None:
        self.checksums: dict[str, int] = {}
        self._tensors: list[tuple[Node, Any, Path | None]] = []
        self._count = 0

    def name_tensors(self) -> dict[str, Any]:
        """Only now is it known which dotted names clash."""
        names = states.unique_names(path for _, _, path in self._tensors)
        tensors: dict[str, Any] = {}
        first_names: dict[Hashable, str] = {}
        for name, (node, tensor, _) in zip(names, self._tensors, strict=True):
            try:
                if name in tensors:
                    raise ArgumentTypeError(
                        "two tensors have this name once their nested keys are joined with dots; "
                        "change one of the keys"
                    )
                source = source_or_shards(tensor)  # Only once, since reading may be the work.
                tie = states.tie_of(source) if node["type"] == "tensor" else None
            except Exception as error:
                locate(error, f"at {name!r}")
                raise
            node["name"], tensors[name] = name, source if isinstance(source, Tensor) else tensor
            if tie is not None and (first := first_names.setdefault(tie, name)) != name:
                node["tied_to"] = first
        return tensors

    def encode(self, leaf: Leaf, depth: int) -> Any:
        value, framework, path = leaf
        if framework is not None and not isinstance(value, bytearray | np.complex128):
            return self._tensor(value, path)
        is_whole = states.is_numpy_state(value) or _is_list_of_numbers(value)
        try:
            children = None if is_whole else states.children_of(value, path)
            if children is None:
                node = self._plain(value, depth)
                self._note(path, node)
                return node
            self._enter(len(children), depth)
            keys = [child.path.key for child in children if child.path]
            is_sequence = isinstance(value, Sequence | ValuesView) and keys == [*range(len(keys))]
            if is_sequence and hasattr(value, "_fields"):  # A named tuple with no fields.
                is_sequence = False
            encoded_keys = [] if is_sequence else [self._key(key, depth) for key in keys]
        except Exception as error:
            if path is not None:
                locate(error, f"at {states.name_of(path)!r}")
            raise
        nodes = [self.encode(child, depth + 1) for child in children]
        if path and keys and type(keys[0]) is states.Unnamed:  # Such as a variable of Flax.
            return nodes[0]
        if is_sequence:
            return {"type": "tuple", "items": nodes} if isinstance(value, tuple) else nodes
        return self._mapping(value, list(zip(encoded_keys, nodes, strict=True)), depth)

    def _note(self, path: Path | None, node: object) -> None:
        name = states.name_of(path)
        self.checksums[name] = zlib.crc32(json.dumps(node).encode(), self.checksums.get(name, 0))

    def _enter(self, count: int, depth: int) -> None:
        """What `load` would refuse is not saved."""
        if count and depth >= limits.MAX_DEPTH:
            raise ArgumentTypeError(
                f"containers are nested more than {limits.MAX_DEPTH} deep, or one holds itself"
            )
        self._count += count
        limits.check_value_count(self._count)

    def _tensor(self, value: Any, path: Path | None) -> Node:
        node: Node = {"type": "tensor"}
        if isinstance(value, np.number | np.bool_):
            node = _numpy(value)
        elif states.is_key(value):
            node = {"type": "random_key", "algorithm": states.key_algorithm(value)}
            value = states.key_data(value)
        self._tensors.append((node, value, path))
        return node

    def _mapping(self, value: object, items: list[tuple[Any, Any]], depth: int) -> Node:
        node: Node = {"type": _MAPPINGS.get(type(value), "dict"), "items": items}
        if type(value) is OrderedDict and (versions := vars(value).get("_metadata")) is not None:
            node["module_versions"] = self._plain(versions, depth)
        return node

    def _key(self, key: object, depth: int) -> Any:
        if isinstance(key, states.Unnamed):
            return str(key)
        try:
            return self._plain(checked_keys([key])[0], depth)
        except (ArgumentTypeError, FormatError):
            raise ArgumentTypeError(
                f"the key {key!r} cannot be saved; use text, a number or a short tuple of those"
            ) from None

    def _plain(self, value: Any, depth: int) -> Any:
        """A value that goes into the JSON whole, with any NumPy arrays in it."""
        cls = type(value)
        if value is None or cls in (bool, str):
            return value
        if cls is int:
            is_small = abs(value) <= _LARGEST_PLAIN_INTEGER
            return value if is_small else {"type": "int", "hex": hex(value)}
        if cls is float:
            is_finite = math.isfinite(value)
            return value if is_finite else {"type": "float", "hex": struct.pack(">d", value).hex()}
        if cls is complex:
            return {"type": "complex", "hex": struct.pack(">dd", value.real, value.imag).hex()}
        if cls in (bytes, bytearray):
            return {"type": cls.__name__, "base64": base64.b64encode(value).decode()}
        if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufc":
            return _numpy(value)
        if cls in (list, tuple, set, frozenset):
            self._enter(len(value), depth)
            if cls in (set, frozenset):  # Their order differs from one process to the next.
                items = sorted((self._key(item, depth) for item in value), key=json.dumps)
            else:
                items = [self._plain(item, depth + 1) for item in value]
            return items if cls is list else {"type": cls.__name__, "items": items}
        if isinstance(value, Mapping) and cls in _MAPPINGS:
            self._enter(len(value), depth)
            pairs = [(self._key(k, depth), self._plain(v, depth + 1)) for k, v in value.items()]
            return self._mapping(value, pairs, depth)
        if kind := states.generator_kind(value):
            state = states.generator_state(value)
            try:
                states.new_generator(kind, state)
            except ValueError as error:
                raise ArgumentTypeError(f"this generator cannot be saved: {error}") from None
            return {"type": "generator", "class": kind, "state": self._plain(state, 0)}
        advice = "save its state_dict()" if hasattr(cls, "state_dict") else _ADVICE
        raise ArgumentTypeError(
            f"a {cls.__name__} is not a tensor, a container or a plain value; {advice}"
        )


_ADVICE = "turn it into text or numbers, name its class in register_container, or leave it out"


def _is_list_of_numbers(value: Any) -> bool:
    """Such as a history of losses, which can be long."""
    return type(value) in (list, tuple) and {*map(type, value)} <= {int, float}


def _numpy(value: Any) -> Node:
    data = base64.b64encode(value.astype(value.dtype.newbyteorder("<")).tobytes()).decode()
    node = {"type": "scalar", "dtype": value.dtype.name, "base64": data}
    return node | {"type": "array", "shape": value.shape} if type(value) is np.ndarray else node
