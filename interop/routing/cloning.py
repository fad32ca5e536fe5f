"""Makes a container of any class again, around other children.

No constructor, copier or setter of the class runs. Each constructor has its own idea of its
arguments, and the others may write to a store that the source shares.
"""

import contextlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

Children = dict[Hashable, Any]

# Equal ones may be one object, so identity says nothing about them.
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_BASES = (OrderedDict, defaultdict, dict, list, tuple, deque, SimpleNamespace, object)
_STORES = (dict, OrderedDict, list, tuple)
_STORE_DEPTH = 3


class _Child(NamedTuple):
    key: Hashable


class _Store(NamedTuple):
    """An attribute that is a plain container, in which the class may keep its children."""

    cls: Any
    items: Children


class Template:
    """An object's state, with the places marked where it refers to its children."""

    def __init__(self, node: Any, children: Children, has_fields: bool) -> None:
        cls: Any = type(node)
        self._cls = cls
        self._base, self._slots = _layout_of(cls)
        self._has_fields = has_fields
        self._arguments = (
            (node.default_factory,)
            if self._base is defaultdict
            else ((), node.maxlen)
            if self._base is deque
            else ()
        )
        self._is_sized = hasattr(self._base, "__len__")
        self._in_base = self._is_sized and self._base.__len__(node) == len(children)
        self.holds_directly = self._in_base or has_fields
        attributes = vars(node) if self._cls.__dictoffset__ else {}
        self._is_own_dict = attributes is node
        state = {} if self._is_own_dict else dict(attributes)
        for slot in self._slots:
            with contextlib.suppress(AttributeError):
                state[slot] = slot.__get__(node)
        marker = _Marker(children) if state else None
        self._state = {
            name: marker.mark(value, getattr(name, "__name__", name), 0)
            for name, value in state.items()
            if marker
        }

    def clone(self, children: Children) -> Any:
        """Raises TypeError for a class that cannot be cloned."""
        if not self.holds_directly and hasattr(self._cls, "__del__"):
            raise TypeError("a clone would close what the source still uses")
        result = self._filled(children)
        if self._is_own_dict:
            object.__setattr__(result, "__dict__", result)
        for name, marked in self._state.items():
            if isinstance(name, MemberDescriptorType):
                name.__set__(result, _filled_in(marked, children))
            else:
                vars(result)[name] = _filled_in(marked, children)
        if self._has_fields:
            for name, child in children.items():
                if getattr(result, str(name), None) is not child:
                    object.__setattr__(result, str(name), child)
        return result

    def _filled(self, children: Children) -> Any:
        base = self._base
        if base is tuple:
            return tuple.__new__(self._cls, children.values())
        result = base.__new__(self._cls)
        if self._arguments:
            base.__init__(result, *self._arguments)
        if self._in_base and issubclass(base, dict):
            for key, child in children.items():
                base.__setitem__(result, key, child)
        elif self._in_base:
            base.extend(result, children.values())
        return result


@lru_cache(maxsize=256)
def _layout_of(cls: Any) -> tuple[Any, list[MemberDescriptorType]]:
    slots = [
        slot
        for owner in cls.__mro__
        if "__slots__" in vars(owner)
        for slot in vars(owner).values()
        if isinstance(slot, MemberDescriptorType)
    ]
    return next(base for base in _BASES if issubclass(cls, base)), slots


class _Marker:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._keys = {id(c): key for key, c in children.items() if type(c) not in SCALARS}
        self._found = 0

    def mark(self, value: Any, name: Hashable, depth: int) -> object:
        is_namesake = name in self._children and self._children[name] is value
        if is_namesake or id(value) in self._keys:
            self._found += 1
            return _Child(name if is_namesake else self._keys[id(value)])
        if type(value) not in _STORES or depth == _STORE_DEPTH:
            return value
        before = self._found
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        items = {key: self.mark(item, key, depth + 1) for key, item in pairs}
        return _Store(type(value), items) if depth == 0 or self._found > before else value


def _filled_in(marked: object, children: Children) -> object:
    if type(marked) is _Child:
        return children[marked.key]
    if type(marked) is not _Store:
        return marked
    items = {key: _filled_in(item, children) for key, item in marked.items.items()}
    return marked.cls(items if issubclass(marked.cls, dict) else items.values())
