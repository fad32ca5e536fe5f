"""A tensor with two sides, the host's and a handle's, of which at most one is stale."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from interop.api import asarray, copy, empty, zeros
from interop.core.locking import holding
from interop.core.native import Buffer, Device, DType, Tensor, as_dtype
from interop.delegates.delegate import Delegate, Flags
from interop.errors import ArgumentError, ArgumentTypeError, DelegateError, DTypeError, InteropError
from interop.routing.native import (
    Framework,
    declare_framework,
    mark_readonly,
    rebind,
    source_of,
    watch_writes,
)

_preparing = threading.RLock()


class _Edit:
    """Owns the host side for the writable views of one `edit_host`, and so lives as long as any."""

    def __init__(self, host: Tensor) -> None:
        self.host = host


class DelegatedTensor:
    """A tensor with two sides: host memory, and a handle that another runtime holds.

    It copies between them only when a stale side is read, and works in `convert` and `copy`.

    Parameters
    ----------
    delegate : Delegate
    shape : int or tuple of int
    dtype : dtype
    handle : object, optional
        A handle that holds the values, which this tensor takes over. Without one, the tensor starts
        as zeros on the host.

    Raises
    ------
    DelegateError
        If a callback fails, here or in any method. A failed copy can be tried again.
    DTypeError
        For strings, variants and resources.

    Examples
    --------
    >>> t = interop.delegates.DelegatedTensor(interop.delegates.OpenClDelegate(), 2, "float32")
    >>> interop.copy(t, [1, 2])
    >>> interop.convert(t, "torch")
    tensor([1., 2.])
    """

    _handle: Any = None

    def __init__(
        self, delegate: Delegate, shape: int | Iterable[int], dtype: object, handle: Any = None
    ) -> None:
        if not isinstance(delegate, Delegate):
            raise ArgumentTypeError(f"expected a Delegate, not {delegate!r}")
        if as_dtype(dtype).is_object:
            raise DTypeError(f"{dtype} elements have no fixed size, so a delegate cannot hold them")
        host = (zeros if handle is None else empty)(shape, dtype, label="DelegatedTensor")
        _prepare_once(delegate)
        self._delegate, self._shape, self._dtype = delegate, host.shape, host.dtype
        self._host: Tensor | None = self._watched(host)
        self._host_was_read = False
        self._edits: weakref.WeakSet[_Edit] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._stale: str | None = "handle" if handle is None else "host"
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis, as a tuple.

        Examples
        --------
        >>> interop.delegates.DelegatedTensor(interop.delegates.Delegate(), 2, "int8").shape
        (2,)
        """
        return self._shape

    @property
    def dtype(self) -> DType:
        """The type of the elements.

        Examples
        --------
        >>> interop.delegates.DelegatedTensor(interop.delegates.Delegate(), 2, "int8").dtype
        DType('int8')
        """
        return self._dtype

    @property
    def stale(self) -> str | None:
        """The side that is out of date: "host", "handle" or None.

        Examples
        --------
        >>> interop.delegates.DelegatedTensor(interop.delegates.Delegate(), 2, "int8").stale
        'handle'
        """
        return self._stale

    def read_host(self) -> Tensor:
        """Get the present values, by a download if the host side is stale.

        Returns
        -------
        Tensor
            On the host. It is read-only, and later writes do not change it.

        Examples
        --------
        >>> t = interop.delegates.DelegatedTensor(interop.delegates.OpenClDelegate(), 2, "int8")
        >>> t.read_host().tolist()
        [0, 0]
        """
        with holding(self._lock):
            being_edited = bool(self._edits)
            host = self._fresh_host()
            if being_edited:
                return mark_readonly(asarray(host, copy=True))
            self._host_was_read = True
            return mark_readonly(host)

    def read_handle(self) -> Any:
        """Get the handle, after an upload if it is stale.

        Returns
        -------
        object
            It stays this tensor's, and must not be written.

        Examples
        --------
        >>> t = interop.delegates.DelegatedTensor(interop.delegates.OpenClDelegate(), 2, "int8")
        >>> t.read_handle().size, t.stale
        (2, None)
        """
        with holding(self._lock):
            if self._stale == "handle":
                stale_after = "handle" if self._edits else None
                host = mark_readonly(self._host_side())
                _call(self._delegate, "copy_to_handle", self._handle_side(), host)
                self._stale = stale_after
            return self._handle_side()

    @contextmanager
    def edit_host(self) -> Iterator[Tensor]:
        """Write the host side in a `with` block. The handle is then stale.

        Yields
        ------
        Tensor
            The present values. It is read-only after the block. A view or array made from it stays
            writable, and the handle counts as stale for as long as one lives.

        Examples
        --------
        >>> t = interop.delegates.DelegatedTensor(interop.delegates.OpenClDelegate(), 2, "int8")
        >>> with t.edit_host() as host:
        ...     host.numpy()[0] = 5
        >>> t.read_host().tolist(), t.stale
        ([5, 0], 'handle')
        """
        with holding(self._lock):
            self._fresh_host()
            editable = self._new_edit()
            self._stale = "handle"
            try:
                yield editable
            finally:
                if self._host is not None:
                    self._host_was_read = True
                    rebind(editable, mark_readonly(self._host))

    @contextmanager
    def edit_handle(self, *, discard: bool = False) -> Iterator[Any]:
        """Write the handle in a `with` block. The host side is then stale.

        Parameters
        ----------
        discard : bool
            Whether the block overwrites everything, so that the old values need no upload.

        Yields
        ------
        object
            The handle.

        Examples
        --------
        >>> t = interop.delegates.DelegatedTensor(interop.delegates.OpenClDelegate(), 2, "int8")
        >>> with t.edit_handle() as cl_buffer:
        ...     pass  # Queue your kernel here.
        >>> t.stale
        'host'
        """
        with holding(self._lock):
            handle = self._handle_side() if discard else self.read_handle()
            # A half-done overwrite must not pass for the values while the host has them.
            stale_on_failure = "handle" if discard and self._stale != "host" else "host"
            try:
                yield handle
            except BaseException:
                self._stale = stale_on_failure
                raise
            else:
                self._stale = "host"
            finally:
                self._refresh_edits()

    def set_handle(self, handle: Any, *, holds_values: bool) -> None:
        """Take over a handle, and free the old one.

        Parameters
        ----------
        handle : object
        holds_values : bool
            Whether the tensor takes the handle's values. Otherwise it keeps its own.

        Raises
        ------
        ArgumentError
            If `handle` is None.

        Examples
        --------
        >>> delegate = interop.delegates.OpenClDelegate()
        >>> t = interop.delegates.DelegatedTensor(delegate, 2, "int8")
        >>> t.set_handle(delegate.new_handle(t.read_host()), holds_values=False)
        >>> t.stale
        'handle'
        """
        if handle is None:
            raise ArgumentError("a handle cannot be None; release() frees the old one")
        with holding(self._lock):
            self._host_side()
            if not holds_values:
                self._fresh_host()
            old, self._handle = self._handle, handle
            self._stale = "host" if holds_values else "handle"
            if not (old is None or old is handle or (isinstance(old, Integral) and old == handle)):
                _call(self._delegate, "free_handle", old)
            self._refresh_edits()

    def release(self) -> None:
        """Free the handle now. Views of the host side stay valid, but this tensor does not.

        Examples
        --------
        >>> t = interop.delegates.DelegatedTensor(interop.delegates.OpenClDelegate(), 2, "int8")
        >>> t.release()
        >>> t
        DelegatedTensor(OpenClDelegate(), (2,), int8, released)
        """
        with holding(self._lock):
            handle, self._handle, self._host = self._handle, None, None
        if handle is not None:
            _call(self._delegate, "free_handle", handle)

    def __del__(self) -> None:
        # It uses none of this module's globals, which have gone late in Python's exit.
        handle, self._handle, self._host = self._handle, None, None
        if handle is not None:
            self._delegate.free_handle(handle)

    def __reduce__(self) -> Any:
        raise ArgumentTypeError(
            "a DelegatedTensor cannot be pickled or copied, since it holds a delegate's handle; "
            "use .read_host() to get its values"
        )

    def __repr__(self) -> str:
        state = "released" if self._host is None else f"stale={self._stale!r}"
        return f"DelegatedTensor({self._delegate!r}, {self._shape}, {self._dtype}, {state})"

    def _host_side(self) -> Tensor:
        if self._host is None:
            raise DelegateError("this delegated tensor has been released")
        return self._host[...]

    def _watched(self, host: Tensor) -> Tensor:
        watch_writes(host.buffer, _ADAPTER, weakref.ref(self))
        return host

    def _host_to_write(self) -> Tensor:
        """The host side, in new memory if a reader still has the old."""
        host = self._host
        if host is not None and self._host_was_read and not self._edits:
            if not host.buffer.describe().has_single_reference:
                new = empty(self._shape, self._dtype, label="DelegatedTensor")
                if self._stale != "host":
                    copy(new, host)
                self._host = self._watched(new)
            self._host_was_read = False
        return self._host_side()

    def _fresh_host(self) -> Tensor:
        if self._stale == "host":
            try:
                _call(self._delegate, "copy_from_handle", self._handle, self._host_to_write())
            finally:
                self._stale = "host"  # A delegate that used `copy` has passed for a writer.
            self._stale = "handle" if self._edits else None
        return self._host_side()

    def _new_edit(self) -> Tensor:
        edit = _Edit(self._host_to_write())
        self._edits.add(edit)
        buffer = Buffer.wrap(edit.host.data_ptr, edit.host.nbytes, owner=edit)
        return Tensor.from_buffer(buffer, self._dtype, self._shape)

    def _refresh_edits(self) -> None:
        """A writable view may write at any time, so the host is never stale under one."""
        if self._edits and self._host is not None:
            self._fresh_host()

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
    with holding(_preparing):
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
        with holding(obj._lock):
            return obj._host_to_write()

    # If the write is interrupted, one side still counts as stale: a stale host stays so until the
    # write is whole, and otherwise the handle is stale before the first byte.
    def begin_write(self, buffer: Buffer) -> None:
        if (written := source_of(buffer)()) is not None:
            with holding(written._lock):
                written._stale = written._stale or "handle"

    def note_write(self, buffer: Buffer) -> None:
        if (written := source_of(buffer)()) is not None:
            with holding(written._lock):
                written._stale = "handle"


_ADAPTER = _Adapter("a delegated tensor", (DelegatedTensor,))
declare_framework("delegated", ["interop"], lambda: _ADAPTER)
