"""Checks that a timed copy gives the right values, since a wrong one can be as fast as it likes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.api.native import asarray, copy
from interop.core.native import Tensor
from interop.errors import MismatchError

_SLAB_BYTES = 16 << 20  # Compared at a time, so that the check needs little memory.
_CARRIERS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}


def wipe(dst: Tensor) -> None:
    """Or what was there before could pass for the copy's work."""
    copy(_bytes(dst), 0)


def verify(
    dst: Tensor,
    dense: Tensor,
    arrange: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
    src_index: NDArray[Any] | None = None,
    dst_index: NDArray[Any] | None = None,
) -> None:
    """`arrange` takes the source's view of `dense`. NumPy reorders that, and the host casts."""
    found, values = _bits(dst), arrange(_bits(dense))
    count = len(values if src_index is None else src_index)
    step = max(_SLAB_BYTES // values[:1].nbytes, 1)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        ordered = np.ascontiguousarray(values[rows if src_index is None else src_index[rows]])
        source = _bytes(asarray(ordered)).view(dense.dtype).reshape(ordered.shape)
        expected = _bits(asarray(source, dtype=dst.dtype))
        written = found[rows if dst_index is None else dst_index[rows]]
        if written.shape != expected.shape or written.tobytes() != expected.tobytes():
            raise MismatchError("the copy gave wrong values")


def _bytes(dense: Tensor) -> Tensor:
    return dense.reshape(-1).view("uint8")


def _bits(dense: Tensor) -> NDArray[Any]:
    """On the host, in a type of the same width, since NumPy lacks some of ours."""
    flat: NDArray[Any] = asarray(_bytes(dense), device="cpu").numpy()
    return flat.view(_CARRIERS[dense.dtype.itemsize]).reshape(dense.shape)
