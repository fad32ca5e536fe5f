"""ONNX Runtime's OrtValue, on the host."""

import ctypes
import math
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import OrtValue

from interop.core.native import Buffer, DType, Tensor
from interop.errors import UnsupportedSourceError
from interop.frameworks import dtype_groups as groups
from interop.frameworks.numpy.native import read_array
from interop.frameworks.versions import release
from interop.probes import onnxruntime_source_array
from interop.routing.native import Exports, Framework, is_immutable, mark_immutable, mark_readonly

# ONNX's numbers for its element types.
_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
    "uint4": 21,
    "int4": 22,
    "float4_e2m1fn": 23,
    "float8_e8m0fnu": 24,
    "uint2": 25,
    "int2": 26,
}
_NAMES = {number: name for name, number in _NUMBERS.items()}
_EXPORTS = Exports()


def _can_hold(name: str) -> bool:
    try:
        OrtValue.ortvalue_from_shape_and_type([1], _NUMBERS[name])
    except Exception:  # Its errors have no common base.
        return False
    return True


_HELD = list(filter(_can_hold, _NUMBERS))
# Its DLPack came in 1.21. Until 1.32 that knows no float8 or sub-byte type, and calls bool uint8.
_HAS_ALL_TYPES = release(onnxruntime.__version__) >= (1, 32)
if not _HAS_ALL_TYPES:  # It is private, but those releases will not change. Delete it with them.
    from onnxruntime.capi._pybind_state import OrtValue as NativeValue
_HAS_DLPACK = _HAS_ALL_TYPES or hasattr(NativeValue, "from_dlpack")
# It can also view a NumPy array, but an IOBinding would not keep that array alive.
_COPIED = [
    name for name in _HELD if not (_HAS_ALL_TYPES or (_HAS_DLPACK and name in groups.STANDARD))
]


def _view(value: Any) -> Tensor:
    """Reads a value by its address."""
    if value.element_type() not in _NAMES:
        raise UnsupportedSourceError(
            f"this release of ONNX Runtime cannot export a {value.data_type()}"
        )
    dtype, shape = DType(_NAMES[value.element_type()]), value.shape()
    count = math.prod(shape)
    nbytes = -(-count * dtype.bits // 8)
    buffer = Buffer.wrap(value.data_ptr(), nbytes, owner=value)
    if dtype.bits >= 8 or not count:
        return Tensor.from_buffer(buffer, dtype, shape)
    raw = Tensor.from_buffer(buffer, "uint8", (nbytes,))
    return raw.bitcast(dtype, (nbytes * 8 // dtype.bits,))[:count].reshape(shape)


def _own_copy(tensor: Tensor) -> Any:
    value = OrtValue.ortvalue_from_shape_and_type(list(tensor.shape), _NUMBERS[tensor.dtype.name])
    if tensor.size:
        # A cast from bytes makes every true a 1.
        dense = tensor.view("uint8").astype("bool") if tensor.dtype == "bool" else tensor
        dense = dense.contiguous()
        ctypes.memmove(value.data_ptr(), dense.data_ptr, -(-dense.size * dense.dtype.bits // 8))
    return value


class OnnxRuntime(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        if not obj.has_value() or not obj.is_tensor() or obj.data_type() == "tensor(string)":
            held = obj.data_type() if obj.has_value() else "nothing"
            raise UnsupportedSourceError(f"this OrtValue holds {held}, not dense numbers")
        if obj.device_name() != "cpu":
            raise UnsupportedSourceError(
                "ONNX Runtime does not wait for the GPU when it exports, so an OrtValue on "
                f"{obj.device_name()} could be read too early; call .numpy() on it first"
            )
        tensor = _EXPORTS.recognise(super().read(obj, stream) if _HAS_ALL_TYPES else _view(obj))
        # A value made from an array views its memory, and forgets that it may not be written.
        if (source_array := onnxruntime_source_array()) is None:
            return mark_readonly(tensor)
        array = source_array(obj)
        if (
            isinstance(array, np.ndarray)
            and not array.flags.writeable
            and (array.ctypes.data == obj.data_ptr())
        ):
            return (mark_immutable if is_immutable(read_array(array)) else mark_readonly)(tensor)
        return tensor

    def wrap(self, tensor: Tensor) -> Any:
        if tensor.dtype.name in _COPIED:
            return _own_copy(tensor)
        tensor = _EXPORTS.lend(tensor)
        if _HAS_ALL_TYPES:
            return OrtValue.from_dlpack(tensor)
        is_bool = tensor.dtype == "bool"
        capsule = (tensor.view("uint8") if is_bool else tensor).__dlpack__()
        return OrtValue(NativeValue.from_dlpack(capsule, is_bool))


ADAPTER = OnnxRuntime(
    "onnxruntime",
    (OrtValue,),
    dtypes=_HELD,
    copied=_COPIED,
    packed=groups.SUB_BYTE,
    strides="row-major",
    readonly="ignored",
)
