"""JAX's shardings. Nothing here communicates."""

from dataclasses import dataclass
from typing import Any

import jax

from interop.errors import DeviceError, LayoutError, UnsupportedSourceError
from interop.frameworks.jax.arrays import weakly_typed
from interop.frameworks.jax.memory import outside_mesh
from interop.routing.shards import Placement, Region, Shape, Sharded

_REMEDY = (
    "convert it to a matching sharding, or gather it first with "
    "jax.experimental.multihost_utils.process_allgather"
)


@dataclass
class JaxPlacement(Placement):
    _sharding: Any

    def local_regions(self, shape: Shape) -> list[tuple[Region, Any]]:
        try:
            self._sharding.shard_shape(shape)
            slices = self._sharding.addressable_devices_indices_map(shape)
        except (ValueError, IndexError, AssertionError) as error:
            raise LayoutError(f"shape {shape} does not fit {self._sharding}: {error}") from None
        return [
            (tuple(range(size)[part] for size, part in zip(shape, index, strict=True)), device)
            for device, index in slices.items()
        ]

    def assemble(self, shape: Shape, parts: list[Any]) -> Any:
        return joined(shape, self._sharding, parts, all(part.weak_type for part in parts))


def joined(shape: Shape, sharding: Any, parts: list[Any], weak_type: bool) -> Any:
    """A committed array over one part for each local device."""
    strong: Any = jax.make_array_from_single_device_arrays(shape, sharding, parts)
    return weakly_typed(strong, parts) if weak_type else strong


def is_more_than_a_device(sharding: Any) -> bool:
    """For a sharding of one device: whether it has a mesh, or names another kind of memory."""
    return isinstance(sharding, jax.sharding.NamedSharding) or not is_in_usual_memory(sharding)


def is_in_usual_memory(sharding: Any) -> bool:
    kind = sharding.memory_kind
    return kind is None or kind == next(iter(sharding.addressable_devices)).default_memory().kind


def with_sharding(array: Any, sharding: Any) -> Any:
    """`array`, which is on the only device of `sharding`, with its mesh and its kind of memory."""
    if len(getattr(sharding, "spec", ())) > array.ndim:  # `take` can drop an axis.
        whole = jax.sharding.PartitionSpec()  # type: ignore[no-untyped-call]
        sharding = jax.sharding.NamedSharding(
            sharding.mesh, whole, memory_kind=sharding.memory_kind
        )
    part = array
    if array.sharding.memory_kind != sharding.memory_kind or array.devices() != sharding.device_set:
        (device,) = sharding.device_set
        place = jax.sharding.SingleDeviceSharding(device, memory_kind=sharding.memory_kind)
        with outside_mesh(), jax.ensure_compile_time_eval():
            part = jax.device_put(array, place)
    return joined(array.shape, sharding, [part], array.weak_type)


def placement(sharding: Any) -> JaxPlacement:
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        raise DeviceError(
            "the sharding's mesh is abstract, and so has no devices; make the sharding from a "
            "jax.sharding.Mesh"
        )
    if not sharding.addressable_devices:
        raise DeviceError("the sharding has no device of this process")
    if not is_in_usual_memory(sharding):
        usual = next(iter(sharding.addressable_devices)).default_memory().kind
        raise DeviceError(
            f"a sharding must be in {usual!r} memory, not {sharding.memory_kind!r}; "
            "jax.device_put the result there"
        )
    if getattr(getattr(sharding, "spec", None), "unreduced", None):
        raise UnsupportedSourceError(
            "an unreduced sharding stands for partial sums, which cannot be made from values; pass "
            "a sharding without unreduced="
        )
    return JaxPlacement(sharding)


def shards_of(array: Any) -> Sharded:
    sharding = array.sharding
    if getattr(getattr(sharding, "spec", None), "unreduced", None):
        raise UnsupportedSourceError("this JAX array is unreduced; finish its sum with jax.reshard")
    on_device = {shard.device: shard.data for shard in array.addressable_shards}
    parts = [on_device[device] for device in sharding.addressable_devices_indices_map(array.shape)]
    return Sharded(array.shape, JaxPlacement(sharding), parts, _REMEDY)
