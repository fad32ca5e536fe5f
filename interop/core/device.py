"""Stored pickles name this module."""

from interop.core.native import as_device

__all__ = ["as_device"]
