"""Loads the checkpoint that sharded_torch.py saved onto a JAX mesh of another shape."""

import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import interop


def main(path: str) -> None:
    jax.config.update("jax_num_cpu_devices", 8)  # So that it shows something with no accelerator.
    devices = np.array(jax.devices())
    mesh = Mesh(devices.reshape(1 if devices.size % 2 else 2, -1), ("data", "model"))

    def place(name: str, tensor: interop.Tensor) -> NamedSharding:
        return NamedSharding(
            mesh, PartitionSpec(None, "model") if tensor.ndim == 2 else PartitionSpec()
        )

    weights = interop.checkpoint.load(path, "jax", device=place)
    with interop.checkpoint.open(path) as stored:
        for name, array in weights.items():
            assert np.asarray(array).tobytes() == stored[name].tobytes(), name
    print(f"{len(weights)} tensors have equal bits on a mesh of {dict(mesh.shape)}")


if __name__ == "__main__":
    main(sys.argv[1])
