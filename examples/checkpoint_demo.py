"""Loads a checkpoint, takes it through torch, NumPy and JAX, and checks every byte.

With a GPU, it also loads it there, transposes and casts the matrices, and hands them between CuPy,
torch and JAX.
"""

import argparse
import collections
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import ml_dtypes
import numpy as np
import safetensors.torch
import torch

import interop

Checkpoint = dict[str, Any]


def generate(path: Path) -> None:
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Embedding(8000, 1024, dtype=torch.bfloat16),
        torch.nn.Linear(1024, 3072),
        torch.nn.Linear(3072, 1000, dtype=torch.float16),
        torch.nn.Conv2d(64, 128, 3),
        torch.nn.BatchNorm2d(128),
    )
    interop.checkpoint.save(path, layers.state_dict())


def find(model: str | None, scratch: Path) -> Path:
    if model is None:
        generate(path := scratch / "generated.safetensors")
        return path
    if Path(model).exists() or model.endswith((".safetensors", ".pt", ".pth", ".bin", ".npz")):
        return Path(model)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "model.safetensors"))


def by_name(tree: Any, prefix: str = "") -> Checkpoint:
    """The tensors of a checkpoint, which in torch's format may nest and hold other values."""
    if not isinstance(tree, dict):
        return {prefix[1:]: tree} if hasattr(tree, "__dlpack__") else {}
    parts = [by_name(value, f"{prefix}.{key}") for key, value in tree.items()]
    return {name: tensor for part in parts for name, tensor in part.items()}


def load(path: Path, to: str) -> Checkpoint:
    start = time.perf_counter()
    weights = by_name(interop.checkpoint.load(path, to))
    seconds, nbytes = time.perf_counter() - start, sum(w.nbytes for w in weights.values())
    print(f"\nFile -> {to}\n  {len(weights):4} tensors {nbytes / 1e6:8.1f} MB  in {seconds:.2f} s")
    return weights


def values_of(tensor: Any) -> np.ndarray[Any, Any]:
    """Reads a tensor with its own framework, so that the checks do not depend on interop."""
    if isinstance(tensor, np.ndarray | jax.Array):
        return np.asarray(tensor)
    if not isinstance(tensor, torch.Tensor):
        return tensor.get()
    name = str(tensor.dtype).removeprefix("torch.")
    raw = tensor.reshape(-1).view(torch.uint8).numpy()
    return raw.view(getattr(ml_dtypes, name, name)).reshape(tensor.shape)


def address_of(tensor: Any) -> int:
    if isinstance(tensor, jax.Array):
        return int(tensor.unsafe_buffer_pointer())
    if isinstance(tensor, np.ndarray):
        return tensor.ctypes.data
    return int(tensor.data_ptr() if isinstance(tensor, torch.Tensor) else tensor.data.ptr)


def check(name: str, actual: Any, expected: Any) -> None:
    a, b = values_of(actual), values_of(expected)
    if (a.dtype, a.shape, a.tobytes()) != (b.dtype, b.shape, b.tobytes()):
        sys.exit(f"{name} has wrong values")


def hand_over(title: str, tensors: Checkpoint, to: str) -> Checkpoint:
    routes = interop.explain(tensors, to)
    results: Checkpoint = interop.convert(tensors, to)
    sizes = collections.defaultdict(list)
    for name, route in routes.items():
        shared = address_of(results[name]) == address_of(tensors[name])
        if tensors[name].nbytes and shared == route.copies:
            sys.exit(f"{name} was not {route}")
        sizes[re.sub(r", and the data starts.*", "", str(route))].append(tensors[name].nbytes)
    print(f"\n{title}")
    for why, group in sizes.items():
        print(f"  {len(group):4} tensors {sum(group) / 1e6:8.1f} MB  {why}")
    return results


def check_all(actual: Checkpoint, expected: Checkpoint) -> None:
    for name in actual.keys() | expected.keys():
        check(name, actual[name], expected[name])


def file_tour(path: Path, weights: Checkpoint, scratch: Path) -> None:
    if path.suffix == ".safetensors":
        check_all(weights, safetensors.torch.load_file(path))
    check_all(load(path, "jax"), weights)
    views = transposed_matrices(weights)
    interop.checkpoint.save(saved := scratch / "transposed.safetensors", views)
    check_all(safetensors.torch.load_file(saved), views)
    print(f"\nSaved {len(views)} transposed matrices, and safetensors read them back")


def tour(weights: Checkpoint) -> None:
    arrays = hand_over("torch -> NumPy", weights, "numpy")
    in_jax = hand_over("NumPy -> JAX", arrays, "jax")
    stops = [arrays, in_jax, hand_over("JAX -> torch", in_jax, "torch")]
    for stop in stops:
        check_all(stop, weights)


def transposed_matrices(weights: Checkpoint) -> Checkpoint:
    """Views of the weights, each with its first axis last."""
    return {
        name: weight.reshape(len(weight), -1).T
        for name, weight in weights.items()
        if weight.ndim >= 2 and weight.nbytes and "float" in str(weight.dtype)
    }


def cast_of(dtype: object) -> str:
    return "bfloat16" if interop.DType(dtype) == "float32" else "float32"


def gpu_tour(weights: Checkpoint) -> None:
    on_gpu = hand_over("torch -> CuPy, on the GPU", weights, "cupy")
    views = transposed_matrices(on_gpu)
    casts = {view.dtype: cast_of(view.dtype) for view in views.values()}
    matrices = interop.convert(views, "cupy", dtype=casts)
    if not all(matrix.flags.c_contiguous for matrix in matrices.values()):
        sys.exit("a matrix was not transposed in memory")
    print(f"\nTransposed and cast {len(matrices)} matrices on the GPU")

    holder = "CuPy"
    has_gpu = {"torch": torch.cuda.is_available(), "JAX": jax.default_backend() == "gpu"}
    for framework, is_there in (has_gpu | {"CuPy": True}).items():
        if is_there:
            matrices = hand_over(
                f"{holder} -> {framework}, on the GPU", matrices, framework.lower()
            )
            holder = framework
        else:
            print(f"\nLeaving out {framework}, which has no GPU here")

    for name, array in hand_over("CuPy -> NumPy", on_gpu, "numpy").items():
        check(name, array, weights[name])
    arrays = {name: values_of(weight) for name, weight in weights.items()}
    for name, view in transposed_matrices(arrays).items():
        check(name, matrices[name], view.astype(cast_of(view.dtype)))


def best_seconds(function: Callable[[Any, Any], object], pairs: list[tuple[Any, Any]]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        for destination, source in pairs:
            function(destination, source)
        times.append(time.perf_counter() - start)
    return min(times)


def transpose_and_cast(weights: Checkpoint) -> None:
    matrices = transposed_matrices(weights)
    if not matrices:
        return
    pairs = []
    for name, matrix in matrices.items():
        result = torch.zeros(matrix.shape, dtype=getattr(torch, cast_of(matrix.dtype)))
        interop.copy(result, matrix)
        check(name, result, values_of(matrix.T).T.astype(values_of(result).dtype))
        pairs.append((result, matrix))
    moved = sum(result.nbytes + matrix.nbytes for result, matrix in pairs)
    print(f"\nTranspose and cast {len(pairs)} matrices on the CPU")
    print("(float32 to bfloat16, others to float32)")
    for rival, function, operands in (
        ("interop", interop.copy, pairs),
        ("NumPy", lambda a, b: np.copyto(a, b, "unsafe"), interop.convert(pairs, "numpy")),
        ("torch", torch.Tensor.copy_, pairs),
    ):
        print(f"  {rival:8}{moved / best_seconds(function, operands) / 1e9:6.1f} GB/s")


def run(model: str | None, scratch: Path, require_gpu: bool) -> None:
    print(model or "A generated checkpoint")
    try:
        weights = load(path := find(model, scratch), "torch")
    except Exception as error:
        sys.exit(f"cannot load {model}: {error}")
    dtypes = collections.Counter(str(w.dtype).removeprefix("torch.") for w in weights.values())
    print("  " + ", ".join(f"{count} {dtype}" for dtype, count in dtypes.items()))
    file_tour(path, weights, scratch)
    tour(weights)
    transpose_and_cast(weights)
    try:
        interop.empty(0, "uint8", device="cuda")
    except interop.InteropError as error:
        if require_gpu:
            sys.exit(f"No GPU: {error}")
        print(f"\nNo GPU: {error}")
    else:
        check_all(load(path, "cupy"), weights)
        gpu_tour(weights)
    print(f"\nAll {sum(w.numel() for w in weights.values()):,} values are right.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", help="a checkpoint's file or folder, or a name on the hub"
    )
    parser.add_argument("--require-gpu", action="store_true", help="fail if there is none")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)  # Checkpoints hold int64 counters.
    with tempfile.TemporaryDirectory() as scratch:
        run(options.model, Path(scratch), options.require_gpu)


if __name__ == "__main__":
    main()
