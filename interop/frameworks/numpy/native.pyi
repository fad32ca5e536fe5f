from typing import Any

from numpy.typing import NDArray

from interop.core.native import Tensor
from interop.routing.native import Framework

# adapter.pxi

ADAPTER: Framework

def read_array(array: NDArray[Any]) -> Tensor: ...
def has_buffer(obj: object) -> bool: ...
def refuse_mask(obj: object) -> None: ...
def read_array_method(obj: object) -> Tensor: ...
