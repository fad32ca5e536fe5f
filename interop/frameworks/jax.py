"""JAX. It has no current stream, so CUDA work is ordered through `__dlpack__` both ways."""

from functools import cache
from typing import Any

import jax
import numpy as np

from interop.core.device import Device
from interop.core.dtype import DType
from interop.core.tensor import Tensor
from interop.errors import DeviceError, DTypeError, UnsupportedSourceError
from interop.frameworks import dtype_groups as groups
from interop.frameworks.numpy import ADAPTER as NUMPY
from interop.frameworks.numpy import read_array
from interop.routing.framework import Framework, mark_copied

_NARROWED = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


@cache
def _sharding(platform: str, index: int) -> jax.sharding.Sharding:
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError as error:
        raise DeviceError(f"JAX has no {platform} backend: {error}") from None
    for device in devices:
        if platform == "cpu" or device.local_hardware_id == index:
            return jax.sharding.SingleDeviceSharding(device)
    raise DeviceError(f"JAX does not see {platform}:{index}")


class Jax(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        if isinstance(obj, jax.core.Tracer):
            raise UnsupportedSourceError("a JAX tracer has no data; convert outside jit and grad")
        if not isinstance(obj.dtype, np.dtype):
            raise UnsupportedSourceError(
                f"{obj.dtype} is not a tensor type; for a random key, call jax.random.key_data"
            )
        if obj.is_deleted():
            raise UnsupportedSourceError("this JAX array has been deleted or donated")
        if len(obj.sharding.device_set) > 1:
            raise UnsupportedSourceError(
                "this JAX array is sharded over several devices; jax.device_put it on one first"
            )
        if obj.dtype.kind == "V" and obj.dtype.name in groups.SUB_BYTE_INTEGERS:
            return mark_copied(read_array(np.asarray(obj)))
        return super().read(obj, stream)

    def check(self, tensor: Tensor, dtype: DType, device: Device) -> None:
        if dtype.name in _NARROWED and not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            raise DTypeError(
                f"JAX would narrow {dtype} silently while its x64 mode is off; turn on "
                f"jax_enable_x64, or pass dtype={_NARROWED[dtype.name]!r}"
            )
        if device.type == "cuda":
            _sharding("cuda", device.index)

    def wrap(self, tensor: Tensor) -> Any:
        device = tensor.device
        if tensor.dtype.bits < 8:
            # JAX's DLPack import takes none of these. It reads the array after device_put returns.
            sharding = _sharding(device.type, device.index)
            with jax.ensure_compile_time_eval():
                return jax.device_put(tensor.numpy(), sharding).block_until_ready()
        if device.type == "cpu" and tensor.is_contiguous:
            # This shares too, at half the cost of from_dlpack.
            array = NUMPY.wrap(tensor)
            return jax.make_array_from_callback(array.shape, _sharding("cpu", 0), lambda _: array)
        return jax.dlpack.from_dlpack(tensor)


ADAPTER = Jax(
    "jax",
    (jax.Array, jax.core.Tracer),
    dtypes=[
        name
        for name in (*groups.STANDARD, *groups.FLOAT8, *groups.SUB_BYTE)
        if hasattr(jax.numpy, name)
    ],
    copied=groups.SUB_BYTE,
    alignment=64,
    strides="dense",
    readonly="forgotten",
    devices=("cpu", "cuda", "other"),
)
