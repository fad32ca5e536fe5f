"""New arrays in JAX's own memory. Only those can be donated to a computation."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from interop.core.host_memory import ask_for_huge_pages
from interop.core.native import Buffer, Device, DType, Tensor, resolved
from interop.frameworks.versions import release
from interop.probes import jax_mesh_settings

# Each new shape costs a compilation of about 20 ms. Below this, donation saves less than that.
SMALLEST_DONATABLE = 16 << 20

_RELEASE = release(jax.__version__)


@cache
def can_allocate(device: Device) -> bool:
    if device.type == "cpu":
        return find_spec("jax.experimental.buffer_callback") is not None
    return device.type == "cuda"


def allocate(shape: tuple[int, ...], dtype: DType, device: Device, home: Any) -> tuple[Any, Tensor]:
    """An uncommitted array on `home`, which is JAX's name for `device`, and a view to fill it."""
    with _unchecked(), keeping_device(device):
        # Until it is ready, JAX's earlier work may still be using the same memory.
        array = new_array(shape, dtype.name, home).block_until_ready()
    address = array.unsafe_buffer_pointer()
    if device.type == "cpu":
        ask_for_huge_pages(address, array.nbytes)
    buffer = Buffer.wrap(address, array.nbytes, device=device, owner=array)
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


@contextmanager
def _unchecked() -> Iterator[None]:
    """These checks would report values that we only carry, or memory that is not yet set."""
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
    output = jax.core.ShapedArray(shape, np.dtype(getattr(jax.numpy, dtype)))
    if home.platform != "cpu":
        return jax.jit(lambda: jax.numpy.zeros(shape, output.dtype)).lower().compile()
    from jax.experimental.buffer_callback import buffer_callback

    # It leaves its output alone. `lax.empty` would spend a pass on zeros.
    return jax.jit(buffer_callback(lambda context, out: None, output)).lower().compile()
