"""Stored pickles name this module."""

from interop.core.native import as_dtype

__all__ = ["as_dtype"]
