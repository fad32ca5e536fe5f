"""The classes that the public functions take and give, for the features above."""

from interop.core.native import Allocator, Buffer, DType, Tensor, all_dtypes

__all__ = ["Allocator", "Buffer", "DType", "Tensor", "all_dtypes"]
