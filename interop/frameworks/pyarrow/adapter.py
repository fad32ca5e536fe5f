"""Arrow, as two targets: its tensors, where strings go out as arrays, and its columns."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from interop.core.native import Device, DType, Tensor, adopt_list, as_dtype, elements_of
from interop.errors import LayoutError, UnsupportedSourceError, a_type
from interop.frameworks import dtype_groups as groups
from interop.frameworks.numpy.native import ADAPTER as NUMPY
from interop.frameworks.numpy.native import read_array
from interop.routing.native import (
    Exports,
    Framework,
    TensorMeta,
    mark_copied,
    mark_immutable,
    mark_readonly,
)

_SMALLEST_CHUNK_BYTES = 32 << 10  # Smaller ones are quicker combined than read one by one.
_EXPORTS = Exports()
_SPARSE = (pa.SparseCOOTensor, pa.SparseCSRMatrix, pa.SparseCSCMatrix, pa.SparseCSFTensor)
_LISTS = (pa.FixedSizeListArray, pa.ListArray, pa.LargeListArray)
_LIST_SCALARS = (pa.FixedSizeListScalar, pa.ListScalar, pa.LargeListScalar)
_TensorScalar = pa.lib.FixedShapeTensorScalar  # Older releases have no public name for it.
_VIEWS = (pa.string_view(), pa.binary_view())  # Release 17 cannot cast to or from these.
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
    order = kind.permutation or range(len(kind.shape))
    stored = flat.reshape((rows, *kind.shape))
    return _viewed(flat, stored.permute(0, *(axis + 1 for axis in order)))


def _viewed(values: Tensor, view: Tensor) -> Tensor:
    return mark_copied(view) if values.dtype.name in ("bool", "string") else view


def _row_length(lists: Any) -> int:
    if isinstance(lists, pa.FixedSizeListArray):
        return int(lists.type.list_size)
    if not len(lists):
        return 0
    lengths = np.diff(lists.offsets.to_numpy())
    if (odd := np.flatnonzero(lengths != lengths[0])).size:
        raise UnsupportedSourceError(
            f"the Arrow lists are ragged: list 0 has {lengths[0]} values, and list {odd[0]} has "
            f"{lengths[odd[0]]}; to pad them, pass the column to interop.stack or interop.take "
            "with pad="
        )
    return int(lengths[0])


def _element_type(kind: Any) -> Any:
    while hasattr(kind, "value_type") and not pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind


def _lent(tensor: Tensor) -> Any:
    """An array for Arrow to view."""
    return NUMPY.wrap(_EXPORTS.lend(mark_immutable(tensor)))


def _flat_array(tensor: Tensor, source_type: Any) -> Any:
    """The values in row-major order. `source_type` says whether strings are text."""
    if tensor.dtype.name == "string":
        kind = pa.large_binary() if source_type is None else _element_type(source_type)
        if kind in _VIEWS:
            return pa.array(elements_of(tensor), kind)
        return pa.array(elements_of(tensor), pa.large_binary()).cast(kind)
    values = _lent(tensor).reshape(-1)
    if tensor.dtype.name == "bool":
        return pa.array(values, pa.bool_())
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(values)])


def _column(flat: Any, shape: tuple[int, ...], most_list_axes: int) -> Any:
    length, *inner = shape
    if not inner:
        return flat
    row = pa.list_(flat.type, math.prod(inner))
    rows = pa.Array.from_buffers(row, length, [None], children=[flat])
    if len(inner) <= most_list_axes:
        return rows
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, inner), rows)


def _check_column(tensor: Tensor | TensorMeta) -> None:
    if not tensor.ndim or math.prod(tensor.shape[1:]) >= 2**31:
        raise LayoutError(
            "an Arrow array needs a first axis and rows of under 2**31 elements; reshape "
            f"{tensor.shape} first"
        )


class Arrow(Framework):
    def may_view_mutable(self) -> bool:
        """`pa.array` and `from_pandas` view NumPy's memory, and nothing shows that they did."""
        return True

    def read(self, obj: Any, stream: object) -> Tensor:
        if isinstance(obj, pa.Tensor):
            return _EXPORTS.recognise(read_array(obj.to_numpy()))
        if isinstance(obj, _SPARSE):
            raise UnsupportedSourceError(f"{a_type(obj)} is sparse; call .to_tensor()")
        if isinstance(obj, pa.ChunkedArray):
            if obj.num_chunks == 1:
                return self.read(obj.chunk(0), stream)
            whole = obj.combine_chunks() if obj.num_chunks else pa.nulls(0, obj.type)
            return mark_copied(self.read(whole, stream))
        if isinstance(obj, pa.Scalar):
            return self._read_scalar(obj, stream)
        if obj.null_count:
            raise UnsupportedSourceError(
                f"the Arrow array has {obj.null_count} nulls; call .fill_null(value) or "
                ".drop_null()"
            )
        if isinstance(obj, pa.FixedShapeTensorArray):
            return _shaped(self.read(obj.storage.flatten(), stream), obj.type, len(obj))
        if isinstance(obj, _LISTS) and not isinstance(obj, pa.MapArray):
            rows = len(obj), _row_length(obj)
            values = self.read(obj.flatten(), stream)
            return _viewed(values, values.reshape((*rows, *values.shape[1:])))
        if isinstance(obj, _STRINGS) or pa.types.is_fixed_size_binary(obj.type):
            binary = (
                obj.view(pa.binary_view()) if obj.type in _VIEWS else obj.cast(pa.large_binary())
            )
            strings = binary.to_pylist()
            return mark_copied(adopt_list(strings, as_dtype("string"), [len(obj)]))
        if pa.types.is_boolean(obj.type):  # Arrow holds these one to a bit.
            return mark_copied(read_array(obj.to_numpy(zero_copy_only=False)))
        if not (pa.types.is_integer(obj.type) or pa.types.is_floating(obj.type)):
            raise UnsupportedSourceError(
                f"Arrow's {obj.type} is not a tensor type; cast it to numbers, or leave it out"
            )
        if not len(obj):  # It may have no buffer, and then the export of older releases crashes.
            return read_array(np.frombuffer(b"", DType(obj.type).name))
        # Its export says that it is read-only only from 26 on.
        return mark_readonly(_EXPORTS.recognise(super().read(obj, stream)))

    def _read_scalar(self, obj: Any, stream: object) -> Tensor:
        if not obj.is_valid:
            raise UnsupportedSourceError("this Arrow scalar is null")
        if isinstance(obj, _TensorScalar):
            rows = _shaped(self.read(obj.value.values, stream), obj.type, 1)
            return _viewed(rows, rows[0])
        if isinstance(obj, _LIST_SCALARS):
            return self.read(obj.values, stream)
        return mark_copied(self.read(pa.repeat(obj, 1), stream)[0])

    def chunks_of(self, obj: Any) -> list[Any] | None:
        if not isinstance(obj, pa.ChunkedArray):
            return None
        kind = _element_type(obj.type)
        is_viewed = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if not is_viewed or obj.get_total_buffer_size() < obj.num_chunks * _SMALLEST_CHUNK_BYTES:
            return [obj]
        return [chunk for chunk in obj.chunks if len(chunk)]

    def is_leaf(self, obj: Any) -> bool:
        if isinstance(obj, _LIST_SCALARS):
            kind = _element_type(obj.type)
            return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))
        return not isinstance(obj, pa.Scalar) or isinstance(obj, _TensorScalar)

    def target_like(self, obj: Any) -> Framework:
        return COLUMNS if isinstance(obj, pa.Array | pa.ChunkedArray) else self

    def as_is(self, obj: Any, tensor: Tensor) -> Any:
        return obj if isinstance(obj, pa.Tensor) or tensor.dtype.name == "string" else None

    def traits(self, obj: Any, device: Any) -> Any:
        """The source's own type, which says whether its strings are text."""
        return getattr(obj, "type", None)

    def wrap_with(self, tensor: Tensor, traits: Any) -> Any:
        if tensor.dtype.name == "string":
            return _column(_flat_array(tensor, traits), tensor.shape, 0)
        return pa.Tensor.from_numpy(_lent(tensor))

    def check(self, like: Tensor | TensorMeta, dtype: DType, device: Device) -> None:
        if dtype.name == "string":
            _check_column(like)


class Columns(Arrow):
    def as_is(self, obj: Any, tensor: Tensor) -> Any:
        cls = (pa.Array, pa.FixedSizeListArray, pa.FixedShapeTensorArray)[min(tensor.ndim, 3) - 1]
        return obj if tensor.ndim and isinstance(obj, cls) else None

    def wrap_with(self, tensor: Tensor, traits: Any) -> Any:
        return _column(_flat_array(tensor, traits), tensor.shape, 1)

    def check(self, like: Tensor | TensorMeta, dtype: DType, device: Device) -> None:
        _check_column(like)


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
COLUMNS = Columns(
    "pyarrow.Array",
    ADAPTER.types,
    dtypes=("bool", *groups.INTEGERS, *groups.FLOATS, "string"),
    copied=("bool", "string"),
    item_aligned=(*groups.INTEGERS, *groups.FLOATS),
    readonly="honoured",
    immutable=True,
    has_traits=True,
)
