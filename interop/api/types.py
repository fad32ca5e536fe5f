"""The classes that the public functions take and give, for the features above."""

from interop.core.allocator import Allocator
from interop.core.buffer import Buffer
from interop.core.dtype import DType, all_dtypes
from interop.core.tensor import Tensor

__all__ = ["Allocator", "Buffer", "DType", "Tensor", "all_dtypes"]
