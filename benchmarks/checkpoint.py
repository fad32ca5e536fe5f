"""Loading and saving a checkpoint, beside its format's own library, each in a fresh process.

By default it takes gpt2 from the Hugging Face hub. benchmarks.gpu_copy has the load to a GPU.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import re
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import jax
import numpy as np
import safetensors.flax
import safetensors.torch
import torch

from benchmarks.timing import touch_free_memory
from interop import checkpoint

MOST_SPARE_BYTES = 128 << 20
Tensors = dict[str, Any]


def owned(tensors: Tensors) -> Tensors:
    """By default safetensors only maps the file."""
    return {name: tensor.clone() for name, tensor in tensors.items()}


def summed(tensors: Tensors) -> Tensors:
    """Reads every value, since a mapped file costs nothing until its pages are touched."""
    for tensor in tensors.values():
        tensor.sum()
    return tensors


def put_in_jax(tensors: Tensors) -> Tensors:
    return jax.block_until_ready(jax.device_put({k: v.numpy() for k, v in tensors.items()}))


def halved(tensors: Tensors) -> Tensors:
    return {k: v.to(torch.bfloat16) if v.is_floating_point() else v for k, v in tensors.items()}


def synced(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def pread(path: Path) -> Tensors:
    return safetensors.torch.load_file(path, backend="pread")


# Each way is given a path, and the tensors too if it saves.
WAYS: dict[str, Callable[..., Any]] = {
    "to torch": lambda path: checkpoint.load(path, "torch"),
    "to numpy": lambda path: checkpoint.load(path, "numpy"),
    "to jax": lambda path: jax.block_until_ready(checkpoint.load(path, "jax")),
    "to bfloat16": lambda path: checkpoint.load(path, "torch", dtype="bfloat16"),
    "to torch, sum": lambda path: summed(checkpoint.load(path, "torch")),
    "copy=False, sum": lambda path: summed(checkpoint.load(path, "torch", copy=False)),
    "safetensors, sum": lambda path: summed(safetensors.torch.load_file(path)),
    "safetensors, device_put": lambda path: put_in_jax(safetensors.torch.load_file(path)),
    "safetensors, clone": lambda path: owned(safetensors.torch.load_file(path)),
    "safetensors, pread": pread,
    "torch.load": lambda path: torch.load(path, weights_only=True),
    "np.load": np.load,
    "np.load, every array": lambda path: dict(np.load(path)),
    "safetensors.flax": lambda path: jax.block_until_ready(safetensors.flax.load_file(path)),
    "torch.load, .to": lambda path: halved(torch.load(path)),
    "safetensors, .to": lambda path: halved(safetensors.torch.load_file(path)),
    "torch.load(mmap), .to": lambda path: halved(torch.load(path, mmap=True)),
    "save": checkpoint.save,
    "save, fsync": lambda path, tensors: checkpoint.save(path, tensors, fsync=True),
    "save, transposed": lambda path, tensors: checkpoint.save(
        path, {name: tensor.mT if tensor.ndim > 1 else tensor for name, tensor in tensors.items()}
    ),
    "save_file": lambda path, tensors: safetensors.torch.save_file(tensors, path),
    "save_file, fsync": lambda path, tensors: (
        safetensors.torch.save_file(tensors, path),
        synced(path),
    ),
}


class Case(NamedTuple):
    title: str
    ours: str  # A way, and after a colon the suffix of its file if that is not safetensors.
    peers: list[str]
    target: float | None
    is_cold: bool = False


OWNING = ["safetensors, clone", "safetensors, pread"]
MAPPING = ["safetensors, sum"]
CASTING = ["safetensors, .to", "torch.load(mmap), .to:pt", "torch.load, .to:pt"]
CASES = [
    Case("load to torch", "to torch", [*OWNING, "torch.load:pt"], 1.5),
    Case("load, then read it all", "to torch, sum", MAPPING, None),
    Case("map, then read it all", "copy=False, sum", MAPPING, 0.9),
    Case("load .pt to torch", "to torch:pt", [*OWNING, "torch.load:pt"], 1.5),
    Case("load .npy to NumPy", "to numpy:npy", ["np.load:npy"], 1.2),
    Case("load .npz to NumPy", "to numpy:npz", ["np.load, every array:npz"], 1.2),
    Case("load, page cache evicted", "to torch", OWNING, 1.3, is_cold=True),
    Case("load, then read, evicted", "to torch, sum", MAPPING, None, is_cold=True),
    Case("map, then read, evicted", "copy=False, sum", MAPPING, 0.9, is_cold=True),
    Case("load to JAX", "to jax", ["safetensors.flax"], 4),
    Case("load to JAX, beside a map", "to jax", ["safetensors, device_put"], None),
    Case("load as bfloat16", "to bfloat16", CASTING, 1.2),
    Case("save", "save", ["save_file"], 1.0),
    Case("save and fsync", "save, fsync", ["save_file, fsync"], 1.4),
    Case("save transposed", "save, transposed", [], None),
]


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(entry: str, folder: Path, is_cold: bool) -> tuple[float, int]:
    """Seconds, and the peak of resident memory beyond the result."""
    name, _, suffix = entry.partition(":")
    way, suffix = WAYS[name], suffix or "safetensors"
    small, path = folder / f"small.{suffix}", folder / f"model.{suffix}"
    if name in ("save", "save_file") or name.startswith(("save,", "save_file,")):
        way(folder / "warm-up.safetensors", pread(small))
        arguments: tuple[Any, ...] = (folder / "saved.safetensors", pread(path))
    else:
        way(small)  # Frameworks start their threads and backends at first use.
        arguments = (path,)
        with path.open("rb") as file:
            if is_cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not is_cold and file.read(1 << 20):
                pass
    touch_free_memory(3 * path.stat().st_size)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = memory("VmRSS"), time.perf_counter()
    result = way(*arguments)
    seconds, peak = time.perf_counter() - start, memory("VmHWM")
    (folder / "saved.safetensors").unlink(missing_ok=True)
    tensors = result.values() if isinstance(result, dict) else [result]
    return seconds, peak - before - sum(getattr(tensor, "nbytes", 0) for tensor in tensors)


def prepare(model: str, folder: Path) -> None:
    if not Path(model).exists():
        model = importlib.import_module("huggingface_hub").hf_hub_download(
            model, "model.safetensors"
        )
    whole = {
        name: tensor for name, tensor in pread(Path(model)).items() if tensor.is_floating_point()
    }
    for stem, tensors in (("model", whole), ("small", {"w": torch.ones(300, 300)})):
        safetensors.torch.save_file(tensors, folder / f"{stem}.safetensors")
        torch.save(tensors, folder / f"{stem}.pt")
        arrays = {name: tensor.float().numpy() for name, tensor in tensors.items()}
        np.savez(folder / f"{stem}.npz", **arrays)
        np.save(folder / f"{stem}.npy", np.concatenate([a.ravel() for a in arrays.values()]))
    for path in folder.iterdir():
        synced(path)
    print(f"{len(whole)} tensors, {(folder / 'model.safetensors').stat().st_size / 1e6:.0f} MB")


def run(cases: list[Case], folder: Path, rounds: int) -> None:
    # Each child starts from one that has imported the frameworks, and has done nothing else.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["safetensors.flax", "safetensors.torch", "interop.checkpoint"])
    print(f"{'':26}{'ms':>6}{'spare MiB':>11}{'ratio':>7}{'target':>8}  peers, in ms")
    with context.Pool(1, maxtasksperchild=1) as pool:
        for case in cases:
            entries = [case.ours, *case.peers]
            samples = [
                [pool.apply(measure, (entry, folder, case.is_cold)) for entry in entries]
                for _ in range(rounds)
            ]
            ours, *peers = [min(column)[0] for column in zip(*samples, strict=True)]
            spare = max(sample[0][1] for sample in samples)
            ratio = min(peers, default=ours) / ours
            missed = ratio < (case.target or 0) or spare >= MOST_SPARE_BYTES
            rivals = "; ".join(f"{n} {t * 1e3:.0f}" for n, t in zip(case.peers, peers, strict=True))
            versus = f"{ratio:7.2f}{case.target or '':>8}" if peers else ""
            print(
                f"{case.title:26}{ours * 1e3:6.0f}{spare / 2**20:11.0f}{versus}  {rivals}"
                f"{'  MISSED' * missed}",
                flush=True,
            )


def many_tensors(folder: Path) -> None:
    """The time for each tensor should not grow with their number."""
    print(f"\n{'microseconds a tensor':26}{'open':>8}{'load':>8}{'save':>8}")
    for suffix, count in itertools.product(("safetensors", "npz", "pt"), (30_000, 300_000)):
        path, tensors = folder / f"many.{suffix}", {f"{i}.w": torch.ones(4) for i in range(count)}
        actions = [(checkpoint.open, path), (checkpoint.load, path, "numpy")]
        if suffix == "pt":
            torch.save(tensors, path)
        else:
            checkpoint.save(path, tensors)
            actions.append((checkpoint.save, path, tensors))
        seconds = [timeit.timeit(partial(*action), "gc.enable()", number=1) for action in actions]
        cells = "".join(f"{time / count * 1e6:8.1f}" for time in seconds)
        print(f"{f'{count:,} in .{suffix}':26}{cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="or a .safetensors file")
    parser.add_argument("--folder", default="build", help="on the disk that is to be measured")
    parser.add_argument("--only", default="", help="a pattern of titles, or 'many'")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    Path(options.folder).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        if cases := [case for case in CASES if re.search(options.only, case.title)]:
            prepare(options.model, Path(name))
            run(cases, Path(name), options.rounds)
        if re.search(options.only, "many"):
            many_tensors(Path(name))


if __name__ == "__main__":
    main()
