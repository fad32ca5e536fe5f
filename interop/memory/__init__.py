"""Allocators: choosing one, stacking adaptors on it, and seeing what is in use."""

from interop.core.native import Allocator
from interop.memory.adaptors import Limit, Statistics
from interop.memory.control import allocator, stats, trim, use
from interop.memory.pinning import pin
from interop.memory.tracking import Tracker

__all__ = [
    "Allocator",
    "Limit",
    "Statistics",
    "Tracker",
    "allocator",
    "pin",
    "stats",
    "trim",
    "use",
]
