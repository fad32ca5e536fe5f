"""The parts of a training run's state, as a feature that stores one needs to see them."""

from collections import Counter
from collections.abc import Hashable, Iterable

from interop.core.host_memory import register_cache
from interop.core.native import Tensor, view_key
from interop.frameworks.random_state import (
    as_keys,
    generator_kind,
    generator_state,
    is_key,
    is_numpy_state,
    key_algorithm,
    key_data,
    new_generator,
)
from interop.routing import labels
from interop.routing.containers import container_of
from interop.routing.native import framework_of, request_for_new, target_named
from interop.routing.placing import local_pieces
from interop.routing.shards import Sharded
from interop.routing.trees import Leaf, Path, Unnamed, flatten, keys_of, leaves_by_name, name_of

__all__ = [
    "Leaf",
    "Path",
    "Unnamed",
    "as_keys",
    "children_of",
    "container_of",
    "flatten",
    "framework_of",
    "generator_kind",
    "generator_state",
    "is_key",
    "is_numpy_state",
    "key_algorithm",
    "key_data",
    "leaves_by_name",
    "name_of",
    "new_generator",
    "register_cache",
    "tie_of",
    "unique_names",
    "view_key",
]

_TO_TENSORS = request_for_new(target_named("interop"), None, None, None, label="tie")


def children_of(node: object, path: Path | None) -> list[Leaf] | None:
    """What a container at `path` holds directly. None if `node` is no container."""
    if framework_of(node) or not container_of(node) or labels.is_non_tensor_data(node):
        return None
    met = iter([False])  # All but the root are leaves, even the root inside itself.
    children, _ = flatten(node, expand=True, is_leaf=lambda _: next(met, True))
    return [
        child._replace(path=child.path._replace(parent=path)) for child in children if child.path
    ]


def unique_names(paths: Iterable[Path | None]) -> list[str]:
    """Dotted names. Paths that would share one, as ["a.b"] and ["a"]["b"] do, are spelled out."""
    paths = list(paths)
    counts = Counter(names := [name_of(path) for path in paths])
    return [
        name if counts[name] == 1 else "".join(f"[{key!r}]" for key in keys_of(path))
        for name, path in zip(names, paths, strict=True)
    ]


def tie_of(source: Tensor | Sharded) -> Hashable | None:
    """Equal for two names of one variable. None for a tensor that nothing can write.

    It is made of an address, so the caller must hold `source` for as long as it compares ties.
    """
    view = source if isinstance(source, Tensor) else local_pieces(source)[0].view
    return (source.shape, view_key(view)) if view.size and _TO_TENSORS.keeps_tied(view) else None
