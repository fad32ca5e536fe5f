"""Times `stack` beside what a pipeline would otherwise call, and checks every result.

python -m benchmarks.stacking [words that a case's name must have]

Every call allocates its result, except torch's loop over images. The plain copy moves as many bytes
between two warm buffers.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import interop
from benchmarks.timing import best_times

THREADS = 2
BATCH = 256
RNG = np.random.default_rng(0)

Call = Callable[[], Any]


class Case(NamedTuple):
    ours: Call
    peers: dict[str, Call]  # The first gives the right result.
    traffic: int = 0  # Bytes read plus written, if there is a plain copy to compare with.


def small_dicts(make: Callable[[np.ndarray], object]) -> Case:
    samples = [
        {
            "features": make(RNG.random(32, np.float32)),
            "ids": make(RNG.integers(0, 1000, 16)),
            "mask": make(RNG.random(16) < 0.5),
            "label": index % 10,
        }
        for index in range(BATCH)
    ]
    peers = {"default_collate": functools.partial(default_collate, samples)}
    return Case(functools.partial(interop.stack, samples, to="torch"), peers)


def token_sequences() -> Case:
    rows = [torch.randint(1, 50_000, (length,)) for length in RNG.integers(16, 513, BATCH)]
    peers = {"pad_sequence": functools.partial(pad_sequence, rows, batch_first=True)}
    return Case(functools.partial(interop.stack, rows, pad=0), peers)


def left_padded_prompts() -> Case:
    rows = [torch.randint(1, 50_000, (length,)) for length in RNG.integers(16, 500, BATCH)]

    def peer() -> torch.Tensor:
        batch = pad_sequence(rows, batch_first=True, padding_side="left")
        return torch.nn.functional.pad(batch, (-batch.shape[1] % 64, 0))

    ours = functools.partial(interop.stack, rows, pad=0, pad_multiple=64, pad_side="left")
    return Case(ours, {"pad_sequence": peer})


def arrow_rows(rows_in_chunk: int) -> Case:
    offsets = np.cumsum([0, *RNG.integers(16, 513, 100_000)], dtype=np.int32)
    whole = pa.ListArray.from_arrays(offsets, RNG.integers(1, 50_000, offsets[-1], np.int32))
    starts = range(0, len(whole), rows_in_chunk)
    column = pa.chunked_array([whole[at : at + rows_in_chunk] for at in starts])
    index = RNG.integers(0, len(column), BATCH).tolist()

    def by_views() -> np.ndarray:
        rows = [column[i].values.to_numpy() for i in index]
        batch = np.zeros((BATCH, max(map(len, rows))), np.int32)
        for place, row in zip(batch, rows, strict=True):
            place[: len(row)] = row
        return batch

    ours = functools.partial(interop.take, column, index, to="numpy", pad=0)
    return Case(ours, {"a NumPy loop": by_views})


def columns(dtype: str) -> Case:
    arrays = [RNG.random(1_000_000).astype(dtype) for _ in range(16)]
    frame = pd.DataFrame(dict(enumerate(arrays)), copy=False)
    # pandas gives a column-major matrix, which takes no transposing. The others give rows.
    peers = {
        "pandas": frame.to_numpy,
        "numpy": functools.partial(np.stack, arrays, 1),
        "torch": functools.partial(torch.stack, list(map(torch.from_numpy, arrays)), 1),
    }
    traffic = 2 * sum(array.nbytes for array in arrays)
    return Case(functools.partial(interop.stack, arrays, axis=1), peers, traffic)


def parquet_columns() -> Case:
    table = pa.table({str(i): RNG.random(1_000_000, np.float32) for i in range(16)})
    pq.write_table(table, file := pa.BufferOutputStream(), row_group_size=1 << 17)
    table = pq.read_table(pa.BufferReader(file.getvalue()))
    peers = {
        "pandas": lambda: table.to_pandas().to_numpy(),
        "numpy": lambda: np.stack(table.columns, 1),
    }
    ours = functools.partial(interop.stack, table.columns, axis=1, to="numpy")
    return Case(ours, peers, 2 * table.nbytes)


def normalised_images() -> Case:
    images = [RNG.integers(0, 256, (224, 224, 3), np.uint8) for _ in range(BATCH)]
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    scale, offset = 1 / (255 * deviation), -mean / deviation
    tensors = list(map(torch.from_numpy, images))

    def ours() -> Any:
        planes = (image.transpose(2, 0, 1) for image in images)
        items = [interop.scaled(each, scale, offset, dtype="bfloat16") for each in planes]
        return interop.stack(items, to="torch")

    def normalised(tensor: torch.Tensor) -> torch.Tensor:
        planes = tensor.movedim(-1, -3).to(torch.float32, memory_format=torch.contiguous_format)
        return planes.mul_(torch.from_numpy(scale)).add_(torch.from_numpy(offset))

    result = torch.empty(BATCH, 3, 224, 224, dtype=torch.bfloat16)  # Reused, as our pool's is.

    def torch_in_cache() -> torch.Tensor:
        for row, tensor in zip(result, tensors, strict=True):
            row.copy_(normalised(tensor))
        return result

    @jax.jit
    def jitted(batch: Any) -> Any:
        return (batch.transpose(0, 3, 1, 2) * scale + offset).astype(jnp.bfloat16)

    peers = {
        "torch": lambda: normalised(torch.stack(tensors)).bfloat16(),
        "torch, by image": torch_in_cache,
        "jitted JAX": lambda: jitted(np.stack(images)).block_until_ready(),
    }
    return Case(ours, peers, 3 * sum(image.nbytes for image in images))


CASES: dict[str, Callable[[], Case]] = {
    "collate 256 dicts of torch tensors": lambda: small_dicts(torch.tensor),
    "collate 256 dicts of NumPy arrays": lambda: small_dicts(np.array),
    "pad 256 token sequences": token_sequences,
    "pad 256 prompts on the left, to 64s": left_padded_prompts,
    "take 256 ragged Arrow rows": lambda: arrow_rows(100_000),
    "take 256 ragged Arrow rows, 100 chunks": lambda: arrow_rows(1000),
    "256 HWC images as normalised CHW bf16": normalised_images,
    "16 float32 columns of a million rows": lambda: columns("float32"),
    "16 float64 columns of a million rows": lambda: columns("float64"),
    "16 float32 Parquet columns, in chunks": parquet_columns,
}


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def bytes_beyond_result(call: Call) -> int:
    """How far the process's peak memory rises beyond what the result itself takes."""
    interop.memory.trim()
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status_bytes("VmRSS")
    result = call()
    leaves = result.values() if isinstance(result, dict) else [result]
    return max(status_bytes("VmHWM") - before - sum(leaf.nbytes for leaf in leaves), 0)


def repeat(call: Call, count: int) -> None:
    for _ in range(count):
        call()


def measure(case: Case) -> str:
    right = next(iter(case.peers.values()))()
    if isinstance(right, np.ndarray):
        np.testing.assert_array_equal(case.ours(), right, strict=True)
    else:
        torch.testing.assert_close(case.ours(), right, rtol=0, atol=0)
    del right
    extra = bytes_beyond_result(case.ours)
    calls = {"interop": case.ours, **case.peers}
    if case.traffic:
        sides = (np.ones(case.traffic // 2, np.uint8) for _ in range(2))
        calls["plain"] = functools.partial(interop.copy, *sides)
    # A quick call runs many times in a turn, since the pause before a turn leaves the caches cold.
    count = 1 if case.traffic else 30
    turns = {name: functools.partial(repeat, call, count) for name, call in calls.items()}
    times = {name: time / count for name, time in best_times(turns, 9, pause=0.05).items()}
    ours, best = times["interop"], min(case.peers, key=times.__getitem__)
    plain = f"{times['plain'] / ours:.2f}" if case.traffic else ""
    peer = f"{best:>17}{times[best] * 1e3:>9.3f}{times[best] / ours:>10.2f}"
    return f"{ours * 1e3:>9.3f}{peer}{plain:>10}{extra / 2**20:>11.1f}"


def main() -> None:
    torch.set_num_threads(THREADS)
    pa.set_cpu_count(THREADS)
    interop.set_num_threads(THREADS)
    titles = f"{'ms':>9}{'best peer':>17}{'ms':>9}{'speed-up':>10}{'of plain':>10}{'extra MiB':>11}"
    print(f"{'':<40}{titles}")
    for name, make in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            print(f"{name:<40}{measure(make())}", flush=True)


if __name__ == "__main__":
    main()
