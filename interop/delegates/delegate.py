"""What a delegate is."""

import enum
from typing import Any

from interop.core.native import Tensor
from interop.errors import DelegateError


class Flags(enum.IntFlag):
    """TFLite's delegate flags, for the runtime that applies a delegate to read.

    Examples
    --------
    >>> interop.delegates.Flags(1)
    <Flags.ALLOW_DYNAMIC_TENSORS: 1>
    """

    NONE = 0
    ALLOW_DYNAMIC_TENSORS = 1
    REQUIRE_PROPAGATED_SHAPES = 2
    PER_OPERATOR_PROFILING = 4
    HINT_FULLY_DELEGATED = 8


class Delegate:
    """Moves values between the host and another runtime's handles. Subclass it.

    A handle is any object but None. A callback fails by raising, and the tensor's caller then gets
    a `DelegateError`.

    Attributes
    ----------
    flags : Flags

    Examples
    --------
    >>> class Store(interop.delegates.Delegate):
    ...     def new_handle(self, like):
    ...         return np.empty(like.shape, like.dtype.name)
    ...     def copy_to_handle(self, handle, host):
    ...         interop.copy(handle, host)
    ...     def copy_from_handle(self, handle, host):
    ...         interop.copy(host, handle)
    ...     def free_handle(self, handle):
    ...         pass
    >>> interop.delegates.DelegatedTensor(Store(), 2, "int64").read_handle()
    array([0, 0])
    """

    flags = Flags.NONE

    def prepare(self) -> None:
        """Get ready. This is called once, before the delegate's first tensor is made.

        Examples
        --------
        >>> class Loud(interop.delegates.Delegate):
        ...     def prepare(self):
        ...         print("ready")
        >>> t = interop.delegates.DelegatedTensor(Loud(), 2, "int8")
        ready
        """

    def new_handle(self, like: Tensor) -> Any:
        """Make a handle. Only tensors that were made without one need this.

        Parameters
        ----------
        like : Tensor
            It has the shape and dtype to make room for.

        Returns
        -------
        object
            The handle.

        Examples
        --------
        >>> class Store(interop.delegates.Delegate):
        ...     def new_handle(self, like):
        ...         return bytearray(like.nbytes)
        >>> len(Store().new_handle(interop.empty(3, "float32")))
        12
        """
        raise missing(self, "new_handle")

    def copy_from_handle(self, handle: Any, host: Tensor) -> None:
        """Download a handle's values.

        Parameters
        ----------
        handle : object
        host : Tensor
            The contiguous host tensor to fill. It is valid during the call.

        Examples
        --------
        >>> class Store(interop.delegates.Delegate):
        ...     def copy_from_handle(self, handle, host):
        ...         interop.copy(host, handle)
        ...     def free_handle(self, handle):
        ...         pass
        >>> interop.delegates.DelegatedTensor(Store(), 2, "int8", [1, 2]).read_host().tolist()
        [1, 2]
        """
        raise missing(self, "copy_from_handle")

    def copy_to_handle(self, handle: Any, host: Tensor) -> None:
        """Upload values to a handle.

        Parameters
        ----------
        handle : object
        host : Tensor
            The contiguous host tensor to read. It is valid during the call.

        Examples
        --------
        >>> class Store(interop.delegates.Delegate):
        ...     def copy_to_handle(self, handle, host):
        ...         handle[:] = host.tolist()
        >>> Store().copy_to_handle(handle := [], interop.asarray([1, 2]))
        >>> handle
        [1, 2]
        """
        raise missing(self, "copy_to_handle")

    def free_handle(self, handle: Any) -> None:
        """Free a handle. This is called once for each.

        Parameters
        ----------
        handle : object

        Examples
        --------
        >>> class Loud(interop.delegates.Delegate):
        ...     def free_handle(self, handle):
        ...         print("freed", handle)
        >>> interop.delegates.DelegatedTensor(Loud(), 2, "int8", handle=7).release()
        freed 7
        """
        raise missing(self, "free_handle")


def missing(delegate: object, callback: str) -> DelegateError:
    return DelegateError(f"the delegate {delegate!r} has no {callback} callback")
