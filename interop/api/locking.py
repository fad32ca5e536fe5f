"""Holding a lock safely, for the features above."""

from interop.core.locking import holding

__all__ = ["holding"]
