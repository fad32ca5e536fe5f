"""JAX as a borrower of GPU memory: how to know that it has finished with some."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from interop.core.native import Device
from interop.frameworks.jax import memory


class _Result(NamedTuple):
    array: Any

    def is_done(self) -> bool:
        return bool(self.array.is_ready())

    def wait(self) -> None:
        self.array.block_until_ready()


def _gpus() -> list[Any]:
    try:
        return list(jax.local_devices(backend="cuda"))
    except RuntimeError:  # It has no CUDA plug-in.
        return []


class _Jax:
    """It names one stream for an import, and computes on another that it does not name.

    Computations on a GPU end in order, so a tiny new one stands for all the earlier ones.
    """

    hides_streams = True

    def has_started(self) -> bool:
        return bool(_gpus())

    def fences(self, device: Device) -> Sequence[_Result]:
        with memory.keeping_device(device):
            return [
                _Result(memory.new_array((1,), "uint8", gpu))
                for gpu in _gpus()
                if device.type != "cuda" or gpu.local_hardware_id == device.index
            ]


JAX = _Jax()
