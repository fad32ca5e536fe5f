"""Epochs of a DataLoader with workers, `share` and `prefetch`, with breaks and interrupts.

`python -m tests.transfer.soak EPOCHS` exits with 0 if every item came once, in order and whole, and
memory, descriptors, processes and /dev/shm stayed flat. It never calls `trim`.
"""

import collections
import contextlib
import faulthandler
import gc
import multiprocessing
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from interop.transfer import prefetch, share
from tests.soak import INTERRUPTER, LIBC
from tests.support import resident_bytes
from tests.transfer.workers import LARGE, MIB, arena_files, descriptor_stores, eventually

ITEMS = 12
CHECKPOINTS = 10
Usage = collections.namedtuple("Usage", "resident_mib descriptors processes shared_mib")


class Images:
    def __getitem__(self, index):
        return {"index": np.array(index), "image": np.full(LARGE, index % 251, np.uint8)}


def new_loader(order, persistent):
    options = {"num_workers": 2, "persistent_workers": persistent, "collate_fn": share}
    return DataLoader(Images(), None, sampler=order, multiprocessing_context="fork", **options)


def run_epoch(items, stop, rng, counts):
    seen, loop = [], iter(items)
    while len(seen) < stop:
        try:
            INTERRUPTER.armed = True
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 5e-3))
            for batch in loop:
                seen += [batch]
                if len(seen) == stop:
                    break
            else:
                stop = 0
            INTERRUPTER.armed = False
        except KeyboardInterrupt:
            counts["interrupts"] += 1
    return seen


def usage():
    eventually(lambda: not descriptor_stores())
    gc.collect()
    LIBC.malloc_trim(0)
    processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    blocks = {}
    for link in (link for pid in processes for link in arena_files(pid)):
        with contextlib.suppress(FileNotFoundError):
            blocks[link.stat().st_ino] = link.stat().st_blocks
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    return Usage(resident_bytes() // MIB, descriptors, len(processes), sum(blocks.values()) >> 11)


def main(epochs):
    faulthandler.enable()
    faulthandler.dump_traceback_later(120 + 5 * epochs, exit=True)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, INTERRUPTER)
    torch.set_num_threads(1)
    rng, counts, usages, order = random.Random(0), collections.Counter(), [], [0]
    persistent, transient = new_loader(order, True), new_loader(order, False)
    kept = prefetch(persistent, "torch")
    list(kept)  # An interrupt must not land in an import.
    gc.freeze()
    for epoch in range(epochs):
        order[:] = rng.sample(range(1000), ITEMS)
        items = [kept, prefetch(transient, "torch"), prefetch(persistent, "torch")][epoch % 3]
        stop = rng.randrange(1, ITEMS) if rng.random() < 0.6 else ITEMS + 1
        seen = run_epoch(items, stop, rng, counts)
        indices = [int(batch["index"]) for batch in seen]
        assert indices == order[:stop], (epoch, indices, order)
        assert all((batch["image"] == batch["index"] % 251).all() for batch in seen)
        counts.update(items=len(seen), breaks=int(stop < ITEMS))
        del items, seen
        if epoch % max(epochs // CHECKPOINTS, 1) == 0 or epoch == epochs - 1:
            usages.append(usage())
    print(dict(counts), *usages, sep="\n")
    assert counts["interrupts"] and counts["breaks"]
    early, late = np.max(usages[:3], 0), np.min(usages[-3:], 0)
    assert (late - early <= Usage(8, 0, 0, 4)).all()
    assert {each.processes for each in usages} == {3}


if __name__ == "__main__":
    main(int(sys.argv[1]))
