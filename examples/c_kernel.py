"""Wraps one C kernel with `borrow`, and calls it on NumPy, torch, JAX and Arrow input."""

import ctypes
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import torch

import interop

SOURCE = """
void squared_lengths(const float* points, float* out, long count) {
  for (long i = 0; i < count; i++, points += 3)
    out[i] = points[0] * points[0] + points[1] * points[1] + points[2] * points[2];
}
"""


def compile_kernel() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", str(library)]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        function = ctypes.CDLL(str(library)).squared_lengths
    function.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long)
    function.restype = None
    return function


kernel = compile_kernel()


def squared_lengths(points: Any, out: Any = None) -> Any:
    """Takes any framework's points, and gives a result of the same framework, or fills `out`."""
    needs = {"dtype": "float32", "order": "C", "device": "cpu"}
    with interop.borrow(points, shape=(None, 3), **needs) as source:
        result = interop.empty(len(source), "float32") if out is None else out
        with interop.borrow(result, shape=(len(source),), write=True, **needs) as destination:
            kernel(source.data_ptr, destination.data_ptr, len(source))
    return interop.convert(result, like=points) if out is None else out


def main() -> None:
    rows = [[1, 2, 2], [0, 3, 4]]
    for points in (np.array(rows), torch.tensor(rows), jnp.array(rows), pa.array(rows)):
        result = squared_lengths(points)
        print(interop.framework_of(result), result.tolist())

    table = torch.zeros(2, 2, dtype=torch.float64)
    squared_lengths(np.array(rows), out=table[:, 1])  # The kernel fills a copy, which goes back.
    print("in place", table.tolist())


if __name__ == "__main__":
    main()
