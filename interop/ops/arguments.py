"""Splits a tree into its tensors and a hashable outline of all the rest.

`routing.trees` gives no key for a cache of compiled functions, and torch.compile cannot trace it.
So the common containers are taken apart here, in code that it can trace, and only the others go
there.
"""

import dataclasses
import itertools
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from interop.errors import ArgumentError, a_type
from interop.ops import statics
from interop.routing.trees import flatten

# A kind, what else is needed to build that kind, and the outlines of its children.
Outline = tuple[str, Any, tuple[Any, ...]]
TENSOR: Outline = ("tensor", None, ())
_NO_CONTAINERS = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    Enum,
    type,
    FunctionType,
    BuiltinFunctionType,
)


def is_array(node: object) -> bool:
    return not isinstance(node, np.generic) and statics.is_tensor(node)


def split(tree: Any, arrays: list[Any], is_leaf: Callable[[Any], bool] = is_array) -> Outline:
    """Appends the tree's tensors to `arrays`."""
    kind, context, children = _node(tree, is_leaf)
    if kind == "tensor":
        arrays.append(tree)
    return kind, context, tuple([split(child, arrays, is_leaf) for child in children])


def _node(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[str, Any, Iterable[Any]]:
    cls = type(tree)
    if tree is None or isinstance(tree, _NO_CONTAINERS):
        return "static", tree, ()
    if cls is tuple or cls is list:
        return "tuple" if cls is tuple else "list", None, tree
    if cls is dict or cls is OrderedDict:
        return "dict" if cls is dict else "ordered", tuple(tree.keys()), tree.values()
    if is_leaf(tree):
        return TENSOR
    if isinstance(tree, tuple) and hasattr(cls, "_fields"):
        return "named", cls, tree
    if _is_plain_dataclass(tree):
        names = tuple([field.name for field in dataclasses.fields(tree)])
        return "fields", (cls, names), [getattr(tree, name) for name in names]
    return _take_apart(tree, is_leaf)


def _is_plain_dataclass(node: Any) -> bool:
    """Whether its constructor gives it back from its fields."""
    cls = type(node)
    return (
        dataclasses.is_dataclass(cls)
        and not hasattr(cls, "__post_init__")
        and not callable(node)  # A Flax module is a dataclass.
        and all([field.init for field in dataclasses.fields(node)])  # noqa: C419 (for torch.compile)
    )


class _Other:
    """Any other container. It equals only itself, so it never finds a stale cached function."""

    def __init__(self, rebuild: Callable[[list[Any]], Any]) -> None:
        self.unflatten = rebuild


def _take_apart(node: Any, is_leaf: Callable[[Any], bool]) -> tuple[str, Any, list[Any]]:
    if (jax := sys.modules.get("jax")) and not jax.tree_util.all_leaves([node]):
        children, structure = jax.tree_util.tree_flatten(node, lambda each: each is not node)
        return "other", structure, children
    leaves, structure = flatten([node], expand=True)
    if any(leaf.value is not node and is_leaf(leaf.value) for leaf in leaves):
        rebuild = _Other(lambda children: structure.rebuild(children)[0])
        return "other", rebuild, [leaf.value for leaf in leaves]
    statics.check_hashable(node, "an argument or a result that is not a tensor")
    return "static", node, []


def join(outline: Outline, arrays: Iterator[Any]) -> Any:
    """The tree, with the next of `arrays` in each tensor's place."""
    kind, context, outlines = outline
    if kind == "tensor":
        return next(arrays)
    if kind == "static":
        return context
    children = [join(child, arrays) for child in outlines]
    if kind in ("list", "tuple"):
        return children if kind == "list" else tuple(children)
    if kind in ("dict", "ordered"):
        items = dict(zip(context, children, strict=True))
        return items if kind == "dict" else OrderedDict(items)
    if kind == "named":
        return context(*children)
    if kind == "fields":
        return context[0](**dict(zip(context[1], children, strict=True)))
    return context.unflatten(children)


def count_tensors(outline: Outline) -> int:
    return 1 if outline[0] == "tensor" else sum(map(count_tensors, outline[2]))


def plain_values(outline: Outline) -> list[Any]:
    """The tree's numbers, strings and Nones."""
    if outline[0] == "static":
        return [outline[1]] if type(outline[1]) in statics.PLAIN else []
    return [value for inner in outline[2] for value in plain_values(inner)]


def tensors_in(tree: Any, outline: Outline, name: str, *, is_gradient: bool = False) -> list[Any]:
    """What `tree`, called `name`, has in each tensor's place.

    In a gradient, None may stand for a subtree, and static values do not matter.
    """
    kind, context, outlines = outline
    if kind == "tensor":
        return [tree]
    if is_gradient and (tree is None or not count_tensors(outline)):
        return [None] * count_tensors(outline)
    if kind == "static":
        if type(context) in statics.PLAIN and repr(tree) != repr(context):
            raise ArgumentError(
                f"{name} has {tree!r} where it had {context!r}. A result that is not a tensor must "
                "be the same on every call; return it as a tensor"
            )
        return []
    if kind in ("dict", "ordered"):
        fits = isinstance(tree, Mapping) and tree.keys() == set(context)
        children = [tree[key] for key in context] if fits else []
    else:
        found, _, others = _node(tree, is_array)
        children = [] if found in ("dict", "ordered") else list(others)
    if len(children) != len(outlines):
        expected = join(outline, itertools.repeat(...))
        raise ArgumentError(f"{name} has {a_type(tree)} where {expected} is expected")
    return [
        each
        for child, inner in zip(children, outlines, strict=True)
        for each in tensors_in(child, inner, name, is_gradient=is_gradient)
    ]
