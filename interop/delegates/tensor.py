"""A tensor with two sides, the host's and a handle's, of which at most one is stale."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from interop.api import empty, zeros
from interop.core.buffer import Buffer
from interop.core.device import Device
from interop.core.dtype import DType, as_dtype
from interop.core.tensor import Tensor
from interop.delegates.delegate import Delegate, Flags
from interop.errors import ArgumentError, ArgumentTypeError, DelegateError, DTypeError, InteropError
from interop.routing.framework import (
    Framework,
    declare_framework,
    mark_readonly,
    source_of,
    watch_writes,
)

_preparing = threading.RLock()


class DelegatedTensor:
    """Copies between its sides only when a stale one is read. It works in `convert` and `copy`.

    It takes `handle` over, which holds the values. With no handle it starts as zeros on the host.
    """

    _handle: Any = None

    def __init__(
        self, delegate: Delegate, shape: int | Iterable[int], dtype: object, handle: Any = None
    ) -> None:
        if not isinstance(delegate, Delegate):
            raise ArgumentTypeError(f"expected a Delegate, not {delegate!r}")
        if as_dtype(dtype).is_object:
            raise DTypeError(f"{dtype} elements have no fixed bytes for a delegate to hold")
        self._host: Tensor | None = (zeros if handle is None else empty)(
            shape, dtype, label="DelegatedTensor"
        )
        _prepare_once(delegate)
        watch_writes(self._host.buffer, _ADAPTER, weakref.ref(self))
        self._delegate, self._shape, self._dtype = delegate, self._host.shape, self._host.dtype
        self._lock = threading.RLock()
        self._stale: str | None = "handle" if handle is None else "host"
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def stale(self) -> str | None:
        """The side that is out of date: "host", "handle" or None."""
        return self._stale

    def read_host(self) -> Tensor:
        """The host side, up to date and read-only. It shows later copies from the handle."""
        with self._lock:
            host = self._host_side()
            if self._stale == "host":
                try:
                    _call(self._delegate, "copy_from_handle", self._handle, host)
                finally:
                    self._stale = "host"  # A delegate that used `copy` has passed for a writer.
                self._stale = None
            return mark_readonly(host)

    def read_handle(self) -> Any:
        """The handle, up to date. It stays this tensor's, and must not be written."""
        with self._lock:
            if self._stale == "handle":
                _call(self._delegate, "copy_to_handle", self._handle_side(), self.read_host())
                self._stale = None
            return self._handle_side()

    @contextmanager
    def edit_host(self) -> Iterator[Tensor]:
        """The host side, up to date, to write during the block. The handle is then stale."""
        with self._lock:
            self.read_host()
            self._stale = "handle"
            try:
                yield self._host_side()
            finally:
                self._stale = "handle"

    @contextmanager
    def edit_handle(self, *, discard: bool = False) -> Iterator[Any]:
        """The handle, to write during the block. The host side is then stale.

        With `discard`, the block overwrites everything, and the old values are not copied in.
        """
        with self._lock:
            handle = self._handle_side() if discard else self.read_handle()
            # A half-done overwrite must not pass for the values while the host has them.
            stale_on_failure = "handle" if discard and self._stale != "host" else "host"
            try:
                yield handle
            except BaseException:
                self._stale = stale_on_failure
                raise
            self._stale = "host"

    def set_handle(self, handle: Any, *, holds_values: bool) -> None:
        """Take over `handle` and free the old one. The values are its, or stay what they were."""
        if handle is None:
            raise ArgumentError("a handle cannot be None; release() frees the old one")
        with self._lock:
            self._host_side()
            if not holds_values:
                self.read_host()
            old, self._handle = self._handle, handle
            self._stale = "host" if holds_values else "handle"
            if not (old is None or old is handle or (isinstance(old, Integral) and old == handle)):
                _call(self._delegate, "free_handle", old)

    def release(self) -> None:
        """Free the handle now. Views of the host side stay valid, but this tensor does not."""
        with self._lock:
            handle, self._handle, self._host = self._handle, None, None
        if handle is not None:
            _call(self._delegate, "free_handle", handle)

    def __del__(self) -> None:
        if self._handle is not None:
            self.release()

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("a handle cannot be pickled or copied; use .read_host()")

    def __repr__(self) -> str:
        state = "released" if self._host is None else f"stale={self._stale!r}"
        return f"DelegatedTensor({self._delegate!r}, {self._shape}, {self._dtype}, {state})"

    def _host_side(self) -> Tensor:
        if self._host is None:
            raise DelegateError("this delegated tensor has been released")
        return self._host[...]

    def _handle_side(self) -> Any:
        like = self._host_side()
        if self._handle is None:
            self._handle = _call(self._delegate, "new_handle", mark_readonly(like))
        if self._handle is None:
            raise DelegateError(f"new_handle of {self._delegate!r} gave None")
        return self._handle


def _call(delegate: Delegate, callback: str, *arguments: object) -> Any:
    try:
        return getattr(delegate, callback)(*arguments)
    except InteropError:
        raise
    except Exception as error:
        raise DelegateError(f"{callback} of {delegate!r} failed: {error!r}") from error


def _prepare_once(delegate: Delegate) -> None:
    with _preparing:
        if getattr(delegate, "_interop_prepared", False):
            return
        flags = delegate.flags
        if flags & Flags.REQUIRE_PROPAGATED_SHAPES and not flags & Flags.ALLOW_DYNAMIC_TENSORS:
            raise DelegateError("REQUIRE_PROPAGATED_SHAPES needs ALLOW_DYNAMIC_TENSORS")
        _call(delegate, "prepare")
        vars(delegate)["_interop_prepared"] = True


class _Adapter(Framework):
    def read(self, obj: DelegatedTensor, stream: object) -> Tensor:
        return obj.read_host()

    def read_near(
        self, obj: DelegatedTensor, stream: object, near: Device | None, needs_values: bool
    ) -> Tensor:
        handle = obj._handle
        if near is not None and near.type == "cuda" and isinstance(handle, Tensor):
            handle = obj.read_handle() if needs_values else handle
            if (handle.shape, handle.dtype) == (obj.shape, obj.dtype):
                return mark_readonly(handle)
        return obj.read_host() if needs_values else mark_readonly(obj._host_side())

    def read_destination(self, obj: DelegatedTensor, stream: object) -> Tensor:
        return obj._host_side()

    def note_write(self, buffer: Buffer) -> None:
        written = source_of(buffer)()
        if written is not None:
            with written._lock:
                written._stale = "handle"


_ADAPTER = _Adapter("a delegated tensor", (DelegatedTensor,))
declare_framework("delegated", ["interop"], lambda: _ADAPTER)
