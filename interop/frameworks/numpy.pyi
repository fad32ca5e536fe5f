from typing import Any

from numpy.typing import NDArray

from interop.core.tensor import Tensor
from interop.routing.framework import Framework

ADAPTER: Framework

def read_array(array: NDArray[Any]) -> Tensor: ...
def has_buffer(obj: object) -> bool: ...
def refuse_mask(obj: object) -> None: ...
