"""The containers that trees are made of, and how each is taken apart and made again."""

import dataclasses
import operator
import sys
from collections import UserString, deque
from collections.abc import Callable, Hashable, Mapping, Sequence, ValuesView
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

from interop.routing.cloning import SCALARS, Children, Template
from interop.routing.native import framework_of


class Container(NamedTuple):
    """`flatten` gives an object's children by key, and all else that `unflatten` needs.

    That context must not change with the object, which its owner may go on to reuse.
    """

    flatten: Callable[[Any], tuple[Children, Any]]
    unflatten: Callable[[Any, Children], Any]
    has_fields: bool = False  # Whether a path shows its keys as `.key`, and not as `[key]`.
    may_pass: bool = False  # Whether one that holds no tensor passes through as it is.
    compares_context: bool = False  # Whether those that are joined need equal contexts.


_registered: dict[type, Container] = {}
_finders: list[Callable[[object], Container | None]] = []
_NOT_WALKED = (str, bytes, bytearray, memoryview, range, UserString, type)


def add_container(cls: type, container: Container) -> None:
    _registered[cls] = container


def add_finder(find: Callable[[object], Container | None]) -> None:
    """`find(obj)` is asked about each object that is no dict, list or tuple."""
    _finders.append(find)


def container_of(node: object) -> Container | None:
    cls = type(node)
    if (plain := _PLAIN.get(cls)) or cls in SCALARS:
        return plain
    for base in cls.__mro__ if _registered else ():
        if base in _registered:
            return _registered[base]
    if issubclass(cls, dict | list | tuple):
        if issubclass(cls, tuple) and _has_names(node):
            return _NAMED_TUPLE
        return _DICT if issubclass(cls, dict) else _LIST if issubclass(cls, list) else _TUPLE
    if isinstance(node, _NOT_WALKED):
        return None
    if isinstance(node, dict | list | tuple) and hasattr(node, "__wrapped__"):
        return _behind_proxy(node.__wrapped__)
    for find in _finders:
        if found := find(node):
            return found
    return _standard_container(node)


def _has_names(node: Any) -> bool:
    names = getattr(type(node), "_fields", None)
    return isinstance(names, tuple) and len(set(names)) == len(node)


def _standard_container(node: object) -> Container | None:
    if dataclasses.is_dataclass(node) or hasattr(type(node), "__attrs_attrs__"):
        return _RECORD
    if isinstance(node, (SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", ()))):
        return _NAMESPACE
    if isinstance(node, MappingProxyType):
        return _MAPPING_PROXY
    if isinstance(node, Mapping):
        return _MAPPING
    if isinstance(node, ValuesView):
        return _VALUES
    return _LIST if isinstance(node, deque) else _SEQUENCE if isinstance(node, Sequence) else None


def _behind_proxy(wrapped: object) -> Container | None:
    """tf.Module keeps its dicts and tuples in proxies that pass for them."""
    inner = container_of(wrapped)
    return inner and inner._replace(flatten=lambda node: inner.flatten(node.__wrapped__))


def as_list(children: Children) -> list[Any]:
    return list(children.values())


def _items(node: Any) -> Children:
    return dict(node.items())


def _elements(node: Any) -> Children:
    return dict(enumerate(node))


def _fields(node: Any) -> Children:
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else node.__attrs_attrs__
    declared: Children = {f.name: getattr(node, f.name) for f in fields if hasattr(node, f.name)}
    # `__post_init__` or a cached property may have added tensors.
    return declared | {
        name: value
        for name, value in getattr(node, "__dict__", {}).items()
        if name not in declared and not isinstance(value, (*SCALARS, type)) and framework_of(value)
    }


def _cloned(
    children_of: Callable[[Any], Children],
    plain: Callable[[Children], object],
    *,
    has_fields: bool = False,
    may_pass: bool = False,
) -> Container:
    """The result is a clone if that gives the new children, and otherwise a `plain` container."""
    get: Callable[[Any, Any], object] = getattr if has_fields else operator.getitem

    def flatten(node: object) -> tuple[Children, Template]:
        children = children_of(node)
        return children, Template(node, children, has_fields)

    def gives(clone: object, key: Hashable, child: object, template: Template) -> bool:
        found = get(clone, key)
        # An attribute dict may wrap an inner container each time that it is read.
        return found is child or (template.holds_directly and container_of(child) is not None)

    def unflatten(template: Template, children: Children) -> object:
        try:
            clone = template.clone(children)
            if all(gives(clone, key, child, template) for key, child in children.items()):
                return clone
        except Exception:  # The class's own code may refuse a clone in any way.
            pass
        return plain(children)

    return Container(flatten, unflatten, has_fields, may_pass)


def _flatten_tuple(node: Any) -> tuple[Children, Any]:
    children = (
        dict(zip(type(node)._fields, node, strict=True)) if _has_names(node) else _elements(node)
    )
    is_struct = hasattr(type(node), "n_sequence_fields")  # A C type, as torch.max returns.
    return children, (node, None if is_struct else Template(node, children, False))


def _unflatten_tuple(context: Any, children: Children) -> object:
    node, template = context
    if all(map(operator.is_, children.values(), node)):
        return node
    try:
        return type(node)(as_list(children)) if template is None else template.clone(children)
    except TypeError:
        return tuple(children.values())


_PLAIN: dict[type, Container] = {
    dict: Container(lambda node: (node.copy(), None), lambda _, children: children),
    list: Container(lambda node: (_elements(node), None), lambda _, children: as_list(children)),
    tuple: Container(
        lambda node: (_elements(node), None), lambda _, children: tuple(children.values())
    ),
}
_DICT = _cloned(_items, dict)
_LIST = _cloned(_elements, as_list)
_TUPLE = Container(_flatten_tuple, _unflatten_tuple)
_NAMED_TUPLE = _TUPLE._replace(has_fields=True)
_RECORD = _cloned(_fields, dict, has_fields=True)
_NAMESPACE = _cloned(lambda node: dict(vars(node)), dict, has_fields=True)
_MAPPING = _cloned(_items, dict, may_pass=True)
_SEQUENCE = _cloned(_elements, as_list, may_pass=True)
_VALUES = _PLAIN[list]._replace(may_pass=True)
_MAPPING_PROXY = Container(
    lambda node: (_items(node), None), lambda _, items: MappingProxyType(items), may_pass=True
)
