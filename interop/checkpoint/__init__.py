"""Checkpoint files: safetensors, NumPy's and torch's, to and from any framework and device."""

from interop.checkpoint.loading import load
from interop.checkpoint.opening import Checkpoint, open
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.restoring import restore
from interop.checkpoint.saving import save

__all__ = ["Checkpoint", "Placeholder", "load", "open", "restore", "save"]
