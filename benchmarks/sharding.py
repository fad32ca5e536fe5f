"""Loading gpt2 onto a mesh, beside the frameworks' own ways, each in fresh processes.

Tensors are split along their first axis. A time is that of the slowest rank, from the page cache.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", GLOO_SOCKET_IFNAME="lo")

import jax
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from huggingface_hub import hf_hub_download
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from torch.distributed import tensor as dtensor
from torch.distributed.device_mesh import init_device_mesh

import interop
from benchmarks.timing import touch_free_memory
from interop import checkpoint

JAX_DEVICES = 8
ROWS = [dtensor.Shard(0)]
Tensors = dict[str, Any]


def distributed(path: Path, mesh: Any) -> Tensors:
    """With no source rank, nothing is sent, which is torch's quickest way."""
    whole = safetensors.torch.load_file(path)
    return {
        k: dtensor.distribute_tensor(v, mesh, ROWS, src_data_rank=None) for k, v in whole.items()
    }


def from_dcp(path: Path, mesh: Any) -> Tensors:
    shapes = json.loads(path.with_suffix(".json").read_text())
    state = {k: dtensor.empty(s, device_mesh=mesh, placements=ROWS) for k, s in shapes.items()}
    dcp.load(state, checkpoint_id=path.with_suffix(".dcp"))
    return state


def to_dcp(path: Path, mesh: Any) -> Tensors:
    dcp.save(state := distributed(path, mesh), checkpoint_id=path.with_suffix(".dcp"))
    return state


def rows_in(mesh: Any) -> Callable[[str, Any], Any]:
    def place(name: str, tensor: Any) -> Any:
        """JAX splits only evenly."""
        axis = next(i for i, size in enumerate(tensor.shape) if size % JAX_DEVICES == 0)
        return NamedSharding(mesh, PartitionSpec(*[None] * axis, "x"))

    return place


def put(path: Path, mesh: Any) -> Tensors:
    """safetensors maps the file for torch, and would copy it for NumPy."""
    place, whole = rows_in(mesh), safetensors.torch.load_file(path)
    return {k: jax.device_put(v.numpy(), place(k, v)) for k, v in whole.items()}


WAYS: dict[str, Callable[[Path, Any], Tensors]] = {
    "torch: interop": lambda path, mesh: checkpoint.load(path, device=(mesh, ROWS)),
    "torch: safetensors, distribute_tensor": distributed,
    "torch: distributed.checkpoint": from_dcp,
    "torch: write its format": to_dcp,
    "jax: interop": lambda path, mesh: checkpoint.load(path, "jax", device=rows_in(mesh)),
    "jax: safetensors, device_put": put,
}
# A peer, and how many times as fast ours should be.
TARGETS = {
    "torch: safetensors, distribute_tensor": 2,
    "torch: distributed.checkpoint": 1,
    "jax: safetensors, device_put": 2,
}


def counter(file: str, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def measure(way: str, folder: Path, rank: int, ranks: int, store: str) -> tuple[float, int, float]:
    """Seconds, the peak of memory beyond this rank's share, and the bytes read over that share."""
    in_torch = way.startswith("torch")
    if in_torch:
        threads = max(1, len(os.sched_getaffinity(0)) // ranks)
        torch.set_num_threads(threads)
        interop.set_num_threads(threads)
        dist.init_process_group("gloo", f"file://{store}", world_size=ranks, rank=rank)
        mesh: Any = init_device_mesh("cpu", (ranks,))
    else:
        jax.config.update("jax_num_cpu_devices", JAX_DEVICES)
        mesh = Mesh(jax.devices("cpu"), ("x",))
    WAYS[way](folder / "small.safetensors", mesh)  # Frameworks start their backends at first use.
    touch_free_memory(3 * (folder / "model.safetensors").stat().st_size // ranks)
    if in_torch:
        dist.barrier()
    Path("/proc/self/clear_refs").write_text("5")
    resident, read, start = counter("status", "VmRSS"), counter("io", "rchar"), time.perf_counter()
    loaded = WAYS[way](folder / "model.safetensors", mesh)
    if not in_torch:
        jax.block_until_ready(loaded)
    seconds, read = time.perf_counter() - start, counter("io", "rchar") - read
    share = sum((v.to_local() if in_torch else v).nbytes for v in loaded.values())
    spare = 1024 * (counter("status", "VmHWM") - resident) - share
    if in_torch:
        dist.barrier()
        dist.destroy_process_group()
    return seconds, spare, read / share


def on_every_rank(way: str, folder: Path, ranks: int) -> list[float]:
    ranks = ranks if way.startswith("torch") else 1
    store = str(folder / f"store {time.monotonic_ns()}")
    with multiprocessing.get_context("forkserver").Pool(ranks, maxtasksperchild=1) as pool:
        calls = [(way, folder, rank, ranks, store) for rank in range(ranks)]
        return list(map(max, zip(*pool.starmap(measure, calls, 1), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(
        ["jax", "torch.distributed.checkpoint", "interop.checkpoint"]
    )
    whole = safetensors.torch.load_file(hf_hub_download(options.model, "model.safetensors"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stem, tensors in (("model", whole), ("small", {"w": torch.ones(64, 64)})):
            kept = {k: v for k, v in tensors.items() if not k.endswith(".attn.bias")}
            safetensors.torch.save_file(kept, folder / f"{stem}.safetensors")
            (folder / f"{stem}.json").write_text(json.dumps({k: v.shape for k, v in kept.items()}))
        on_every_rank("torch: write its format", folder, options.ranks)
        os.sync()
        runs: dict[str, list[list[float]]] = {way: [] for way in WAYS if "write" not in way}
        for _ in range(options.rounds):
            for way, results in runs.items():
                results.append(on_every_rank(way, folder, options.ranks))
    print(f"torch on {options.ranks} ranks, JAX on {JAX_DEVICES} CPU devices; the median of each")
    print(f"{'':40}{'ms':>6}{'spare MiB':>11}{'read/share':>12}{'ours is':>9}{'target':>8}")
    medians = {w: list(map(statistics.median, zip(*r, strict=True))) for w, r in runs.items()}
    for way, (seconds, spare, read) in medians.items():
        line = f"{way:40}{seconds * 1e3:6.0f}{spare / 2**20:11.0f}"
        if way in TARGETS:
            ratio = seconds / medians[f"{way.partition(':')[0]}: interop"][0]
            print(
                f"{line}{'':12}{ratio:8.1f}x{TARGETS[way]:7}x{'  missed' * (ratio < TARGETS[way])}"
            )
        else:
            print(f"{line}{read:12.2f}{'  missed' * (spare > 128 << 20 or read > 1.1)}")


if __name__ == "__main__":
    main()
