"""JAX. It has no current stream, so CUDA work is ordered through `__dlpack__` both ways."""

from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.interpreters import pxla

from interop.core.device import Device
from interop.core.dtype import DType
from interop.core.tensor import Tensor
from interop.errors import DeviceError, DTypeError, UnsupportedSourceError
from interop.frameworks import dtype_groups as groups
from interop.frameworks import jax_memory
from interop.frameworks.numpy import ADAPTER as NUMPY
from interop.frameworks.numpy import read_array
from interop.routing.framework import Framework, mark_copied

_NARROWED = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}

_sharding = cache(jax.sharding.SingleDeviceSharding)


@cache
def _device(platform: str, index: int) -> Any:
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError as error:
        raise DeviceError(f"JAX has no {platform} backend: {error}") from None
    for device in devices:
        if platform == "cpu" or device.local_hardware_id == index:
            return device
    raise DeviceError(f"JAX does not see {platform}:{index}")


def _host_device(committed_to: Any) -> Any:
    for device in (committed_to, jax.config.jax_default_device):  # type: ignore[attr-defined]
        if getattr(device, "platform", None) == "cpu":
            return device
    return _device("cpu", 0)


def _placed(array: Any, device: Any, committed: bool) -> Any:
    """Shares an aligned array. The public calls commit it, or take five times as long."""
    aval = jax.core.ShapedArray(array.shape, array.dtype)
    return pxla.batched_device_put(aval, _sharding(device), [array], [device], committed)


class _OnHostDevice(NamedTuple):
    """JAX takes the number of its CPU device from the producer, and ours is always 0."""

    tensor: Tensor
    device: Any

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()[0], self.device.local_hardware_id

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.tensor.__dlpack__(**keywords)


def _narrowing_error(tensor: Tensor, dtype: DType) -> DTypeError:
    narrow = _NARROWED[dtype.name]
    advice = f"turn on jax_enable_x64, or pass dtype={ {tensor.dtype.name: narrow} }"
    if dtype.kind == "integer":
        advice += " if all such values fit"
        if tensor.dtype is dtype and tensor.device == "cpu" and 0 < tensor.size <= 1 << 24:
            values, limits = tensor.numpy(), np.iinfo(narrow)
            if values.min() < limits.min or values.max() > limits.max:
                advice = f"turn on jax_enable_x64, as a cast by dtype= to {narrow} would change it"
    return DTypeError(f"JAX would narrow {dtype} silently while its x64 mode is off; {advice}")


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
            raise _narrowing_error(tensor, dtype)
        if device.type == "cuda":
            _device("cuda", device.index)

    def device_of(self, obj: Any) -> Any:
        if isinstance(obj, jax.core.Tracer):
            return None
        (home, *others) = obj.devices()
        if others:
            return obj.sharding
        return home if obj.committed else Device(home)

    def traits(self, obj: Any, device: Any) -> Any:
        """The device that the result is committed to, or None if it is to mix with any."""
        if obj is not None:
            (home,) = obj.devices()
            is_named = isinstance(device, jax.Device)
            if device is None or (device == home if is_named else Device(device) == Device(home)):
                return home if obj.committed else None
        if device is None or isinstance(device, jax.Device):
            return device
        return None if Device(device).type != "cpu" else _host_device(None)

    def allocate(
        self, like: Tensor, dtype: DType, device: Device, traits: Any
    ) -> tuple[Any, Tensor] | None:
        is_large = like.size * dtype.itemsize >= jax_memory.SMALLEST_DONATABLE
        if not (is_large and device == "cpu" and dtype.bits >= 8 and jax_memory.can_allocate()):
            return None
        home = _host_device(traits)
        array, view = jax_memory.allocate(like.shape, dtype, home)
        return _placed(array, home, traits is not None), view

    def wrap_with(self, tensor: Tensor, traits: Any) -> Any:
        device = tensor.device
        if device.type == "cpu":
            home = _host_device(traits)
            if tensor.is_contiguous or tensor.dtype.bits < 8:
                array = _placed(NUMPY.wrap(tensor), home, traits is not None)
                # JAX packs sub-byte values, and reads them after the call has returned.
                return array.block_until_ready() if tensor.dtype.bits < 8 else array
            # This is committed, as it must be: JAX ignores the layout of any other array.
            return jax.dlpack.from_dlpack(_OnHostDevice(tensor, home))
        if tensor.dtype.bits < 8:  # JAX's DLPack import takes none of these.
            home = _device(device.type, device.index)
            return _placed(tensor.numpy(), home, True).block_until_ready()
        return jax.dlpack.from_dlpack(tensor)

    def keep(self, obj: Any, device: Any, copy: bool) -> Any:
        if not isinstance(obj, jax.core.Tracer) and obj.is_deleted():
            return None
        if device is not None and not isinstance(device, jax.Device):
            named = Device(device)
            on_gpu = named.type == "cuda"
            device = _device("cuda", max(named.index, 0)) if on_gpu else _host_device(None)
        if device is not None and (isinstance(obj, jax.core.Tracer) or obj.devices() != {device}):
            return jax.device_put(obj, device)
        return obj.copy() if copy else obj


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
    immutable=True,
    has_traits=True,
    devices=("cpu", "cuda", "other"),
)
