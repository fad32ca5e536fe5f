"""The cost of an 8x16 exchange, a large copy to a busy JAX, and the import, beside the peers."""

import statistics
import subprocess
import sys
import time

import jax
import numpy as np
import torch
import tvm_ffi

import interop
from benchmarks.timing import nanoseconds

# Ours, the peer's, and the most that ours may cost as a share of the peer's.
CASES = [
    ("asarray(array)", "tvm_from_dlpack(array)", 0.6),
    ("asarray(in_torch)", "tvm_from_dlpack(in_torch)", 1.7),
    ("convert(in_torch, 'numpy')", "numpy_from_dlpack(in_torch)", 0.4),
    ("convert(array, 'torch')", "torch_from_dlpack(array)", 0.6),
    ("convert(in_torch, 'jax', copy=False)", "jax_from_dlpack(in_torch)", 0.7),
    ("convert(in_torch, 'jax')", "jax_from_dlpack(in_torch)", 0.7),
    ("tensor.view('int32')", "array.view(int32)", 0.8),
]
# What safety costs: a call, and the nearest one without that check or copy.
CHECKS = [
    ("convert(array, 'torch')", "torch_from_numpy(array)"),
    ("convert(in_torch, 'numpy')", "in_torch.numpy()"),
    ("convert(in_torch, 'jax')", "convert(in_torch, 'jax', copy=False)"),
    ("convert(in_jax, 'torch')", "convert(in_jax, 'torch', copy=False)"),
    ("convert(booleans, 'torch')", "convert(array, 'torch')"),
    ("asarray(over_bytearray)", "asarray(array)"),
    ("asarray(parameter)", "asarray(in_torch)"),
    *(
        (
            f"with borrow({x}, dtype='float32', shape=(None, 16), order='C'{write}): pass",
            f"asarray({x})",
        )
        for x in ("array", "in_torch")
        for write in ("", ", write=True")
    ),
]
TURNS = 7
IMPORT = """
import time, numpy, ml_dtypes
start = time.perf_counter()
import interop
print(time.perf_counter() - start)
"""


def import_seconds() -> float:
    """With bytecode cached, as an installed package has it. -E lets Python write the cache."""
    command = [sys.executable, "-E", "-c", IMPORT]
    return min(float(subprocess.check_output(command)) for _ in range(7))


def copies_during_a_step(nbytes: int) -> None:
    """Each copy has a new shape, and is made while JAX is running a step."""
    step = jax.jit(lambda x: jax.lax.fori_loop(0, 40, lambda _, y: y @ y, x))
    state = step(np.zeros((768, 768), np.float32)).block_until_ready()
    calls = {
        "convert": lambda values: interop.convert(values, "jax"),
        "jax.device_put": jax.device_put,
    }
    ready, outlasted = {name: [] for name in calls}, dict.fromkeys(calls, 0)
    for turn in range(TURNS):
        # With a gap at the front, it is not aligned, so `device_put` copies it too.
        values = np.ones(nbytes // 4 + turn + 1, np.float32)[1:]
        for name, call in calls.items():
            running = step(state)
            start = time.perf_counter()
            array = call(values).block_until_ready()
            ready[name].append(time.perf_counter() - start)
            outlasted[name] += running.is_ready()
            assert array.unsafe_buffer_pointer() != values.ctypes.data
            running.block_until_ready()
    for name, seconds in ready.items():
        print(
            f"{name} of {nbytes >> 20} MiB while a step runs: ready in "
            f"{statistics.median(seconds) * 1e3:.1f} ms; the step ended first {outlasted[name]} "
            f"times in {TURNS} (target 0)"
        )


def main() -> None:
    array = np.ones((8, 16), np.float32)
    names = {
        "array": array,
        "in_torch": torch.ones(8, 16),
        "parameter": torch.nn.Parameter(torch.ones(8, 16), requires_grad=False),
        "in_jax": jax.numpy.ones((8, 16)),
        "booleans": array > 0,
        "over_bytearray": np.ndarray((8, 16), np.float32, bytearray(512)),
        "borrow": interop.borrow,
        "tensor": interop.asarray(array),
        "int32": np.dtype("int32"),
        "asarray": interop.asarray,
        "convert": interop.convert,
        "tvm_from_dlpack": tvm_ffi.from_dlpack,
        "numpy_from_dlpack": np.from_dlpack,
        "torch_from_dlpack": torch.from_dlpack,
        "torch_from_numpy": torch.from_numpy,
        "jax_from_dlpack": jax.dlpack.from_dlpack,
    }
    print(f"{'call':38}{'ns':>7}  {'peer':29}{'ns':>7}{'ratio':>7}{'target':>8}")
    for ours, peer, target in CASES:
        mine, theirs = nanoseconds((ours, peer), names)
        verdict = "" if mine / theirs <= target else "  missed"
        print(
            f"{ours:38}{mine:7.0f}  {peer:29}{theirs:7.0f}{mine / theirs:7.2f}{target:8}{verdict}"
        )
    print(f"\n{'ns':>7}{'more':>7}  call, and what it is compared with")
    for checked, plain in CHECKS:
        mine, base = nanoseconds((checked, plain), names)
        print(f"{mine:7.0f}{mine - base:7.0f}  {checked}  |  {plain}")
    for nbytes in (16 << 20, 64 << 20):
        copies_during_a_step(nbytes)
    print(f"import interop, after NumPy and ml_dtypes: {import_seconds() * 1e3:.1f} ms (target 30)")


if __name__ == "__main__":
    main()
