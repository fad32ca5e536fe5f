"""The checkpoint that a load is timed on, and the plain reads that it is timed beside."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from interop.backends.cpu import native
from interop.bench.cases import filled
from interop.bench.timing import Call, Rivals, together
from interop.bench.verifying import verify
from interop.checkpoint import load, save
from interop.core.native import Tensor

TENSORS_A_FILE = 8
LOADS = {"load a float32 file": None, "load float32 as bfloat16": "bfloat16"}


@dataclass(frozen=True)
class Load:
    """The file is in the page cache, and each of its bytes counts once."""

    values: Tensor
    call: Call
    reads: Rivals

    def verify(self) -> None:
        loaded: Any = self.call()
        for tensor, row in zip(loaded, self.values, strict=True):
            verify(tensor, row)


@contextmanager
def saved_file(device: str, dtype: str | None, size: int) -> Iterator[Load]:
    shape = TENSORS_A_FILE, size // TENSORS_A_FILE // 4
    values = filled(shape, "float32", "cpu")
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(native.num_threads()) as executor,
    ):
        path = Path(folder, "bench.safetensors")
        save(path, list(values), fsync=True)  # Or the disk would be written during the timing.
        with path.open("rb", buffering=0) as file:
            reads = _plain_reads(file.fileno(), filled((values.nbytes,), "uint8", "cpu"), executor)
            yield Load(values, partial(load, path, dtype=dtype, device=device), reads)


def _plain_reads(descriptor: int, into: Tensor, executor: ThreadPoolExecutor) -> Rivals:
    memory = into.numpy().data

    def read(start: int, end: int) -> None:
        while start < end:  # One call reads under 2 GiB.
            start += os.preadv(descriptor, [memory[start:end]], start)

    threads = native.num_threads()
    parts = [
        partial(read, len(memory) * part // threads, len(memory) * (part + 1) // threads)
        for part in range(threads)
    ]
    return {
        "read": partial(read, 0, len(memory)),
        "threaded read": partial(together, executor, parts),
    }
