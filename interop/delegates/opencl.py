"""OpenCL buffers, through pyopencl."""

from importlib import import_module
from typing import Any

from interop.core.native import Tensor
from interop.delegates.delegate import Delegate
from interop.errors import DelegateError, MissingFrameworkError


class OpenClDelegate(Delegate):
    """A delegate whose handles are `pyopencl.Buffer` objects.

    Parameters
    ----------
    queue : pyopencl.CommandQueue, optional
        Handles are read and written after the work on it. By default, one is made on pyopencl's
        default device when the delegate is prepared.

    Raises
    ------
    MissingFrameworkError
        Without the `opencl` extra.

    Examples
    --------
    >>> from interop.delegates import DelegatedTensor, OpenClDelegate
    >>> DelegatedTensor(OpenClDelegate(), 4, "float32").read_handle().size
    16
    """

    def __init__(self, queue: Any = None) -> None:
        try:
            self._cl = import_module("pyopencl")
        except ImportError as error:
            raise MissingFrameworkError(
                f"{error}; run pip install 'tensor-interop[opencl]'"
            ) from error
        self.queue = queue

    def prepare(self) -> None:
        if self.queue is None:
            self.queue = self._cl.CommandQueue(self._cl.create_some_context(interactive=False))

    def new_handle(self, like: Tensor) -> Any:
        # OpenCL has no empty buffers.
        size = max(like.nbytes, 1)
        return self._cl.Buffer(self.queue.context, self._cl.mem_flags.READ_WRITE, size)

    def copy_from_handle(self, handle: Any, host: Tensor) -> None:
        self._copy(_bytes_of(host, handle), handle, host.nbytes)

    def copy_to_handle(self, handle: Any, host: Tensor) -> None:
        self._copy(handle, _bytes_of(host, handle), host.nbytes)

    def free_handle(self, handle: Any) -> None:
        """The buffer goes with its last reference: using one after `release()` would crash."""

    def _copy(self, destination: Any, source: Any, nbytes: int) -> None:
        if nbytes:
            earlier = self._cl.enqueue_barrier(self.queue)  # The queue may run out of order.
            self._cl.enqueue_copy(
                self.queue, destination, source, is_blocking=True, wait_for=[earlier]
            )

    def __repr__(self) -> str:
        return "OpenClDelegate()"


def _bytes_of(host: Tensor, handle: Any) -> memoryview:
    if handle.size < host.nbytes:
        raise DelegateError(f"the OpenCL buffer has {handle.size} bytes, not {host.nbytes}")
    return memoryview(host.bitcast("uint8", host.nbytes))
