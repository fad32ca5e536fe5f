"""The containers that trees are made of, and how each is taken apart and made again."""

import contextlib
import copy
import dataclasses
import operator
from collections import UserDict
from collections.abc import Callable, Hashable
from types import MemberDescriptorType
from typing import Any, NamedTuple

Children = dict[Hashable, Any]


class Container(NamedTuple):
    """`flatten` gives an object's children by key, and all else that `unflatten` needs.

    That context must not change with the object, which its owner may go on to reuse.
    """

    flatten: Callable[[Any], tuple[Children, Any]]
    unflatten: Callable[[Any, Children], Any]
    has_fields: bool = False  # Whether a path shows its keys as `.key`, and not as `[key]`.


def container_of(node: object) -> Container | None:
    if isinstance(node, dict | UserDict):
        return _DICT
    if isinstance(node, list):
        return _LIST
    if isinstance(node, tuple):
        return _TUPLE
    return _DATACLASS if dataclasses.is_dataclass(type(node)) else None


def _flatten_dict(node: Any) -> tuple[Children, Any]:
    children = dict(node.items())
    return children, {} if type(node) is dict else _dict_like(node, children)


def _flatten_dataclass(node: Any) -> tuple[Children, Any]:
    names = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]
    return {name: getattr(node, name) for name in names}, copy.copy(node)


def _unflatten_dataclass(template: Any, children: Children) -> Any:
    result = copy.copy(template)
    for name, value in children.items():
        object.__setattr__(result, str(name), value)
    return result


def _like(node: Any, base: Any, contents: object) -> Any:
    """Another of its class, with its attributes. No constructor runs, since each has its own idea
    of its arguments."""
    if type(node) is base:
        return contents
    if base is tuple:
        result = tuple.__new__(type(node), contents)  # type: ignore[arg-type]
    else:
        result = base.__new__(type(node))
        base.__init__(result, contents)
    if type(node).__dictoffset__:
        # An attribute dict may be its own __dict__.
        state = result if vars(node) is node else dict(vars(node))
        object.__setattr__(result, "__dict__", state)
    for cls in type(node).__mro__:
        for slot in vars(cls).values():
            if isinstance(slot, MemberDescriptorType) and hasattr(cls, "__slots__"):
                with contextlib.suppress(AttributeError):
                    slot.__set__(result, slot.__get__(node))
    return result


def _tuple_like(node: tuple[object, ...], children: Children) -> object:
    items = list(children.values())
    if all(map(operator.is_, items, node)):
        return node
    if hasattr(type(node), "n_sequence_fields"):  # A C struct sequence, as torch.max returns.
        return type(node)(items)
    return _like(node, tuple, tuple(items))


def _dict_like(node: Any, values: Children) -> object:
    if type(node) is dict:
        return values
    if not (type(node).__dictoffset__ and vars(node) is node):
        # The class's own copy and setter keep what it mirrors in step, but it may lack either.
        with contextlib.suppress(TypeError, KeyError):
            result = copy.copy(node)
            for key, value in values.items():
                result[key] = value
            return result
    if isinstance(node, UserDict):
        result = copy.copy(node)
        result.data = values
        return result
    return _like(node, dict, values)


_DICT = Container(_flatten_dict, _dict_like)
_LIST = Container(
    lambda node: (dict(enumerate(node)), _like(node, list, [])),
    lambda template, children: _like(template, list, list(children.values())),
)
_TUPLE = Container(lambda node: (dict(enumerate(node)), node), _tuple_like)
_DATACLASS = Container(_flatten_dataclass, _unflatten_dataclass, has_fields=True)
