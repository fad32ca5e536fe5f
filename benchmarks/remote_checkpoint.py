"""Loading from an object store, and converting a distributed checkpoint, beside their peers.

The store is a server on loopback that adds 20 ms to each request, and limits each connection to
50 MB/s. It shares this machine's cores. Each time is the best of several fresh processes.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from benchmarks.timing import touch_free_memory
from interop import checkpoint
from interop.checkpoint import commands
from tests.checkpoint.servers import KEYS, Server

MOST_SPARE_BYTES = 256 << 20
WRITING_RANKS = 4
FEW_KEYS = ["h.3.mlp.c_fc.weight", "h.7.attn.c_attn.weight", "ln_f.bias"]


def point_clients_at(url: str) -> None:
    os.environ.update({f"AWS_{name.upper()}": value for name, value in KEYS.items()})
    os.environ.update(AWS_ENDPOINT_URL=url, AWS_EC2_METADATA_SERVICE_ENDPOINT=url)
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING="0"
    )


def streamed(name: str) -> dict[str, Any]:
    from runai_model_streamer import SafetensorsStreamer

    with SafetensorsStreamer() as streamer:
        streamer.stream_file(f"s3://models/{name}.safetensors")
        return dict(streamer.get_tensors())


def streamed_widely(name: str) -> dict[str, Any]:
    """With as many requests at once as we make, since the server limits each connection."""
    os.environ["RUNAI_STREAMER_OBJ_CONCURRENCY"] = "32"
    return streamed(name)


def downloaded(name: str) -> dict[str, Any]:
    url = f"{os.environ['AWS_ENDPOINT_URL']}/models/{name}.safetensors"
    with urllib.request.urlopen(url) as response, open_scratch() as file:
        shutil.copyfileobj(response, file, 1 << 20)
        file.flush()
        return safetensors.torch.load_file(file.name, backend="pread")


def open_scratch() -> Any:
    return tempfile.NamedTemporaryFile(dir=".")


def loaded(name: str, suffix: str = ".safetensors", **options: Any) -> Any:
    return checkpoint.load(f"s3://models/{name}{suffix}", "torch", **options)


def as_one_rank(name: str, axis: int, suffix: str = ".safetensors", **options: Any) -> Any:
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if not dist.is_initialized():
        dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=8)
    mesh = init_device_mesh("cpu", (8,))

    def place(_: str, tensor: Any) -> Any:
        return mesh, [Shard(axis) if axis < tensor.ndim else Replicate()]

    return {k: v.to_local() for k, v in loaded(name, suffix, device=place, **options).items()}


WAYS: dict[str, Callable[[str], Any]] = {
    "to torch": loaded,
    "to bfloat16": lambda name: loaded(name, dtype="bfloat16"),
    ".pt to torch": lambda name: loaded(name, ".pt"),
    "four times the size": lambda name: loaded(name, "-times-4.safetensors", dtype="bfloat16"),
    "Run:ai's streamer": streamed,
    "Run:ai's, 32 at once": streamed_widely,
    "download, then load": downloaded,
    "a few keys": lambda name: loaded(name, keys=FEW_KEYS),
    "a few keys of .pt": lambda name: loaded(name, ".pt", keys=FEW_KEYS),
    "rank of 8, by rows": lambda name: as_one_rank(name, 0),
    "rank of 8, by rows, .pt": lambda name: as_one_rank(name, 0, ".pt"),
    "the same, verify=False": lambda name: as_one_rank(name, 0, ".pt", verify=False),
    "rank of 8, by columns": lambda name: as_one_rank(name, 1),
    "convert": lambda name: commands.convert(f"models/{name}", "out.safetensors", None, None),
    "dcp_to_torch_save": lambda name: dcp_to_torch_save(f"models/{name}", "out.pt"),
}
# Our way, and each peer with the ratio that is the target.
SPEEDS = {
    "to torch": {"Run:ai's streamer": 1, "Run:ai's, 32 at once": 1, "download, then load": 5},
    "to bfloat16": {},
    ".pt to torch": {},
    "four times the size": {},
    "convert": {"dcp_to_torch_save": 2},
}
VOLUMES = [way for way in WAYS if re.match("a few|rank|the same", way)]


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(way: str, folder: Path, url: str, warms_up: bool = True) -> tuple[float, int, int]:
    """Seconds, the result's bytes, and the peak of resident memory beyond those."""
    os.chdir(folder)
    point_clients_at(url)
    if warms_up:
        WAYS[way]("small")  # For the imports.
        touch_free_memory(3 * Path("models/gpt2.pt").stat().st_size)
    for path in Path().glob("out.*"):
        path.unlink()
    Path("/proc/self/clear_refs").write_text("5")
    before, start = memory("VmRSS"), time.perf_counter()
    result = WAYS[way]("gpt2") or {}
    seconds, peak = time.perf_counter() - start, memory("VmHWM")
    for path in Path().glob("out.*"):
        path.unlink()
    nbytes = sum(tensor.nbytes for tensor in result.values())
    return seconds, nbytes, peak - before - nbytes


def write_as_rank(rank: int, bucket: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{bucket}/store", rank=rank, world_size=WRITING_RANKS)
    mesh = init_device_mesh("cpu", (WRITING_RANKS,))
    for name in ("small", "gpt2"):
        tensors = safetensors.torch.load_file(bucket / f"{name}.safetensors")
        state = {
            key: distribute_tensor(tensor, mesh, [Shard(0)], src_data_rank=None)
            for key, tensor in tensors.items()
        }
        dcp.save(state, checkpoint_id=bucket / name)
    dist.destroy_process_group()


def prepare(bucket: Path, context: Any) -> None:
    bucket.mkdir(parents=True)
    gpt2 = checkpoint.load("hf://openai-community/gpt2", "torch")
    for name, tensors in {"gpt2": gpt2, "small": {"w": torch.ones(300, 300)}}.items():
        checkpoint.save(bucket / f"{name}.safetensors", tensors)
        copies = {f"{i}.{key}": t.clone() for i in range(4) for key, t in tensors.items()}
        checkpoint.save(bucket / f"{name}-times-4.safetensors", copies)
        torch.save(tensors, bucket / f"{name}.pt")
    with context.Pool(WRITING_RANKS) as pool:
        pool.starmap(write_as_rank, [(rank, bucket) for rank in range(WRITING_RANKS)], 1)
    os.sync()


def run(folder: Path, only: str, rounds: int) -> None:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.distributed.checkpoint", "torch.distributed.tensor"])
    if not (folder / "models").exists():
        prepare(folder / "models", context)
    with Server(folder) as server, context.Pool(1, maxtasksperchild=1) as pool:
        server.latency, server.bytes_per_second = 0.02, 50e6

        def once(way: str, warms_up: bool = True) -> Any:
            return pool.apply(measure, (way, folder, server.url, warms_up))

        for way in filter(re.compile(only).search, SPEEDS):
            samples: dict[str, list[Any]] = {each: [] for each in (way, *SPEEDS[way])}
            for number in range(rounds):
                for each, taken in samples.items():
                    if not number or each != "download, then load":  # The limit sets its time.
                        taken.append(once(each))
            ours, spare = min(samples[way])[0], max(sample[2] for sample in samples[way])
            missed = "  MISSED" * (spare > MOST_SPARE_BYTES)
            print(f"{way:26}{ours:6.2f} s {spare / 2**20:6.0f} MiB spare{missed}", flush=True)
            for peer, target in SPEEDS[way].items():
                seconds, _, spare = min(samples[peer])
                ratio = seconds / ours
                print(
                    f"  {peer:24}{seconds:6.2f} s {spare / 2**20:6.0f} MiB spare  ratio "
                    f"{ratio:.2f}, target {target}{'  MISSED' * (ratio < target)}",
                    flush=True,
                )
        for way in filter(re.compile(only).search, VOLUMES):
            server.sent.clear()
            needed, sent = once(way, warms_up=False)[1], sum(server.sent)
            print(
                f"{way:26}fetched {sent / 1e6:.2f} MB for {needed / 1e6:.2f}: {sent / needed:.3f}"
                f"{'  MISSED' * (sent > 1.05 * needed)}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="keeps the 4 GB of files here, for the next run")
    parser.add_argument("--only", default="", help="a pattern of titles")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as scratch:
        run(Path(options.folder or scratch).absolute(), options.only, options.rounds)


if __name__ == "__main__":
    main()
