"""JAX. It has no current stream, so CUDA work is ordered through `__dlpack__` both ways."""

import weakref
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from interop.core.native import Allocator, Device, DType, Tensor, resolved
from interop.errors import CopyRequiredError, DeviceError, DTypeError, UnsupportedSourceError
from interop.frameworks import dtype_groups as groups
from interop.frameworks.jax import memory, sharding
from interop.frameworks.jax.arrays import placed, weakly_typed
from interop.frameworks.numpy.native import ADAPTER as NUMPY
from interop.frameworks.numpy.native import read_array
from interop.frameworks.versions import release
from interop.routing.native import Exports, Framework, TensorMeta, is_copy, mark_copied
from interop.routing.shards import Placement, Sharded, not_one_tensor

# Looked up once, since every read needs them.
_Tracer, _OnOneDevice = jax.core.Tracer, jax.sharding.SingleDeviceSharding
_NARROWED = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}

_LEGACY_STREAM = 1

_RELEASE = release(jax.__version__)
# Other releases import a transposed array and then misread it, or fail at its first use.
_KEEPS_LAYOUTS = (0, 5, 3) <= _RELEASE < (0, 6, 1) or _RELEASE >= (0, 8)
_NOT_EXPORTED = (
    groups.SUB_BYTE_INTEGERS if _RELEASE >= (0, 5, 3) else (*groups.SUB_BYTE, *groups.FLOAT8)
)
# Of the types that NumPy lacks. Any other is read through NumPy, even one that JAX adds later.
_EXPORTED = {"bfloat16", *groups.FLOAT8, *groups.SUB_BYTE}.difference(_NOT_EXPORTED)

_EXPORTS = Exports()


class _Traits(NamedTuple):
    """What a result takes from `device=`, and from its source if that is JAX's."""

    committed_to: Any = None  # A device, or None if the result is to mix with arrays on any.
    sharding: Any = None  # The source's, if it says more than the device.
    weak: tuple[tuple[int, ...], str] | None = None  # The shape and type of a weakly typed source.

    def finish(self, array: Any) -> Any:
        # A cast names a type, and a join may take in arrays that have one.
        if self.weak is not None and self.weak == (array.shape, array.dtype.name):
            array = _holding(weakly_typed(array, [array]), array)
        if self.sharding is not None:
            array = _holding(sharding.with_sharding(array, self.sharding), array)
        return array


def _holding(array: Any, earlier: Any) -> Any:
    """On a GPU, `earlier` may be what keeps the same memory from being donated."""
    if array is not earlier and next(iter(earlier.devices())).platform != "cpu":
        weakref.finalize(array, lambda _: None, earlier).atexit = False
    return array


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


def _device_named(spec: Any) -> Any:
    """JAX's device for a caller's `device=`. None for a kind that only DLPack can name."""
    if spec is None or isinstance(spec, jax.Device):
        return spec
    device = resolved("cuda" if Device(spec).type == "managed" else spec)
    if device.type == "cuda":
        return _device("cuda", device.index)
    return _host_device(None) if device.type in ("cpu", "pinned") else None


def _home(device: Device, committed_to: Any) -> tuple[Any, bool]:
    """Where a result on `device` goes in JAX, and whether it is committed there."""
    if device.type == "cpu":
        return _host_device(committed_to), committed_to is not None
    home = _device("cuda", device.index)
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if default is None or isinstance(default, str):
        default = jax.local_devices(backend=default)[0]
    # JAX would move an uncommitted array to its default device at each use.
    return home, committed_to is not None or home != default


def _undonatable(imported: Any, device: Any, committed: bool) -> Any:
    """The same memory, in an array that XLA will not write, as it never does while one is exported.

    An export holds the array that it was made from, so the caller gets another.
    """
    array = placed(imported, device, committed)
    export = imported.__dlpack__(stream=None if device.platform == "cpu" else _LEGACY_STREAM)
    weakref.finalize(array, lambda _: None, export).atexit = False
    return array


def _on_gpu(tensor: Tensor, home: Any, committed: bool) -> Any:
    is_ours = is_copy(tensor) or not tensor.size
    if tensor.dtype.bits < 8 or tensor.dtype.name in _NOT_EXPORTED:  # DLPack cannot carry these.
        if tensor.dtype.bits == 8 and not is_ours:
            raise CopyRequiredError(
                f"copy=False, but on a GPU, JAX before 0.5.3 takes {tensor.dtype} only by a copy"
            )
        return placed(tensor.numpy(), home, committed)
    # On a GPU, donating memory that is not XLA's own overwrites it, frees it twice or aborts.
    imported = _from_dlpack(tensor)
    if is_ours:
        return placed(memory.unstaged(imported), home, committed)
    return _undonatable(imported, home, committed or not tensor.is_contiguous)


def _from_dlpack(producer: Any) -> Any:
    with jax.ensure_compile_time_eval():  # Inside jit, old versions would give a tracer.
        return jax.dlpack.from_dlpack(producer)


class _OnHostDevice(NamedTuple):
    """JAX takes the number of its CPU device from the producer, and ours is always 0."""

    tensor: Tensor
    device: Any

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()[0], self.device.local_hardware_id

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.tensor.__dlpack__(**keywords)


def _read_through_numpy(array: Any, stream: object) -> Tensor:
    values, device = read_array(np.asarray(array)), Device(*array.devices())
    if device.type == "cuda":
        return mark_copied(values.to(device, stream=stream))
    is_view = values.dtype.bits > 4 and values.data_ptr == array.unsafe_buffer_pointer()
    return _EXPORTS.recognise(values) if is_view else mark_copied(values)


def _put(array: Any, device: Any, copy: bool) -> Any:
    """`device_put` shares where it can, and for a random key even with `may_alias=False`."""
    moved = jax.device_put(array, device)
    if not copy or isinstance(moved, jax.core.Tracer):
        return moved
    return memory.own_copy(moved)


def _narrowing_error(tensor: Tensor | TensorMeta, dtype: DType) -> DTypeError:
    advice = "turn on jax_enable_x64"
    if dtype.kind != "integer":  # A cast would wrap an integer that does not fit.
        advice += f", or pass dtype={ {tensor.dtype.name: _NARROWED[dtype.name]} }"
    elif tensor.device.type not in ("cpu", "pinned"):
        advice += f", or cast it to {_NARROWED[dtype.name]} first if you know that every value fits"
    return DTypeError(f"JAX would narrow {dtype} silently while its x64 mode is off; {advice}")


class Jax(Framework):
    def shards_of(self, obj: Any) -> Sharded | None:
        if isinstance(obj, _Tracer) or type(obj.sharding) is _OnOneDevice:
            return None
        is_readable = isinstance(obj.dtype, np.dtype) and not obj.is_deleted()
        return sharding.shards_of(obj) if is_readable and len(obj.sharding.device_set) > 1 else None

    def read(self, obj: Any, stream: object) -> Tensor:
        if isinstance(obj, _Tracer):
            raise UnsupportedSourceError(
                "a JAX tracer has no data; convert outside jit and grad, or use interop.bridge or "
                "interop.custom_op"
            )
        if not isinstance(dtype := obj.dtype, np.dtype):
            raise UnsupportedSourceError(
                f"{dtype} is not a tensor type; for a random key, call jax.random.key_data"
            )
        if obj.is_deleted():
            raise UnsupportedSourceError("this JAX array has been deleted or donated")
        home, *others = obj.sharding.device_set
        if others:
            raise not_one_tensor()
        if home.platform != "gpu":
            return self._read_local(obj, dtype, stream)
        with memory.keeping_device(Device(home)):
            return self._read_local(obj, dtype, stream)

    def _read_local(self, obj: Any, dtype: np.dtype[Any], stream: object) -> Tensor:
        if dtype.isbuiltin != 1 and dtype.name not in _EXPORTED:
            return _read_through_numpy(obj, stream)
        return _EXPORTS.recognise(super().read(obj, stream))

    def narrower_integer(self, dtype: DType) -> DType | None:
        return None if jax.config.jax_enable_x64 else DType(_NARROWED[dtype.name])  # type: ignore[attr-defined]

    def check(self, like: Tensor | TensorMeta, dtype: DType, device: Device) -> None:
        if dtype.name in _NARROWED and not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            raise _narrowing_error(like, dtype)
        if device.type == "cuda":
            _device("cuda", device.index)

    def device_of(self, obj: Any) -> Any:
        if isinstance(obj, jax.core.Tracer):
            return None
        (home, *others) = obj.sharding.device_set
        if others or sharding.is_more_than_a_device(obj.sharding):
            return obj.sharding
        return home if obj.committed else Device(home)

    def placement(self, device: Any) -> Placement | None:
        return sharding.placement(device) if isinstance(device, jax.sharding.Sharding) else None

    def traits(self, obj: Any, device: Any) -> _Traits:
        named = _device_named(device)
        if obj is None or len(obj.devices()) != 1:
            return _Traits(named)
        (home,) = obj.devices()
        weak = (obj.shape, obj.dtype.name) if obj.weak_type else None
        is_any_cpu = not isinstance(device, jax.Device) and home.platform == "cpu"
        if named not in (None, home) and not (is_any_cpu and named.platform == "cpu"):
            return _Traits(named, None, weak)
        if obj.committed and sharding.is_more_than_a_device(obj.sharding):
            return _Traits(home, obj.sharding, weak)
        return _Traits(home if obj.committed else None, None, weak)

    def allocator_for(self, device: Device) -> Allocator | None:
        return memory.staging(device) if device.type == "cuda" else None

    def allocate(
        self, like: Tensor | TensorMeta, dtype: DType, device: Device, traits: Any
    ) -> tuple[Any, Tensor] | None:
        if device.type != "cuda" or dtype.bits < 8:
            return None
        if memory.has_room_to_stage(like.size * dtype.itemsize, device):
            return None
        home, committed = _home(device, traits.committed_to)
        if traits.sharding is not None and not sharding.is_in_usual_memory(traits.sharding):
            return None  # The values must be there before they move to that memory.
        array, view = memory.allocate(like.shape, dtype, device, home)
        return traits.finish(placed(array, home, True) if committed else array), view

    def wrap_with(self, tensor: Tensor, traits: Any) -> Any:
        if tensor.device.type != "cuda":
            return traits.finish(self._wrap_on(tensor, traits.committed_to))
        with memory.keeping_device(tensor.device):
            return traits.finish(self._wrap_on(tensor, traits.committed_to))

    def _wrap_on(self, tensor: Tensor, committed_to: Any) -> Any:
        device = tensor.device
        if device.type == "cuda":
            return _on_gpu(tensor, *_home(device, committed_to))
        if device.type != "cpu":
            return _from_dlpack(tensor)
        home, tensor = _host_device(committed_to), _EXPORTS.lend(tensor)
        if tensor.is_contiguous or tensor.dtype.bits < 8:
            array = placed(NUMPY.wrap(tensor), home, committed_to is not None)
            # JAX packs sub-byte values, and reads them after the call has returned.
            return array.block_until_ready() if tensor.dtype.bits < 8 else array
        # This is committed, as it must be: JAX ignores the layout of any other array.
        return _from_dlpack(_OnHostDevice(tensor, home))

    def keep(self, obj: Any, device: Any, copy: bool) -> Any:
        if not isinstance(obj, jax.core.Tracer) and obj.is_deleted():
            return None
        if isinstance(device, jax.sharding.Sharding):
            return _put(obj, device, copy) if device.is_fully_addressable else None
        if device is not None and (device := _device_named(device)) is None:
            return None
        if device is not None and (isinstance(obj, jax.core.Tracer) or obj.devices() != {device}):
            return _put(obj, device, copy)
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
    strides="dense" if _KEEPS_LAYOUTS else "row-major",
    readonly="forgotten",
    has_traits=True,
    devices=("cpu", "cuda", "other"),
)
