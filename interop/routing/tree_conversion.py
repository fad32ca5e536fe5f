"""Converts every tensor of a tree, with small copies between host and GPU made together."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from interop.copying.batching import write_new
from interop.core.device import Device
from interop.core.dtype import DType
from interop.core.tensor import Tensor, view_key
from interop.errors import ArgumentTypeError, DTypeError, UnsupportedSourceError
from interop.routing import router
from interop.routing.containers import container_of
from interop.routing.framework import Framework, framework_of, needs_grad
from interop.routing.request import Request
from interop.routing.router import Deferred
from interop.routing.trees import Leaf, Structure, flatten, locate_at

_Step = Callable[[Request, Framework, object, Tensor], object]


def convert_tree(tree: object, request: Request) -> Any:
    """The same containers around converted tensors."""
    return CopiedTree(tree, request).deliver(request)


def map_tensors(tree: object, request: Request, step: _Step) -> Any:
    """The same containers around what `step` makes of each tensor."""
    _, structure, results = _for_each_tensor(tree, request, step)
    return structure.rebuild(results)


class CopiedTree:
    """A tree, or one tensor, whose copies have all been made. Its sources may now change."""

    def __init__(self, tree: object, request: Request) -> None:
        leaves, self._structure, self._results = _for_each_tensor(
            tree, request, router.convert_or_defer
        )
        self._paths = [leaf.path for leaf in leaves]
        _fill([result for result in self._results if type(result) is Deferred], request)

    def deliver(self, request: Request) -> Any:
        """The same containers around the target's tensors."""
        delivered: dict[Deferred, object] = {}
        results = list(self._results)
        for index, result in enumerate(results):
            if type(result) is Deferred:
                try:
                    if result not in delivered:
                        delivered[result] = router.deliver(request, result)
                except Exception as error:
                    locate_at(error, self._paths[index])
                    raise
                results[index] = delivered[result]
        return self._structure.rebuild(results)


def _for_each_tensor(
    tree: object, request: Request, step: _Step
) -> tuple[list[Leaf], Structure, list[object]]:
    """Gives what `step` makes of each tensor, once for tied ones, and other leaves as they are."""
    request.in_tree = framework_of(tree) is None
    if request.in_tree and container_of(tree) is None:
        raise ArgumentTypeError(
            f"a {type(tree).__name__} is neither a tensor nor a container; see register_container"
        )
    leaves, structure = flatten(tree)
    tensors, results = _load(leaves, request)
    if structure.has_repeats and not all(map(request.keeps_tied, tensors.values())):
        leaves, structure = flatten(tree, expand=True)
        tensors, results = _load(leaves, request)
    check_kinds((tensor.dtype for tensor in tensors.values()), request)
    tied: dict[Hashable, object] = {}
    for index, tensor in tensors.items():
        value, framework, path = leaves[index]
        assert framework is not None
        key: Hashable = index
        if request.keeps_tied(tensor):
            # Tensors over the same memory may have different gradients.
            by_object = not tensor.size or (framework is request.target and needs_grad(tensor))
            key = (id(value),) if by_object else view_key(tensor)
        try:
            if key not in tied:
                tied[key] = step(request, framework, value, tensor)
        except Exception as error:
            locate_at(error, path)
            raise
        results[index] = tied[key]
    return leaves, structure, results


def _load(leaves: list[Leaf], request: Request) -> tuple[dict[int, Tensor], list[object]]:
    """A view of each leaf that has one, by its place, and the result for each of the others."""
    tensors, results = {}, [leaf.value for leaf in leaves]
    for index, (value, framework, path) in enumerate(leaves):
        if framework is None:
            continue
        try:
            tensors[index] = request.load(framework, value)
        except Exception as error:
            refused = isinstance(error, UnsupportedSourceError)
            results[index] = router.keep(request, framework, value) if refused else None
            if results[index] is None:
                locate_at(error, path)
                raise
    return tensors, results


def check_kinds(dtypes: Iterable[DType], request: Request) -> None:
    """Refuses a `dtype=` that would cast none of a tree's tensors, which have these types."""
    if not request.in_tree or (wanted := request.dtype) is None:
        return
    found = dict.fromkeys(dtypes)
    if found and all(dtype.kind != wanted.kind for dtype in found):
        mapping = {dtype.name: wanted.name for dtype in found}
        raise DTypeError(
            f"in a tree, dtype={wanted.name!r} casts only {wanted.kind} tensors, and there are "
            f"none; to cast other kinds, name them, as in dtype={mapping}"
        )


def _fill(results: list[Deferred], request: Request) -> None:
    """Writes those that are still empty, in one batch for each pair of devices."""
    batches: dict[tuple[Device, Device], list[tuple[Deferred, Tensor]]] = {}
    for deferred in results:
        if (source := deferred.source) is not None:
            devices = deferred.result.buffer.device, source.buffer.device
            batches.setdefault(devices, []).append((deferred, source))
            deferred.source = None
    for batch in batches.values():
        dsts = [deferred.result for deferred, _ in batch]
        srcs = [source for _, source in batch]
        write_new(dsts, srcs, batch[0][0].stream, request.non_blocking, request.saturate)
