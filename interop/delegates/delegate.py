"""What a delegate is."""

import enum
from typing import Any

from interop.core.tensor import Tensor
from interop.errors import DelegateError


class Flags(enum.IntFlag):
    """TFLite's delegate flags, for the runtime that applies a delegate to read."""

    NONE = 0
    ALLOW_DYNAMIC_TENSORS = 1
    REQUIRE_PROPAGATED_SHAPES = 2
    PER_OPERATOR_PROFILING = 4
    HINT_FULLY_DELEGATED = 8


class Delegate:
    """Moves values between the host and another runtime's handles. A callback fails by raising.

    A handle is any object but None. `host` is a contiguous host tensor, valid during the call.
    """

    flags = Flags.NONE

    def prepare(self) -> None:
        """Get ready. This is called once, before the delegate's first tensor is made."""

    def new_handle(self, like: Tensor) -> Any:
        """A handle with room for that shape and dtype. Only tensors made without one need this."""
        raise missing(self, "new_handle")

    def copy_from_handle(self, handle: Any, host: Tensor) -> None:
        raise missing(self, "copy_from_handle")

    def copy_to_handle(self, handle: Any, host: Tensor) -> None:
        raise missing(self, "copy_to_handle")

    def free_handle(self, handle: Any) -> None:
        raise missing(self, "free_handle")


def missing(delegate: object, callback: str) -> DelegateError:
    return DelegateError(f"the delegate {delegate!r} has no {callback} callback")
