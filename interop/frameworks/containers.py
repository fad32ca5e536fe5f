"""The frameworks' own containers, and those in their registries. This imports no framework."""

import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from interop.errors import UnsupportedSourceError
from interop.probes import torch_pytrees
from interop.routing.cloning import Children
from interop.routing.containers import Container, as_list, container_of
from interop.routing.trees import Unnamed

_Build = Callable[[list[Any]], object]


@dataclass(eq=False)
class _WithStatics:
    """Builds a container that has static fields, which those that are joined must agree on."""

    build: _Build
    statics: object

    def __call__(self, values: list[Any]) -> object:
        return self.build(values)

    def __eq__(self, other: object) -> bool:
        # A plain container may stand beside this one, and has nothing to disagree with.
        return not isinstance(other, _WithStatics) or bool(self.statics == other.statics)


def find_container(node: object) -> Container | None:
    for package, find in _FINDERS:
        # A package that another thread is still importing has made no containers yet.
        if (module := sys.modules.get(package)) and not _is_importing(module):
            found: Container | None = find(module, node)
            if found:
                return found
    return None


def _is_importing(module: Any) -> bool:
    return getattr(module.__spec__, "_initializing", False)


def _checked(
    take_apart: Callable[[Any], tuple[Children, _Build]],
    can_hold: Callable[[object], bool] = lambda child: True,
    plain: Callable[[Children], object] = dict,
    *,
    has_statics: bool = False,
) -> Container:
    """A class that refuses or changes the new children gives way to a `plain` container."""

    def unflatten(build: _Build, children: Children) -> object:
        if all(map(can_hold, children.values())):
            try:
                result = build(as_list(children))
                held = take_apart(result)[0]
                if all(held[k] is child or container_of(child) for k, child in children.items()):
                    return result
            except Exception:  # The class's own code may refuse them in any way.
                pass
        return plain(children)

    return Container(take_apart, unflatten, may_pass=True, compares_context=has_statics)


def _by_key(entries: Iterable[Any], values: list[Any]) -> Children:
    """JAX and torch wrap each key in a class that says what kind it is."""
    keys: list[Hashable] = [
        next((getattr(entry, n) for n in ("key", "name", "idx") if hasattr(entry, n)), entry)
        for entry in entries
    ]
    are_distinct = len(set(keys)) == len(values)
    return dict(zip(keys, values, strict=True) if are_distinct else enumerate(values))


def _in_jax(tree_util: Any, node: object) -> Container | None:
    def take_apart(node: object) -> tuple[Children, _Build]:
        answers = iter([False])  # All but the root are leaves.
        pairs, structure = tree_util.tree_flatten_with_path(node, lambda _: next(answers, True))
        children = _by_key([path[0] for path, _ in pairs], [child for _, child in pairs])
        if len(children) == 1 and _is_flax_variable(node):
            children = {Unnamed(key): child for key, child in children.items()}
        return children, _WithStatics(structure.unflatten, structure)

    return None if tree_util.all_leaves([node]) else _checked(take_apart, has_statics=True)


def _is_flax_variable(node: object) -> bool:
    return isinstance(node, getattr(sys.modules.get("flax.nnx"), "Variable", ()))


def _in_torch(torch: Any, node: object) -> Container | None:
    if isinstance(node, torch.nn.ParameterList | torch.nn.ParameterDict):
        plain = as_list if isinstance(node, torch.nn.ParameterList) else dict
        return _checked(_take_parameters_apart, lambda c: isinstance(c, torch.nn.Parameter), plain)
    if (entry := (torch_pytrees() or {}).get(type(node))) is None:
        return None

    def take_apart(node: object) -> tuple[Children, _Build]:
        values, context = entry.flatten_fn(node)
        pairs = entry.flatten_with_keys_fn(node)[0] if entry.flatten_with_keys_fn else ()
        children = _by_key([key for key, _ in pairs], list(values))
        return children, _WithStatics(lambda values: entry.unflatten_fn(values, context), context)

    return _checked(take_apart, has_statics=True)


def _take_parameters_apart(node: Any) -> tuple[Children, _Build]:
    if not hasattr(node, "keys"):
        return dict(enumerate(node)), type(node)
    children = dict(node.items())
    return children, lambda values: type(node)(list(zip(children, values, strict=True)))


def _in_tensordict(tensordict: Any, node: Any) -> Container | None:
    if not tensordict.is_tensor_collection(node):
        return None
    if isinstance(node, tensordict.NonTensorData | tensordict.NonTensorStack):
        return Container(lambda node: ({}, node), lambda node, _: node)
    torch = sys.modules["torch"]

    def take_apart(node: Any) -> tuple[Children, _Build]:
        if isinstance(node, tensordict.LazyStackedTensorDict):
            _check_stackable(node.tensordicts)
        children, cls = dict(node.items()), type(node)
        batch_size, names, device = node.batch_size, node.names, node.device

        def build(values: list[Any]) -> object:
            stays = all(value.device in (device, None) for value in values)
            result = tensordict.TensorDict(
                dict(zip(children, values, strict=True)),
                batch_size,
                device=device if stays else None,
                names=names if any(names) else None,
            )
            return cls.from_tensordict(result) if tensordict.is_tensorclass(cls) else result

        return children, build

    return _checked(
        take_apart,
        lambda child: isinstance(child, torch.Tensor) or tensordict.is_tensor_collection(child),
    )


def _check_stackable(members: list[Any]) -> None:
    """A lazy stack hides the keys that only some of its members have."""
    shapes = [
        {key: getattr(value, "shape", None) for key, value in each.items()} for each in members
    ]
    if any(each != shapes[0] for each in shapes):
        raise UnsupportedSourceError(
            "the members of this lazy stack differ in their keys or shapes; pass its .tensordicts"
        )


def _in_tensorflow(tf: Any, node: Any) -> Container | None:
    def by_protocol(node: Any) -> tuple[Children, _Build]:
        context, values = node.__tf_flatten__()
        cls = type(node)
        build = _WithStatics(lambda values: cls.__tf_unflatten__(context, tuple(values)), context)
        return dict(enumerate(values)), build

    def by_fields(node: Any) -> tuple[Children, _Build]:
        children = tf.experimental.extension_type.as_dict(node)
        names = list(children)
        return children, lambda values: type(node)(**dict(zip(names, values, strict=True)))

    if hasattr(type(node), "__tf_flatten__"):
        return _checked(by_protocol, has_statics=True)
    return _checked(by_fields) if isinstance(node, tf.experimental.ExtensionType) else None


def _in_pyarrow(pa: Any, node: object) -> Container | None:
    if not isinstance(node, pa.Table | pa.RecordBatch):
        return None
    table: Container = import_module("interop.frameworks.pyarrow.tables").TABLE
    return table


def _in_zarr(zarr: Any, node: object) -> Container | None:
    if not (hasattr(zarr.Group, "members") and isinstance(node, zarr.Group)):
        return None  # Before zarr 3, a group is a mapping.
    return Container(lambda group: (dict(sorted(group.members())), None), lambda _, items: items)


_FINDERS: list[tuple[str, Callable[[Any, Any], Container | None]]] = [
    ("pyarrow", _in_pyarrow),
    ("zarr", _in_zarr),
    ("tensordict", _in_tensordict),
    ("jax.tree_util", _in_jax),
    ("torch", _in_torch),
    ("tensorflow", _in_tensorflow),
]
