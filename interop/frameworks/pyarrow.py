"""Arrow's arrays and tensors in, and its tensors out. Strings go out as arrays."""

import math
from typing import Any

import pyarrow as pa

from interop.core.device import Device
from interop.core.dtype import DType, as_dtype
from interop.core.objects import adopt_list, elements_of
from interop.core.tensor import Tensor
from interop.errors import LayoutError, UnsupportedSourceError
from interop.frameworks import dtype_groups as groups
from interop.frameworks.numpy import ADAPTER as NUMPY
from interop.frameworks.numpy import read_array
from interop.routing.framework import Framework, mark_copied

_SPARSE = (pa.SparseCOOTensor, pa.SparseCSRMatrix, pa.SparseCSCMatrix, pa.SparseCSFTensor)
_STRINGS = (
    pa.StringArray,
    pa.LargeStringArray,
    pa.StringViewArray,
    pa.BinaryArray,
    pa.LargeBinaryArray,
    pa.BinaryViewArray,
)


def _shaped(flat: Tensor, kind: Any, rows: int) -> Tensor:
    # Arrow's own export computes wrong strides for some permutations of three or more axes.
    stored = flat.reshape((rows, *kind.shape))
    order = kind.permutation
    return stored if order is None else stored.permute(0, *(axis + 1 for axis in order))


def _string_array(tensor: Tensor) -> Any:
    flat = pa.array(elements_of(tensor), pa.large_binary())
    if tensor.ndim == 1:
        return flat
    length, *inner = tensor.shape
    row = pa.list_(flat.type, math.prod(inner))
    rows = pa.Array.from_buffers(row, length, [None], children=[flat])
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, inner), rows)


class Arrow(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        if isinstance(obj, pa.Tensor):
            return read_array(obj.to_numpy())
        if isinstance(obj, _SPARSE):
            raise UnsupportedSourceError(f"a {type(obj).__name__} is sparse; call .to_tensor()")
        if isinstance(obj, pa.ChunkedArray):
            if obj.num_chunks == 1:
                return self.read(obj.chunk(0), stream)
            whole = obj.combine_chunks() if obj.num_chunks else pa.nulls(0, obj.type)
            return mark_copied(self.read(whole, stream))
        if isinstance(obj, pa.Scalar):
            return self._read_scalar(obj, stream)
        if obj.null_count:
            raise UnsupportedSourceError(
                f"the Arrow array has {obj.null_count} nulls; call .fill_null() or .drop_null()"
            )
        if isinstance(obj, pa.FixedShapeTensorArray):
            return _shaped(self.read(obj.storage.flatten(), stream), obj.type, len(obj))
        if isinstance(obj, _STRINGS) or pa.types.is_fixed_size_binary(obj.type):
            strings = obj.cast(pa.large_binary()).to_pylist()
            return mark_copied(adopt_list(strings, as_dtype("string"), [len(obj)]))
        if pa.types.is_boolean(obj.type):  # Arrow holds these one to a bit.
            return mark_copied(read_array(obj.to_numpy(zero_copy_only=False)))
        if not (pa.types.is_integer(obj.type) or pa.types.is_floating(obj.type)):
            raise UnsupportedSourceError(f"Arrow's {obj.type} is not a tensor type")
        return super().read(obj, stream)

    def _read_scalar(self, obj: Any, stream: object) -> Tensor:
        if not obj.is_valid:
            raise UnsupportedSourceError("this Arrow scalar is null")
        if isinstance(obj, pa.FixedShapeTensorScalar):
            return _shaped(self.read(obj.value.values, stream), obj.type, 1)[0]
        return mark_copied(self.read(pa.repeat(obj, 1), stream)[0])

    def is_leaf(self, obj: Any) -> bool:
        return not isinstance(obj, pa.Scalar) or isinstance(obj, pa.FixedShapeTensorScalar)

    def as_is(self, obj: Any, tensor: Tensor) -> Any:
        return obj if isinstance(obj, pa.Tensor) or tensor.dtype.name == "string" else None

    def traits(self, obj: Any, device: Any) -> Any:
        """The source's own type, which says whether its strings are text."""
        return getattr(obj, "type", None)

    def wrap_with(self, tensor: Tensor, traits: Any) -> Any:
        result = self.wrap(tensor)
        is_column = tensor.dtype.name == "string" and tensor.ndim == 1 and traits is not None
        return result.cast(traits) if is_column else result

    def check(self, tensor: Tensor, dtype: DType, device: Device) -> None:
        if dtype.name == "string" and (not tensor.ndim or math.prod(tensor.shape[1:]) >= 2**31):
            raise LayoutError(
                "Arrow holds strings in an array, which needs a first axis and rows of under "
                f"2**31 elements; reshape {tensor.shape} first"
            )

    def wrap(self, tensor: Tensor) -> Any:
        if tensor.dtype.name == "string":
            return _string_array(tensor)
        return pa.Tensor.from_numpy(NUMPY.wrap(tensor))


ADAPTER = Arrow(
    "pyarrow",
    (pa.Array, pa.ChunkedArray, pa.Tensor, pa.Scalar, *_SPARSE),
    dtypes=(*groups.INTEGERS, *groups.FLOATS, "string"),
    copied=("string",),
    strides="non-negative",
    readonly="honoured",
    immutable=True,
    has_traits=True,
)
