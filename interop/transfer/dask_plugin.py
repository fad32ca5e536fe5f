"""Dask's serializers and `sizeof` for Tensor. Dask loads this through an entry point."""

import sys
from typing import Any

from interop.core.native import Tensor, elements_of
from interop.transfer.flat import view_frame
from interop.transfer.pickling import Header, from_host, holds_objects, join, on_host, split


def register(sizeof: Any) -> None:
    @sizeof.register(Tensor)  # type: ignore[untyped-decorator]
    def _(tensor: Tensor) -> int:
        if holds_objects(tensor):
            return int(sizeof(elements_of(tensor)))
        # A broadcast axis takes no memory.
        stored = tensor[tuple(slice(None if step else 1) for step in tensor.strides)]
        return stored.nbytes

    if not _register_serializers():
        sys.meta_path.insert(0, _ImportWatcher())


class _ImportWatcher:
    """Finds no module. `distributed` has no entry point for serializers, and is either absent or
    half imported when `register` runs, so this waits among its imports for its tables to exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("distributed.") and _register_serializers():
            # A new list, since the import system is walking the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def _register_serializers() -> bool:
    host: Any = sys.modules.get("distributed.protocol.serialize")
    cuda: Any = sys.modules.get("distributed.protocol.cuda")
    if not (hasattr(host, "dask_deserialize") and hasattr(cuda, "cuda_deserialize")):
        return False
    host.dask_serialize.register(Tensor, _serialize_host)
    host.dask_deserialize.register(Tensor, _deserialize_host)
    cuda.cuda_serialize.register(Tensor, _serialize_cuda)
    cuda.cuda_deserialize.register(Tensor, _deserialize_cuda)
    return True


def _serialize_host(tensor: Tensor) -> tuple[Header, list[memoryview]]:
    if holds_objects(tensor):
        raise NotImplementedError  # Dask goes on to its next family, which is pickle.
    header, data = split(tensor)
    return header, [memoryview(on_host(data))]


def _deserialize_host(header: Header, frames: list[Any]) -> Tensor:
    (frame,) = frames
    return from_host(header, frame, writable=True)


def _serialize_cuda(tensor: Tensor) -> tuple[Header, list[Tensor]]:
    if tensor.device.type != "cuda":
        raise NotImplementedError
    header, data = split(tensor)
    data.synchronize()  # The transport reads the frame on no stream of ours.
    return header, [data]


def _deserialize_cuda(header: Header, frames: list[Any]) -> Tensor:
    (frame,) = frames
    data = view_frame(frame)
    if data.device.type != "cuda":
        return from_host(header, data, writable=True)
    return join(header, data, writable=True)
