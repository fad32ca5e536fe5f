"""The part of ``benchmarks.gpu_copy`` that times a checkpoint's way to the GPU."""

import importlib
import tempfile
from pathlib import Path

import cupy
import cupyx
import numpy as np

from benchmarks.gpu_batches import are_equal, milliseconds
from benchmarks.gpu_report import OURS, ROOF, Action, Report, print_heading, speed_up
from interop import checkpoint


def run(report: Report) -> None:
    print_heading("a checkpoint in the page cache, milliseconds")
    layers, side = (2, 32) if report.rehearsal else (32, 2048)
    values = np.random.default_rng(0).random((layers, 2, side, side), np.float32)
    arrays = {
        f"{i}.{name}": a for i, v in enumerate(values) for name, a in (("w", v), ("b", v[0, 0]))
    }
    nbytes = sum(array.nbytes for array in arrays.values())
    pinned, on_device = cupyx.empty_pinned(nbytes, np.uint8), cupy.empty(nbytes, np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save(path := Path(folder, "model.safetensors"), arrays)

        def with_safetensors() -> Action:
            load_file = importlib.import_module("safetensors.torch").load_file
            return lambda: load_file(path, device="cuda:0")

        actions = report.verified(
            {OURS: lambda: lambda: checkpoint.load(path, "cupy"), "torch": with_safetensors},
            lambda loaded: are_equal([loaded[name] for name in arrays], arrays.values()),
        )
        actions[ROOF] = lambda: on_device.set(pinned)
        times = milliseconds(report, f"load {nbytes / 2**20:,.0f} MiB", actions)
        report.target("checkpoint.load, of a pinned upload", 0.7, speed_up(times, ROOF))

        halves = [array.astype(np.float16) for array in arrays.values()]
        actions = report.verified(
            {OURS: lambda: lambda: checkpoint.load(path, "cupy", dtype="float16")},
            lambda loaded: are_equal(list(loaded.values()), halves),
        )
        milliseconds(report, "the same, as float16", actions)
