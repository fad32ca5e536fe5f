"""JAX arrays over memory that exists already. This is the only user of JAX's private put."""

from functools import cache
from typing import Any

import jax

from interop.frameworks.jax.memory import outside_mesh
from interop.probes import jax_device_put

_device_put = jax_device_put()
_sharding_for = cache(jax.sharding.SingleDeviceSharding)


def placed(array: Any, device: Any, committed: bool) -> Any:
    """A new array that shares an aligned NumPy array, or a JAX array that is on `device`."""
    if _device_put is not None:  # The public calls take five times as long.
        aval = jax.core.ShapedArray(array.shape, array.dtype)
        return _device_put(aval, _sharding_for(device), [array], [device], committed)
    if isinstance(array, jax.Array):  # No public call makes a second array that is uncommitted.
        return jax.make_array_from_single_device_arrays(array.shape, _sharding_for(device), [array])
    with outside_mesh(), jax.ensure_compile_time_eval(), jax.default_device(device):
        return jax.device_put(array, device if committed else None)


def weakly_typed(array: Any, parts: list[Any]) -> Any:
    """`array` with a weak type, over its parts, one for each device. No public call gives one."""
    if _device_put is None:
        return array
    aval = array.aval.update(weak_type=True)
    devices = [device for part in parts for device in part.devices()]
    return _device_put(aval, array.sharding, parts, devices, array.committed)
