"""Delegates that a shared library provides, as include/interop_delegate.h declares them."""

import ctypes
import os
from collections.abc import Iterable, Mapping
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from numbers import Integral
from pathlib import Path
from typing import Any

from interop.core.native import Buffer, Tensor
from interop.delegates.delegate import Delegate, Flags, missing
from interop.errors import ArgumentError, ArgumentTypeError, DelegateError

_CALLBACKS = ("prepare", "copy_from_handle", "copy_to_handle", "free_handle")
_ERROR_BYTES = 256


class _Builder(ctypes.Structure):
    _fields_ = (*((name, c_void_p) for name in ("data", *_CALLBACKS)), ("flags", c_int64))


class _Plain(_Builder):
    _fields_ = (("builder", POINTER(_Builder)),)


class _HostTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("nbytes", c_size_t),
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("ndim", c_int32),
    )


def include_dir() -> str:
    """Find the header that a plug-in is compiled against.

    Returns
    -------
    str
        The folder that holds interop_delegate.h.

    Examples
    --------
    >>> import os
    >>> os.listdir(interop.delegates.include_dir())
    ['interop_delegate.h']
    """
    return str(Path(__file__).parent / "include")


def load_plugin(
    path: str | os.PathLike[str], options: Mapping[str, object] | None = None
) -> Delegate:
    """Load a delegate from a shared library that implements interop_delegate.h.

    Parameters
    ----------
    path : str or path
        A str with no slash is looked for on the loader's search path.
    options : mapping, optional
        For the library, which gets them as text.

    Returns
    -------
    Delegate
        Its handles are C ints.

    Raises
    ------
    DelegateError
        If the library cannot be loaded, or makes no delegate.

    Examples
    --------
    >>> delegate = interop.delegates.load_plugin("./my_delegate.so", {"callbacks": "prepare"})
    >>> interop.delegates.DelegatedTensor(delegate, 4, "float32")
    DelegatedTensor(<plug-in my_delegate.so>, (4,), float32, stale='handle')
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(options, Mapping | None):
        raise ArgumentTypeError(f"expected a path and a dict of options, not {path!r}, {options!r}")
    options = options or {}
    keys, values = _c_strings(options.keys()), _c_strings(options.values())
    try:
        # A Path drops the "./" that would keep the loader from searching.
        library = ctypes.CDLL(path if isinstance(path, str) else str(Path(path).absolute()))
        create, destroy = library.interop_create_delegate, library.interop_destroy_delegate
    except (OSError, AttributeError, ValueError) as error:
        raise DelegateError(f"cannot load a delegate from {path}: {error}") from None
    create.restype, destroy.restype = POINTER(_Plain), None
    context = ctypes.create_string_buffer(_ERROR_BYTES)
    plain = create(context, keys, values, c_size_t(len(options)))
    if not plain:
        raise DelegateError(f"the plug-in {path} made no delegate{_reason(context)}")
    return _Plugin(Path(path).name, plain, destroy)


def _c_strings(words: Iterable[object]) -> ctypes.Array[c_char_p]:
    encoded = [os.fsencode(word if isinstance(word, bytes) else str(word)) for word in words]
    for word in encoded:
        if b"\0" in word:
            raise ArgumentError(
                f"the option {word!r} has a NUL character, which a C string cannot hold"
            )
    return (c_char_p * len(encoded))(*encoded)


def _reason(context: ctypes.Array[ctypes.c_char]) -> str:
    return f": {context.value.decode(errors='replace')}" if context.value else ""


class _Plugin(Delegate):
    def __init__(self, name: str, pointer: Any, destroy: Any) -> None:
        self._name, self._pointer = name, pointer
        # A finaliser could run before those of the tensors in its cycle, which free their handles
        # through the delegate. A buffer's notice comes only after every finaliser.
        self._lifetime = Buffer.wrap(0, 0)
        self._lifetime._on_release(destroy, pointer)
        plain = pointer.contents
        is_plain = plain.prepare or plain.copy_from_handle or plain.free_handle or not plain.builder
        self._table = plain if is_plain else plain.builder.contents
        self._data = () if is_plain else (c_void_p(self._table.data),)
        self.flags = Flags(self._table.flags)

    def prepare(self) -> None:
        self._call("prepare", c_int)

    def copy_from_handle(self, handle: int, host: Tensor) -> None:
        self._call("copy_from_handle", c_int, _as_handle(handle), byref(_describe(host, True)))

    def copy_to_handle(self, handle: int, host: Tensor) -> None:
        self._call("copy_to_handle", c_int, _as_handle(handle), byref(_describe(host, False)))

    def free_handle(self, handle: int) -> None:
        self._call("free_handle", None, byref(_as_handle(handle)))

    def _call(self, callback: str, result: type[c_int] | None, *arguments: object) -> None:
        address = getattr(self._table, callback)
        if not address:
            raise missing(self, callback)
        context = ctypes.create_string_buffer(_ERROR_BYTES)
        status = ctypes.CFUNCTYPE(result)(address)(context, self._pointer, *self._data, *arguments)
        if status:
            raise DelegateError(f"{callback} of {self!r} gave status {status}{_reason(context)}")

    def __repr__(self) -> str:
        return f"<plug-in {self._name}>"


def _as_handle(handle: object) -> c_int:
    if not isinstance(handle, Integral) or handle == -1 or not -(2**31) <= int(handle) < 2**31:
        raise ArgumentError(f"a plug-in's handle is a C int other than -1, not {handle!r}")
    return c_int(int(handle))


def _describe(host: Tensor, writes: bool) -> _HostTensor:
    if host.device.type not in ("cpu", "pinned") or not host.is_contiguous or host.is_packed:
        raise ArgumentError("a plug-in takes only contiguous, unpacked host tensors")
    if writes and host.readonly:
        raise ArgumentError("the host tensor is read-only")
    host.synchronize()
    shape = (c_int64 * host.ndim)(*host.shape)
    return _HostTensor(host.data_ptr, host.nbytes, host.dtype.name.encode(), shape, host.ndim)
