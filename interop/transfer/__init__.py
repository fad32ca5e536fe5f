"""Moves whole trees of tensors along a pipeline."""

from interop.transfer import registration  # noqa: F401 (importing it registers pickling)
from interop.transfer.prefetch import prefetch
from interop.transfer.sharing import share

__all__ = ["prefetch", "share"]
