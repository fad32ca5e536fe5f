"""One adapter a framework. Each is imported only when its framework turns up."""

from collections.abc import Callable
from importlib import import_module

from interop.frameworks.cuda_array_interface import CudaArrayInterface
from interop.frameworks.protocols import ArrayInterface, BufferProtocol, Sparse
from interop.routing.framework import (
    DLPACK_PRODUCERS,
    Framework,
    declare_framework,
    declare_protocol,
)

# Each adapter, and the packages whose classes it reads.
PACKAGES = {
    "numpy": ["numpy"],
    "cupy": ["cupy"],
    "torch": ["torch"],
    "jax": ["jax", "jaxlib"],
    "tensorflow": ["tensorflow"],
    "pyarrow": ["pyarrow"],
    "onnxruntime": ["onnxruntime"],
    "pillow": ["PIL"],
}


def _loader(name: str) -> Callable[[], Framework]:
    def load() -> Framework:
        adapter: Framework = import_module(f"{__name__}.{name}").ADAPTER
        return adapter

    return load


for _name, _packages in PACKAGES.items():
    declare_framework(_name, _packages, _loader(_name))

for _protocol in (
    Sparse(),
    DLPACK_PRODUCERS,
    CudaArrayInterface(),
    ArrayInterface(),
    BufferProtocol(),
):
    declare_protocol(_protocol)
