"""One adapter a framework. Each is imported only when its framework turns up."""

from collections.abc import Callable
from importlib import import_module

from interop.dlpack.native import declare_borrower
from interop.frameworks.arrow_interface import ArrowInterface
from interop.frameworks.containers import find_container
from interop.frameworks.cuda_array_interface import CudaArrayInterface
from interop.frameworks.protocols import ArrayInterface, ArrayMethod, BufferProtocol, Sparse
from interop.frameworks.versions import check_version
from interop.routing.containers import add_finder
from interop.routing.labels import declare_columns
from interop.routing.native import (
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
    "pandas": ["pandas"],
    "keras": ["keras"],
}
_ONLY_SOURCES = ("pillow", "pandas", "keras")
# The module that holds the adapter, for those that have a folder.
_IN_FOLDER = {"numpy": "native", "torch": "native", "jax": "adapter", "pyarrow": "adapter"}


def _loader(module: str, name: str = "ADAPTER") -> Callable[[], Framework]:
    def load() -> Framework:
        check_version(module)
        path = f"{module}.{_IN_FOLDER[module]}" if module in _IN_FOLDER else module
        adapter: Framework = getattr(import_module(f"{__name__}.{path}"), name)
        return adapter

    return load


for _name, _packages in PACKAGES.items():
    declare_framework(_name, _packages, _loader(_name), _name not in _ONLY_SOURCES)
declare_framework("pyarrow.Array", [], _loader("pyarrow", "COLUMNS"))
# Under their classes' names, which leaves "mlx" free for a program to register as a target.
declare_framework("mlx.core.array", ["mlx"], _loader("mlx"), False)
declare_framework("cv2.UMat", ["cv2"], _loader("opencv"), False)
add_finder(find_container)
declare_columns("pyarrow", lambda: import_module(f"{__name__}.pyarrow.labels").COLUMNS)
declare_columns("tensordict", lambda: import_module(f"{__name__}.tensordict").COLUMNS)
declare_borrower("torch", lambda: import_module("interop.backends.cuda.native").TORCH)
declare_borrower("jax", lambda: import_module(f"{__name__}.jax.borrower").JAX)

for _protocol in (
    Sparse(),
    DLPACK_PRODUCERS,
    CudaArrayInterface(),
    ArrowInterface(),
    ArrayInterface(),
    BufferProtocol(),
    ArrayMethod(),
):
    declare_protocol(_protocol)
