"""How a copy gets into JAX's own memory on a GPU. Only that memory can be donated there.

Usually we fill memory of our own, and JAX copies from that in its own time. To write straight into
JAX's memory we must wait for its running computation, which may still be using the same bytes.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np

from interop.core.native import Buffer, Device, DType, Tensor, resolved
from interop.frameworks.versions import release
from interop.memory.adaptors import Statistics
from interop.probes import jax_mesh_settings

# A smaller result is always staged, since JAX's memory costs a compilation for each new shape.
SMALLEST_UNSTAGED = 16 << 20
# Staged results exist twice for a while, so together they take at most this much of what is free.
STAGING_SHARE = 1 / 8

_RELEASE = release(jax.__version__)


@cache
def staging(device: Device) -> Statistics:
    """The allocator of the results that JAX has yet to copy on this GPU."""
    return Statistics("cupy")


def has_room_to_stage(nbytes: int, device: Device) -> bool:
    if nbytes < SMALLEST_UNSTAGED:
        return True
    import cupy

    with keeping_device(device):
        free, _ = cupy.cuda.Device(device.index).mem_info
    return bool(staging(device).live_bytes + nbytes <= free * STAGING_SHARE)


def allocate(shape: tuple[int, ...], dtype: DType, device: Device, home: Any) -> tuple[Any, Tensor]:
    """An uncommitted array on `home`, which is JAX's name for `device`, and a view to fill it."""
    with keeping_device(device):
        # Until it is ready, JAX's earlier work may still be using the same memory.
        array = new_array(shape, dtype.name, home).block_until_ready()
    buffer = Buffer.wrap(array.unsafe_buffer_pointer(), array.nbytes, device=device, owner=array)
    return array, Tensor.from_buffer(buffer, dtype, shape)


def keeping_device(device: Device) -> AbstractContextManager[None]:
    """Surrounds JAX's work on `device`. XLA leaves current whichever GPU it used last."""
    if device.type == "cpu":
        return nullcontext()
    resolved("cuda")
    from interop.backends.cuda import context  # Only now that CUDA has started.

    return context.keeping_device()


def own_copy(array: Any) -> Any:
    with _unchecked(), outside_mesh(), jax.ensure_compile_time_eval():
        return array.copy()


def unstaged(array: Any) -> Any:
    """JAX's own copy of an array on one device. A transfer, unlike `copy`, compiles nothing."""
    if _RELEASE < (0, 10):  # On one device, older releases may share in spite of `may_alias`.
        return own_copy(array)
    with _unchecked(), outside_mesh(), jax.ensure_compile_time_eval():
        return jax.device_put(array, array.sharding, may_alias=False)


@contextmanager
def _unchecked() -> Iterator[None]:
    """These checks would report values that we only carry."""
    with jax.debug_nans(False), jax.debug_infs(False):
        yield


@contextmanager
def outside_mesh() -> Iterator[None]:
    """Under a mesh, a computation runs on all of its devices, and refuses an array on one."""
    with ExitStack() as stack:
        if _RELEASE >= (0, 5, 3) and not jax.sharding.get_abstract_mesh().empty:
            stack.enter_context(jax.ensure_compile_time_eval())
            _leave_mesh(stack)
        yield


def _leave_mesh(stack: ExitStack) -> None:
    if (settings := jax_mesh_settings()) is None:
        stack.enter_context(jax.set_mesh(None))
        return
    for swap, restore, no_mesh in settings:
        stack.callback(restore, swap(no_mesh))


def new_array(shape: tuple[int, ...], dtype: str, home: Any) -> Any:
    with jax.default_device(home), outside_mesh():
        return _allocation(shape, dtype, home)()


@lru_cache(maxsize=256)
def _allocation(shape: tuple[int, ...], dtype: str, home: Any) -> Any:
    element = np.dtype(getattr(jax.numpy, dtype))
    return jax.jit(lambda: jax.numpy.zeros(shape, element)).lower().compile()
