"""Every private name of another library that we use, each behind a probe.

A probe looks for the names once, and checks what it can of their behaviour. It gives what it found,
or None, and then its caller takes a public way that is slower or copies, but is safe.
`INTEROP_DISABLE_PROBES` turns probes off: `all`, or names with commas between them.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from types import CodeType, SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar

from interop.errors import ArgumentError

_Found = TypeVar("_Found")

PROBES: dict[str, "Probe[Any]"] = {}


class Probe(Generic[_Found]):
    """`find` is named after its library, and raises if that is not as we expect."""

    def __init__(self, find: Callable[[], _Found], fallback: str, until: str) -> None:
        self.name = find.__name__
        self.library = self.name.partition("_")[0]
        self.fallback = fallback  # What happens without it.
        self.until = until  # It can be deleted when this is so.
        self._find = find

    def __call__(self) -> _Found | None:
        return self._outcome[0]

    @property
    def state(self) -> str:
        return self._outcome[1]

    @cached_property
    def _outcome(self) -> tuple[_Found | None, str]:
        if self.name in disabled():
            return None, "turned off"
        try:
            return self._find(), "on"
        except MemoryError:
            raise
        except Exception as error:  # A private name can change in any way.
            return None, f"not found ({type(error).__name__}: {error})"


def disabled() -> set[str]:
    names = set(os.environ.get("INTEROP_DISABLE_PROBES", "").replace(",", " ").split())
    if unknown := names - {"all", *PROBES}:
        raise ArgumentError(
            f"INTEROP_DISABLE_PROBES names no probe with {min(unknown)!r}; it takes 'all', or any "
            f"of {', '.join(PROBES)}"
        )
    return set(PROBES) if "all" in names else names


def _probe(*, fallback: str, until: str) -> Callable[[Callable[[], _Found]], Probe[_Found]]:
    def register(find: Callable[[], _Found]) -> Probe[_Found]:
        PROBES[find.__name__] = probe = Probe(find, fallback, until)
        return probe

    return register


def _expect(holds: object, what: str) -> None:
    if not holds:
        raise LookupError(f"expected {what}")


class StorageFields(NamedTuple):
    """Positions in a c10::StorageImpl, in words, and the private members that go with them."""

    data: int
    deleter: int
    context: int
    nbytes: int
    address_of: object  # The getter of a storage's StorageImpl.
    shared_descriptor: Callable[[Any], int]  # It raises for other kinds of shared memory.


@_probe(
    fallback="a view of a host tensor is a copy, because torch could free the memory under it; "
    "a tensor must not be resized while a call is reading it",
    until="torch can keep a storage's memory alive across resize_() and share_memory_()",
)
def torch_storage() -> StorageFields:
    cls = import_module("torch").UntypedStorage
    nbytes = 1237  # Unlike any other field's value.
    storage = cls(nbytes, device="cpu")
    words = list((ctypes.c_size_t * 9).from_address(storage._cdata))  # Every version's is longer.
    # The address, then its context and deleter in either order, then the device and the size. The
    # context of plain host memory is its address.
    data, context = (i for i, word in enumerate(words) if word == storage.data_ptr())
    _expect(context - data <= 2 and words[data + 4] == nbytes, "a storage's usual fields")
    deleter = data + 1 if context == data + 2 else data + 2
    return StorageFields(data, deleter, context, data + 4, cls._cdata, cls._get_shared_fd)


class Tracers(NamedTuple):
    is_jit_tracing: Callable[[], bool]
    count_modes: Callable[[], int]
    mode_state: dict[str, Any]  # Its MODE_FLAG is False if no thread has a dispatch mode.
    has_export_mode: Callable[[], bool]


MODE_FLAG = "_is_in_torch_dispatch_mode"


@_probe(
    fallback="jit.trace, make_fx and export are noticed, but other dispatch modes miss our work",
    until="torch has a public call that says whether a dispatch mode is on",
)
def torch_tracers() -> Tracers:
    native = import_module("torch")._C
    key = native.DispatchKey.PreDispatch  # The modes of torch.export are on a stack of their own.
    is_included = native._dispatch_tls_is_dispatch_key_included
    is_excluded = native._dispatch_tls_is_dispatch_key_excluded
    found = Tracers(
        native._is_tracing,
        native._len_torch_dispatch_stack,
        vars(import_module("torch.utils._python_dispatch")),
        lambda: is_included(key) and not is_excluded(key),
    )
    answers = found.is_jit_tracing(), found.count_modes(), found.has_export_mode()
    _expect(all(isinstance(answer, int) for answer in answers), "flags and a count")
    return found


@_probe(
    fallback="every tensor is asked for its forward-mode tangent, which is slower",
    until="torch has a public call that says whether forward-mode AD is on",
)
def torch_dual_level() -> tuple[dict[str, Any], str]:
    """A namespace, and the name in it that is -1 outside `dual_level`."""
    state = vars(import_module("torch.autograd.forward_ad"))
    _expect(isinstance(state["_current_level"], int), "a number")
    return state, "_current_level"


@_probe(
    fallback="a view made inside vmap or grad keeps its tensor, and so that tensor's graph, alive",
    until="torch.func has a public way to step outside its transforms",
)
def torch_transforms() -> tuple[Callable[[], bool], Callable[[], Any]]:
    """Whether a transform is on, and a context that turns them off."""
    native = import_module("torch")._C
    with native._DisableFuncTorch():
        native._are_functorch_transforms_active()
    return native._are_functorch_transforms_active, native._DisableFuncTorch


@_probe(
    fallback="autograd's zero tensors, which have no memory, are refused",
    until="torch has a public test for them",
)
def torch_zero_tensors() -> Any:
    return import_module("torch").Tensor._is_zerotensor


@_probe(
    fallback="torch.cuda.current_stream is asked, which is slower",
    until="the oldest supported torch has the DLPack exchange table, which gives the stream",
)
def torch_raw_stream() -> Any:
    """Builds without CUDA lack it."""
    return import_module("torch")._C._cuda_getCurrentRawStream


@_probe(
    fallback="a DataLoader worker's batch takes one more pass, through share_memory_()",
    until="torch has a public call that allocates shared memory",
)
def torch_shared_storage() -> Any:
    return import_module("torch").UntypedStorage._new_shared


@_probe(
    fallback="a DTensor whose shards are offloaded to the CPU is refused as a result",
    until="DTensor.from_local can leave a shard on the CPU",
)
def torch_offloaded_dtensor() -> Any:
    # Before torch 2.5, the package itself was private.
    package = import_module("torch.distributed.tensor")
    if not hasattr(package, "DTensor"):
        package = import_module("torch.distributed._tensor")
    return sys.modules[package.DTensor.from_local.__module__]._FromTorchTensor.apply


@_probe(
    fallback="a class that only torch's pytree registry knows is not walked as a container",
    until="torch's pytree registry is public",
)
def torch_pytrees() -> Any:
    nodes = import_module("torch.utils._pytree").SUPPORTED_NODES
    fields = ("flatten_fn", "flatten_with_keys_fn", "unflatten_fn")
    _expect(all(hasattr(nodes[list], name) for name in fields), f"entries with {fields}")
    return nodes


@_probe(
    fallback="jax.device_put is used: it is slower, drops a weak type, and commits a GPU result",
    until="JAX has a public call that makes an uncommitted or weakly typed array over a buffer",
)
def jax_device_put() -> Any:
    put = import_module("jax._src.interpreters.pxla").batched_device_put
    # A trial call would start JAX's backends, which take most of a GPU's memory.
    parameters = list(import_module("inspect").signature(put).parameters)
    _expect(parameters[:5] == ["aval", "sharding", "xs", "devices", "committed"], "its parameters")
    return put


@_probe(
    fallback="jax.set_mesh(None) is used, which raises inside jit or before JAX 0.10.2",
    until="jax.set_mesh(None) works inside jit in the oldest supported JAX",
)
def jax_mesh_settings() -> list[tuple[Any, Any, object]]:
    """For each of this thread's mesh settings: its swap, its set, and its value for no mesh."""
    config, mesh = import_module("jax._src.config"), import_module("jax._src.mesh")
    home = mesh if hasattr(mesh, "device_context") else config  # Recent releases moved them.
    settings = [
        (home.abstract_mesh_context_manager, mesh.empty_abstract_mesh),
        (home.device_context, vars(mesh).get("empty_concrete_mesh")),
    ]
    return [(setting.swap_local, setting.set_local, empty) for setting, empty in settings]


@_probe(
    fallback="a trial operation shows whether a tape is watching, which is slower",
    until="TensorFlow has a public call that says whether a tape watches a tensor",
)
def tensorflow_tapes() -> Any:
    is_watched = import_module("tensorflow.python.ops.gradients_util").PossibleTapeGradientTypes
    _expect(is_watched([]) == 0, "0 for no tensors")
    return is_watched


@_probe(
    fallback="every OrtValue is read-only, because it may view an array that is",
    until="an OrtValue's DLPack export has the read-only flag",
)
def onnxruntime_source_array() -> Callable[[Any], object]:
    """The NumPy array that an OrtValue was made from, or None."""
    array = import_module("numpy").zeros(1, "float32")
    value = import_module("onnxruntime").OrtValue.ortvalue_from_numpy(array)
    _expect(value._numpy_obj is array, "an OrtValue to keep its array")
    return lambda value: getattr(value, "_numpy_obj", None)


@_probe(
    fallback="a CuPy array is held until our work on it ends, so its pool reuses it later",
    until="CuPy says which stream allocated a block",
)
def cupy_arenas() -> Callable[[Any, int], object]:
    """A pool's arena for the stream with this handle."""
    pool = import_module("cupy.cuda.memory").SingleDeviceMemoryPool
    arena_of: Callable[[Any, int], object] = pool._arena
    return arena_of


@_probe(
    fallback="memory that comes back from CuPy is held and ordered as if it were CuPy's own",
    until="CuPy's UnownedMemory shows its owner",
)
def cupy_memory_owner() -> Any:
    return import_module("cupy.cuda").UnownedMemory._owner.__get__


@_probe(
    fallback="a CuPy stream counts as foreign, so later work waits for the whole device",
    until="a CuPy stream says whether it owns its handle",
)
def cupy_own_streams() -> str:
    """The attribute that a `cupy.cuda.Stream` sets only if it did not make its own handle."""
    cls = import_module("cupy.cuda").Stream
    if hasattr(cls, "from_external"):  # From CuPy 14 on.
        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, 0))
        _expect(cls.from_external(foreign)._foreign_stream_ref is foreign, "the foreign stream")
    return "_foreign_stream_ref"


@_probe(
    fallback="shared memory that is put on a queue and never received lasts as long as its sender",
    until="multiprocessing tells a reducer where its message is going",
)
def multiprocessing_queues() -> dict[CodeType, Callable[[dict[str, Any]], Any]]:
    """The functions that pickle for queues, and how to find the connection in their variables."""
    queues = import_module("multiprocessing.queues")
    put, feed = queues.SimpleQueue.put.__code__, queues.Queue._feed.__code__
    _expect("_writer" in put.co_names and "send_bytes" in feed.co_varnames, "their variables")
    return {
        put: lambda variables: variables["self"]._writer,
        feed: lambda variables: variables["send_bytes"].__self__,
    }
