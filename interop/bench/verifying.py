"""Checks that a timed copy gives the right values, since a wrong one can be as fast as it likes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.api import zeros
from interop.api.native import asarray, copy
from interop.core.native import Tensor
from interop.errors import MismatchError

_SLAB_BYTES = 16 << 20  # Compared at a time, so that the check needs little memory.


def wipe(dst: Tensor) -> None:
    """Or what was there before could pass for the copy's work."""
    copy(dst, zeros((), dst.dtype, device=dst.device))


def verify(
    dst: Tensor,
    values: NDArray[Any],
    src_index: NDArray[Any] | None = None,
    dst_index: NDArray[Any] | None = None,
) -> None:
    """`values` is the source as a NumPy view. NumPy puts it in order, and the host casts that."""
    found = asarray(dst, device="cpu").numpy()
    count = len(values if src_index is None else src_index)
    step = max(_SLAB_BYTES // values[:1].nbytes, 1)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        ordered = np.ascontiguousarray(values[rows if src_index is None else src_index[rows]])
        expected = asarray(ordered, dtype=dst.dtype).numpy()
        written = found[rows if dst_index is None else dst_index[rows]]
        if written.shape != expected.shape or written.tobytes() != expected.tobytes():
            raise MismatchError("the copy gave wrong values")
