"""Trees of containers: flattened to leaves with paths, and rebuilt around other leaves."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from interop.errors import ArgumentError, ArgumentTypeError, a_type, locate
from interop.routing.containers import Container, container_of
from interop.routing.native import Framework, framework_of, split_plain

MAX_DEPTH = 100
MAX_REPEATS = 1 << 16  # Each level of `[x, x]` doubles what must be expanded.
# In a container, bytes are more often a name or an encoded file than a tensor.
_NEVER_TENSORS = (str, bytes, type, type(None))


class Unnamed(str):
    """The key of a wrapper's only child, which goes by the name of the wrapper."""


class Path(NamedTuple):
    """The last step of the way from a tree's root, whose own path is None."""

    parent: "Path | None"
    key: Hashable
    is_field: bool


class Leaf(NamedTuple):
    value: Any
    framework: Framework | None  # None if it is no tensor.
    path: Path | None


@dataclass(slots=True, eq=False)
class _Branch:
    container: Container
    context: Any
    children: dict[Hashable, "_Branch | int"]  # A leaf is given by its place in the list.
    path: Path | None
    # For a container that may pass through, and holds no tensor: itself, and its leaves by place.
    passing: tuple[object, dict[int, object]] | None = None


@dataclass(slots=True)
class Structure:
    """A tree without its leaves."""

    _root: _Branch | int
    has_repeats: bool  # Whether a container that is not empty stands in several places.

    def rebuild(self, leaves: Sequence[object]) -> Any:
        """New containers around one value for each leaf."""
        return _rebuild(self._root, leaves, {})

    def columns(self, trees: list[Any], name: str) -> list[list[Any]]:
        """For each leaf of an expanded structure, what each of `trees` has in its place.

        Their containers must have the same keys, in any order. An error calls the tree that
        differs `name.format(its position)`.
        """
        return list(_columns(self._root, trees, name))

    def make_tuples(self, unless: Callable[[int], bool]) -> None:
        """Has each list rebuilt as a tuple, unless that is true of the place of a leaf in it."""
        waiting = [self._root]
        while waiting:
            if isinstance(node := waiting.pop(), _Branch):
                waiting += node.children.values()
                is_list = node.container is container_of([]) and node.children
                if is_list and not any(map(unless, _places_under(node))):
                    node.container = cast(Container, container_of(()))


def flatten(
    tree: object, *, expand: bool = False, is_leaf: Callable[[object], bool] | None = None
) -> tuple[list[Leaf], Structure]:
    """All that is no container, or that `is_leaf` keeps whole, in order.

    A container that is met twice is listed and rebuilt once, or with `expand`, twice.
    """
    walk = _Walk(expand, is_leaf)
    return walk.leaves, Structure(walk.visit(tree, None), walk.repeats > 0)


def name_of(path: Path | None) -> str:
    """The keys, joined with dots."""
    keys = []
    while path is not None:
        if type(path.key) is not Unnamed:
            keys.append(str(path.key))
        path = path.parent
    return ".".join(reversed(keys))


def leaves_by_name(
    tree: object, is_leaf: Callable[[object], bool] | None = None
) -> dict[str, Leaf]:
    """Each leaf by its name, as in a `state_dict`."""
    named: dict[str, Leaf] = {}
    for leaf in flatten(tree, expand=True, is_leaf=is_leaf)[0]:
        if named.setdefault(name := name_of(leaf.path), leaf) is not leaf:
            raise ArgumentError(
                f"two leaves have the name {name!r} once their nested keys are joined with dots; "
                "change one of the keys"
            )
    return named


def keys_of(path: Path | None) -> tuple[Hashable, ...]:
    return () if path is None else (*keys_of(path.parent), path.key)


def locate_at(error: Exception, path: Path | None) -> None:
    """Adds the path to an error's message."""
    steps = []
    while path is not None:
        steps.append(f".{path.key}" if path.is_field else f"[{path.key!r}]")
        path = path.parent
    if steps:
        locate(error, "at " + "".join(steps[::-1][:16]) + "..." * (len(steps) > 16))


class _Walk:
    def __init__(self, expand: bool, is_leaf: Callable[[object], bool] | None) -> None:
        self._expand, self._is_leaf = expand, is_leaf
        self.repeats = 0
        self.leaves: list[Leaf] = []
        self._open: set[int] = set()
        # Each entry holds its container, so that no id is reused.
        self._seen: dict[int, tuple[object, _Branch]] = {}

    def visit(self, node: object, path: Path | None) -> _Branch | int:
        if (seen := self._seen.get(id(node))) and seen[1].children:
            self.repeats += 1
        if seen and not self._expand:
            return seen[1]
        try:
            if self.repeats > MAX_REPEATS and self._expand:
                raise ArgumentError(f"containers are repeated more than {MAX_REPEATS:,} times")
            framework = None if path and isinstance(node, _NEVER_TENSORS) else framework_of(node)
            if framework and not framework.is_target:
                node = framework.unwrap(node)
                framework = framework_of(node)
            if framework and path and not framework.is_leaf(node):
                framework = None
            is_whole = framework or (self._is_leaf and self._is_leaf(node))
            if is_whole or not (container := container_of(node)):
                self.leaves.append(Leaf(node, framework, path))
                return len(self.leaves) - 1
            if id(node) in self._open:
                raise ArgumentError("the container holds itself")
            if len(self._open) == MAX_DEPTH:
                raise ArgumentError(f"containers are nested more than {MAX_DEPTH} deep")
            children, context = container.flatten(node)
        except Exception as error:
            locate_at(error, path)
            raise
        self._open.add(id(node))
        visited = {
            key: self.visit(child, Path(path, key, container.has_fields))
            for key, child in children.items()
        }
        self._open.remove(id(node))
        self._seen[id(node)] = node, (branch := _Branch(container, context, visited, path))
        if container.may_pass:
            leaves = {index: self.leaves[index] for index in _places_under(branch)}
            if not any(leaf.framework for leaf in leaves.values()):
                branch.passing = node, {index: leaf.value for index, leaf in leaves.items()}
        return branch


def _places_under(root: _Branch) -> Iterator[int]:
    seen, waiting = {root}, [root]
    while waiting:
        for child in waiting.pop().children.values():
            if isinstance(child, int):
                yield child
            elif child not in seen:
                seen.add(child)
                waiting.append(child)


def _rebuild(node: _Branch | int, leaves: Sequence[object], built: dict[_Branch, object]) -> object:
    if isinstance(node, int):
        return leaves[node]
    if node.passing and all(leaves[i] is leaf for i, leaf in node.passing[1].items()):
        return node.passing[0]
    if node not in built:
        children = {key: _rebuild(child, leaves, built) for key, child in node.children.items()}
        try:
            built[node] = node.container.unflatten(node.context, children)
        except Exception as error:
            locate_at(error, node.path)
            raise
    return built[node]


def _columns(node: _Branch | int, values: list[Any], name: str) -> Iterator[list[Any]]:
    if isinstance(node, int):
        yield values
        return
    keys = node.children
    if (columns := split_plain(values, keys)) is None:
        try:
            rows = [_matching(node, value, name, i) for i, value in enumerate(values)]
        except Exception as error:
            locate_at(error, node.path)
            raise
        columns = [[row[key] for row in rows] for key in keys]
    for child, column in zip(keys.values(), columns, strict=True):
        yield from _columns(child, column, name)


def _matching(branch: _Branch, value: object, name: str, position: int) -> dict[Hashable, Any]:
    """The children of a container that stands in the place of `branch`."""
    container = None if framework_of(value) else container_of(value)
    if container is None:
        why = f"has {a_type(value)} where a container is expected"
        raise ArgumentTypeError(f"{name.format(position)} {why}")
    children, context = container.flatten(value)
    if children.keys() != branch.children.keys():
        missing = [key for key in branch.children if key not in children]
        extra = [key for key in children if key not in branch.children]
        if isinstance(value, Sequence) and not (missing and extra):
            why = f"has {len(children)} elements, not {len(branch.children)}"
        else:
            why = f"lacks the key {missing[0]!r}" if missing else f"has the key {extra[0]!r} too"
    elif container.compares_context and not _are_equal(context, branch.context):
        why = f"has {a_type(value)} whose context or static fields differ from the first item's"
    else:
        return children
    raise ArgumentError(f"{name.format(position)} {why}")


def _are_equal(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (TypeError, ValueError, RuntimeError):  # Arrays have no single truth.
        return False
