"""ONNX Runtime's OrtValue, on the host."""

from typing import Any

from onnxruntime import OrtValue

from interop.core.tensor import Tensor
from interop.errors import UnsupportedSourceError
from interop.frameworks import dtype_groups as groups
from interop.routing.framework import Framework


class OnnxRuntime(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        if not obj.has_value() or not obj.is_tensor() or obj.data_type() == "tensor(string)":
            held = obj.data_type() if obj.has_value() else "nothing"
            raise UnsupportedSourceError(f"this OrtValue holds {held}, not dense numbers")
        if obj.device_name() != "cpu":
            raise UnsupportedSourceError(
                f"ONNX Runtime orders no stream when it exports, so an OrtValue on "
                f"{obj.device_name()} could be read too early; call .numpy() on it first"
            )
        return super().read(obj, stream)

    def wrap(self, tensor: Tensor) -> Any:
        return OrtValue.from_dlpack(tensor)


ADAPTER = OnnxRuntime(
    "onnxruntime",
    (OrtValue,),
    dtypes=(
        "bool",
        "bfloat16",
        "float8_e8m0fnu",
        *groups.INTEGERS,
        *groups.FLOATS,
        *groups.COMMON_FLOAT8,
        *groups.SUB_BYTE,
    ),
    packed=groups.SUB_BYTE,
    strides="row-major",
    readonly="ignored",
)
