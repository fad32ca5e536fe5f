"""Pairs the leaves of a template with those of a source, by name, for a new tree to be built."""

from collections.abc import Callable, Collection

from interop.api import plain_values
from interop.api.native import convert, copy_many, source_or_shards
from interop.api.plain_values import is_plain_value
from interop.api.states import generator_kind, is_numpy_state, tie_of, unique_names
from interop.api.ties import Fill, find_conflicts
from interop.core.native import Tensor
from interop.errors import locate
from interop.frameworks.templates import (
    Form,
    TorchModule,
    as_one_variable,
    described_form,
    without_gradient,
)
from interop.routing.placing import local_pieces
from interop.routing.trees import Leaf, Path, Structure, flatten, name_of

__all__ = [
    "Form",
    "NamedTree",
    "TorchModule",
    "are_equal",
    "as_one_variable",
    "forms_of",
    "is_blank",
    "is_empty_dict",
    "is_value",
    "without_gradient",
]


def is_value(value: object) -> bool:
    """Whether it is replaced whole, as a number, a list of them or a random state is."""
    is_random_state = is_numpy_state(value) or generator_kind(value) is not None
    return is_plain_value(value) or is_random_state or is_empty_dict(value)


def is_empty_dict(value: object) -> bool:
    return type(value) is dict and not value


def is_blank(leaf: Leaf) -> bool:
    return plain_values.is_blank(leaf) or is_empty_dict(leaf.value)


class NamedTree:
    """The leaves by name. Those of an `opaque` object are in the tree that `open_up` gives."""

    def __init__(
        self,
        tree: object,
        opaque: type | tuple[()] = (),
        open_up: Callable[..., object] = lambda _: None,
    ) -> None:
        self._tree, self._opaque, self._open_up = tree, opaque, open_up
        self._split: set[int] = set()
        self._walk()

    def _walk(self) -> None:
        leaves, self.structure = self._flatten(self._tree, None)
        self.leaves = dict(zip(unique_names(leaf.path for leaf in leaves), leaves, strict=True))

    def _flatten(self, tree: object, parent: Path | None) -> tuple[list[Leaf], Structure]:
        def is_whole(node: object) -> bool:
            is_kept = node is not self._tree and id(node) not in self._split and is_value(node)
            return is_kept or isinstance(node, self._opaque)

        found, structure = flatten(tree, expand=True, is_leaf=is_whole)
        leaves = []
        for leaf in found:
            path = _under(parent, leaf.path)
            if isinstance(leaf.value, self._opaque):
                leaves += self._flatten(self._open_up(leaf.value), path)[0]
            else:
                leaves.append(leaf._replace(path=path))
        return leaves, structure

    def split_like(self, names: Collection[str]) -> bool:
        """Takes apart each list that these names reach into. It says whether there was one."""
        prefixes = {name[:at] for name in names for at, letter in enumerate(name) if letter == "."}
        reached = {
            id(leaf.value)
            for name, leaf in self.leaves.items()
            if isinstance(leaf.value, list | tuple) and name in prefixes and name not in names
        }
        if is_new := not reached <= self._split:
            self._split |= reached
            self._walk()
        return is_new

    def dotted_names(self) -> set[str]:
        return {name_of(leaf.path) for leaf in self.leaves.values()}


def _under(parent: Path | None, path: Path | None) -> Path | None:
    if parent is None or path is None:
        return parent or path
    return path._replace(parent=_under(parent, path.parent))


def forms_of(leaves: dict[str, Leaf], device: object) -> dict[str, Form]:
    """The form of each leaf that is a tensor, or stands for one."""
    forms, held = {}, []
    for name, (value, framework, _) in leaves.items():
        try:
            form = described_form(value, framework, None if callable(device) else device)
            if form and not form.is_placed and callable(device):
                form = described_form(value, framework, device(name, value))
            if form is None and framework is not None and not is_plain_value(value):
                held.append(source := source_or_shards(value))
                to, dtype = framework.target_like(value).name, local_pieces(source)[0].view.dtype
                form = Form(to, dtype, source.shape, framework.device_of(value), tie=tie_of(source))
        except Exception as error:
            locate(error, f"at {name!r}")
            raise
        if form is not None:
            forms[name] = form if form.default_device is None else _on_default_device(form)
    return forms


def _on_default_device(form: Form) -> Form:
    """Naming the device to JAX would commit the result, which jit could not mix with a mesh."""
    return form._replace(
        to="interop",
        device=form.default_device,
        finish=lambda tensor: form.finish(convert(tensor, form.to)),
    )


def are_equal(first: object, second: object) -> bool:
    """Whether two tensors of one form have the same bits, in the parts that this process holds."""

    def write(pairs: list[tuple[Tensor, Tensor]]) -> None:
        copy_many([dst for dst, _ in pairs], [src for _, src in pairs])

    pieces = (local_pieces(source_or_shards(tensor)) for tensor in (first, second))
    return not any(
        find_conflicts([Fill("", a.view, a.view), Fill("", a.view, b.view)], write)
        for a, b in zip(*pieces, strict=True)
    )
