"""Saving and loading 1 GB of a run's state, beside torch: a model and AdamW's two moments."""

import argparse
import os
import re
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed.checkpoint as dcp

from benchmarks.timing import touch_free_memory
from interop import checkpoint, memory

MOST_SPARE_BYTES = 64 << 20
State = dict[str, Any]


def new_state() -> State:
    layers = [torch.nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(12)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for parameter in model.parameters():
        parameter.grad = parameter.detach()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 1}


def tensors_in(state: State) -> list[torch.Tensor]:
    return [x for x in torch.utils._pytree.tree_leaves(state) if isinstance(x, torch.Tensor)]


def summed(state: State) -> State:
    """Reads every value, since a mapped file costs nothing until its pages are touched."""
    for tensor in tensors_in(state):
        tensor.sum()
    return state


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measured(call: Callable[[], Any]) -> tuple[float, int, Any]:
    """The seconds, the growth of resident memory at its peak, and the result."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    result = call()
    return time.perf_counter() - start, resident("VmHWM") - before, result


def clear(folder: Path) -> None:
    shutil.rmtree(folder)
    folder.mkdir()


def show(title: str, figure: str, target: str, is_met: bool) -> None:
    print(f"{title:44}{figure:42}target {target}{'  MISSED' * (not is_met)}", flush=True)


def compare(title: str, ours: float, theirs: float, least_ratio: float | None) -> None:
    figure = f"{ours * 1e3:.0f} ms and {theirs * 1e3:.0f} ms: {theirs / ours:.2f} times as fast"
    target = "none" if least_ratio is None else f"{least_ratio:.2f}"
    show(title, figure, target, theirs / ours >= (least_ratio or 0))


def show_spare(title: str, nbytes: int) -> None:
    show(title, f"{max(nbytes, 0) / 2**20:.0f} MiB", "64 MiB", nbytes <= MOST_SPARE_BYTES)


def pause(state: State, nbytes: int, folder: Path, rounds: int) -> None:
    pairs = [(tensor.clone(), tensor) for tensor in tensors_in(state)]
    arrays = [(copy.numpy(), tensor.numpy()) for copy, tensor in pairs]
    ways = {
        "torch": lambda: [copy.copy_(tensor) for copy, tensor in pairs],
        "numpy": lambda: [np.copyto(*pair) for pair in arrays],
        "ours": lambda: checkpoint.save(folder, state, wait=False),
        "async_save": lambda: dcp.async_save(state, checkpoint_id=folder, no_dist=True),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    _, grown, _ = measured(lambda: ways["ours"]().result())
    for _ in range(rounds):
        for name, way in ways.items():
            clear(folder)
            seconds, _, result = measured(way)
            times[name].append(seconds)
            if not isinstance(result, list):
                result.result()
    best = {name: min(seconds) for name, seconds in times.items()}
    compare("pause, beside a plain copy", best["ours"], min(best["torch"], best["numpy"]), 1 / 1.3)
    compare("pause, beside async_save", best["ours"], best["async_save"], 2)
    show_spare("memory beyond the snapshot", grown - nbytes)


def loop(state: State, nbytes: int, folder: Path, rounds: int) -> None:
    def speed(is_done: Callable[[], bool]) -> float:
        count, start = 0, time.perf_counter()
        while not is_done():
            for _ in range(20_000):
                count += 1
        return count / (time.perf_counter() - start)

    shares = []
    for _ in range(rounds + 1):
        end = time.perf_counter() + 0.5
        alone = speed(lambda end=end: time.perf_counter() > end)
        shares.append(speed(checkpoint.save(folder, state, wait=False).done) / alone)
    share = statistics.median(shares[1:])
    show("a Python loop while it writes", f"{share:.0%} of its speed alone", "85%", share >= 0.85)


def blocking(state: State, nbytes: int, folder: Path, rounds: int) -> None:
    """To a new name, where neither waits for the disk, and back from the page cache."""
    ours, theirs = folder / "run.safetensors", folder / "run.pt"
    ways = {
        "save": lambda: checkpoint.save(ours, state),
        "torch.save": lambda: torch.save(state, theirs),
        "load": lambda: checkpoint.load(ours, "torch"),
        "torch.load": lambda: torch.load(theirs),
        "load, sum": lambda: summed(checkpoint.load(ours, "torch")),
        "mmap, sum": lambda: summed(torch.load(theirs, mmap=True)),
    }
    samples: dict[str, list[tuple[float, int]]] = {name: [] for name in ways}
    for _ in range(rounds):
        clear(folder)
        for name, way in ways.items():
            memory.trim()
            touch_free_memory(nbytes)
            samples[name].append(measured(way)[:2])
    for name, kept in (("save", 0), ("load", nbytes)):
        times = [min(samples[each])[0] for each in (name, f"torch.{name}")]
        compare(f"{name}, beside torch.{name}", *times, 1.5)
        show_spare("  memory beyond the state", max(grown for _, grown in samples[name]) - kept)
    times = [min(samples[name])[0] for name in ("load, sum", "mmap, sum")]
    compare("load and read it all, beside mmap=True", *times, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="build", help="on the disk that is to be measured")
    parser.add_argument("--only", default="", help="a pattern of pause, loop and blocking")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "torch.distributed is")
    tensors = tensors_in(state := new_state())
    nbytes = sum(tensor.nbytes for tensor in tensors)
    print(f"{len(tensors)} tensors, {nbytes / 1e6:.0f} MB, {len(os.sched_getaffinity(0))} cores")
    Path(options.folder).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        for part in (pause, loop, blocking):
            if re.search(options.only, part.__name__):
                part(state, nbytes, Path(name), options.rounds)


if __name__ == "__main__":
    main()
