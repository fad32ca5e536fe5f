"""Converts every tensor of a tree, with small copies between host and GPU made together."""

from collections.abc import Callable, Hashable
from typing import Any

from interop.copying.batching import write_new
from interop.core.device import Device
from interop.core.tensor import Tensor, view_key
from interop.errors import ArgumentTypeError
from interop.routing import router
from interop.routing.containers import container_of
from interop.routing.framework import Framework, framework_of
from interop.routing.request import Request
from interop.routing.router import Deferred
from interop.routing.trees import Leaf, flatten, locate_at

_Step = Callable[[Request, Framework, object, Tensor], object]


def convert_tree(tree: object, request: Request) -> Any:
    """The same containers around converted tensors."""
    return CopiedTree(tree, request).deliver(request)


def map_tensors(tree: object, request: Request, step: _Step) -> Any:
    """The same containers around what `step` makes of each tensor."""
    leaves, structure = flatten(_checked(tree))
    return structure.rebuild(_for_each_tensor(leaves, request, step))


class CopiedTree:
    """A tree, or one tensor, whose copies have all been made. Its sources may now change."""

    def __init__(self, tree: object, request: Request) -> None:
        leaves, self._structure = flatten(_checked(tree))
        self._results = _for_each_tensor(leaves, request, router.convert_or_defer)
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


def _checked(tree: object) -> object:
    if container_of(tree) is None and framework_of(tree) is None:
        raise ArgumentTypeError(
            f"a {type(tree).__name__} is neither a tensor nor a dict, list, tuple or dataclass"
        )
    return tree


def _for_each_tensor(leaves: list[Leaf], request: Request, step: _Step) -> list[object]:
    """What `step` makes of each distinct tensor, and the other leaves as they are."""
    # An entry holds its tensor, so that no address in a key is reused.
    done: dict[Hashable, tuple[Tensor, object]] = {}
    results = []
    for value, framework, path in leaves:
        if framework is not None and id(value) not in done:
            try:
                tensor = request.load(framework, value)
                key = view_key(tensor)
                if key not in done or tensor.size == 0:
                    done[key] = tensor, step(request, framework, value, tensor)
                done[id(value)] = done[key]
            except Exception as error:
                locate_at(error, path)
                raise
        results.append(value if framework is None else done[id(value)][1])
    return results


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
