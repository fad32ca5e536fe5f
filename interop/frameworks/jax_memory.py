"""New arrays in JAX's own host memory. Only those can be donated to a computation."""

import ctypes
import mmap
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from interop.core.buffer import Buffer
from interop.core.dtype import DType
from interop.core.tensor import Tensor

# Each new shape costs a compilation of about 20 ms. Below this, donation saves less than that.
SMALLEST_DONATABLE = 16 << 20


@cache
def can_allocate() -> bool:
    return find_spec("jax.experimental.buffer_callback") is not None


def allocate(shape: tuple[int, ...], dtype: DType, device: Any) -> tuple[Any, Tensor]:
    """An uncommitted array whose values are not set, and a writable view of it."""
    # Memory that is not set may hold anything, which these checks would report.
    with jax.default_device(device), jax.debug_nans(False), jax.debug_infs(False):
        array = _allocation(shape, dtype.name, device)().block_until_ready()
    address = array.unsafe_buffer_pointer()
    _ask_for_huge_pages(address, array.nbytes)
    return array, Tensor.from_buffer(Buffer.wrap(address, array.nbytes, owner=array), dtype, shape)


@lru_cache(maxsize=256)
def _allocation(shape: tuple[int, ...], dtype: str, device: Any) -> Any:
    """A computation that leaves its output alone. `lax.empty` would spend a pass on zeros."""
    from jax.experimental.buffer_callback import buffer_callback

    output = jax.core.ShapedArray(shape, np.dtype(getattr(jax.numpy, dtype)))
    return jax.jit(buffer_callback(lambda context, out: None, output)).lower().compile()


def _ask_for_huge_pages(address: int, nbytes: int) -> None:
    """Faulting small pages in takes several times as long as the copy that follows."""
    start = -address % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(
        ctypes.c_void_p(address + start), ctypes.c_size_t(nbytes - start), mmap.MADV_HUGEPAGE
    )
