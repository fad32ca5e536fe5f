"""The public functions, which the features above use as any program would."""

from interop.api.batches import copy_many
from interop.api.creation import empty, zeros
from interop.api.functions import asarray, convert, copy, explain, from_dlpack
from interop.api.registration import register_framework
from interop.api.warming import warm_up

__all__ = [
    "asarray",
    "convert",
    "copy",
    "copy_many",
    "empty",
    "explain",
    "from_dlpack",
    "register_framework",
    "warm_up",
    "zeros",
]
