"""A tensor mirrored between the host and a GPU."""

from interop.api import copy, empty
from interop.core.native import Tensor, as_device
from interop.delegates.delegate import Delegate
from interop.errors import ArgumentError, DelegateError


class CudaDelegate(Delegate):
    """A delegate whose handles are Tensors on one GPU.

    For a result on a GPU, `convert` and `copy` read the handle directly.

    Parameters
    ----------
    device : device

    Raises
    ------
    ArgumentError
        If `device` is not a CUDA device.

    Examples
    --------
    >>> from interop.delegates import CudaDelegate, DelegatedTensor
    >>> DelegatedTensor(CudaDelegate("cuda:0"), 2, "int8").read_handle().device  # Needs a GPU.
    Device('cuda:0')
    """

    def __init__(self, device: object = "cuda") -> None:
        self._device = as_device(device)
        if self._device.type != "cuda":
            raise ArgumentError(f"a CudaDelegate needs a CUDA device, not {self._device}")

    def prepare(self) -> None:
        self._device = empty(0, "uint8", device=self._device).device

    def new_handle(self, like: Tensor) -> Tensor:
        return empty(like.shape, like.dtype, device=self._device, label="CudaDelegate")

    def copy_from_handle(self, handle: Tensor, host: Tensor) -> None:
        copy(host, _matching(handle, host))

    def copy_to_handle(self, handle: Tensor, host: Tensor) -> None:
        copy(_matching(handle, host), host)

    def free_handle(self, handle: Tensor) -> None:
        """The memory goes with its last view."""

    def __repr__(self) -> str:
        return f"CudaDelegate('{self._device}')"


def _matching(handle: object, host: Tensor) -> Tensor:
    if not isinstance(handle, Tensor) or (handle.shape, handle.dtype) != (host.shape, host.dtype):
        raise DelegateError(
            f"the handle must be an interop.Tensor of {host.dtype} with shape {host.shape}, not "
            f"{handle!r}"
        )
    return handle[...]  # A view, so that nobody moves it during the copy.
