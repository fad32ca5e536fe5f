"""JAX's shardings. Nothing here communicates."""

from dataclasses import dataclass
from typing import Any

import jax

from interop.errors import DeviceError, LayoutError, UnsupportedSourceError
from interop.routing.shards import Box, Placement, Shape, Sharded

_REMEDY = (
    "convert it to a matching sharding, or gather it first with "
    "jax.experimental.multihost_utils.process_allgather"
)


@dataclass
class JaxPlacement(Placement):
    _sharding: Any

    def local_boxes(self, shape: Shape) -> list[tuple[Box, Any]]:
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
        return jax.make_array_from_single_device_arrays(shape, self._sharding, parts)


def placement(sharding: Any) -> JaxPlacement:
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        raise DeviceError("the sharding's mesh is abstract, and so has no devices")
    if not sharding.addressable_devices:
        raise DeviceError("the sharding has no device of this process")
    usual = next(iter(sharding.addressable_devices)).default_memory().kind
    if sharding.memory_kind not in (None, usual):
        raise DeviceError(
            f"a sharding must be in {usual!r} memory, not {sharding.memory_kind!r}; "
            "jax.device_put the result there"
        )
    if getattr(getattr(sharding, "spec", None), "unreduced", None):
        raise UnsupportedSourceError("an unreduced sharding stands for sums that are still pending")
    return JaxPlacement(sharding)


def shards_of(array: Any) -> Sharded:
    sharding = array.sharding
    if getattr(getattr(sharding, "spec", None), "unreduced", None):
        raise UnsupportedSourceError("this JAX array is unreduced; finish its sum with jax.reshard")
    on_device = {shard.device: shard.data for shard in array.addressable_shards}
    parts = [on_device[device] for device in sharding.addressable_devices_indices_map(array.shape)]
    return Sharded(array.shape, JaxPlacement(sharding), parts, _REMEDY)
