"""The public functions, which the features above use as any program would."""

from interop.api.likeness import framework_of
from interop.api.native import (
    asarray,
    borrow,
    convert,
    copy,
    copy_many,
    empty,
    explain,
    from_dlpack,
    scaled,
    zeros,
)
from interop.api.registration import register_container, register_framework
from interop.api.stacking import concat, stack
from interop.api.taking import take
from interop.api.warming import warm_up

__all__ = [
    "asarray",
    "borrow",
    "concat",
    "convert",
    "copy",
    "copy_many",
    "empty",
    "explain",
    "framework_of",
    "from_dlpack",
    "register_container",
    "register_framework",
    "scaled",
    "stack",
    "take",
    "warm_up",
    "zeros",
]
