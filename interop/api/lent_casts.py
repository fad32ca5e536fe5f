"""What `borrow` does so that a cast which only the kernel asked for loses nothing of the array."""

from typing import Any

import ml_dtypes

from interop.api.native import asarray
from interop.core.native import DType, Tensor
from interop.errors import ArgumentError

_limits_of: Any = ml_dtypes.iinfo
_WIDE = ("float32", "float64", "complex64", "complex128")


def is_lossless(source: DType, lent: DType) -> bool:
    """Whether values that passed `check_fits` are certain to come back from `lent` as they were."""
    if source.kind == "bool" or source.kind == lent.kind == "integer":
        return True
    return lent.name in _WIDE and lent.bits > source.bits


def check_fits(values: Tensor, dtype: DType, stream: object, whose: str) -> None:
    """Refuses values that a cast to an integer type would wrap or clamp."""
    if dtype.kind != "integer" or values.dtype.kind == "bool" or not values.size:
        return
    limits = _limits_of(dtype.name)
    if values.dtype.kind == "integer":
        given = _limits_of(values.dtype.name)
        if limits.min <= given.min and given.max <= limits.max:
            return
    # NumPy is slow on the narrow types, or lacks them.
    wider = "int8" if values.dtype.bits < 8 else None
    if values.dtype.kind == "float":
        wider = "float32" if values.dtype.bits < 32 else None
    numbers = asarray(values, dtype=wider, device="cpu", stream=stream).numpy()
    for number in (numbers.min().item(), numbers.max().item()):
        if not int(limits.min) - 1 < number < int(limits.max) + 1:
            raise ArgumentError(f"{whose} {number}, which does not fit in {dtype}")


def with_changes(original: Tensor, lent: Tensor, stream: object) -> Tensor:
    """A host copy of `original`, with each element that differs in `lent` from how it was lent."""
    merged = asarray(original, device="cpu", copy=True, stream=stream).numpy()
    before = asarray(merged, dtype=lent.dtype).numpy()
    after = asarray(lent, device="cpu", stream=stream).numpy()
    bits = f"u{after.itemsize}"  # So that a NaN equals itself, and -0.0 differs from 0.0.
    changed = before.view(bits) != after.view(bits)
    written = asarray(after[changed])
    check_fits(written, original.dtype, None, "the kernel wrote")
    merged[changed] = written.astype(original.dtype).numpy()
    return asarray(merged)
