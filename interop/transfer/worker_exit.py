"""Keeps a worker's handles good when it ends before they have been received.

Waiting for the receiver would deadlock a parent that joins first and reads afterwards, so the
worker leaves its files with a small process, the descriptor store.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from multiprocessing import util
from pathlib import Path

from interop.transfer import arena_files, shared_memory
from interop.transfer.channels import Channel

_PATIENCE_SECONDS = 0.02  # Enough for a receiver that is already waiting.
_AFTER_QUEUES_FLUSH = -50


def install(watched: dict[int, Channel]) -> None:
    def at_exit(_: object = None) -> None:
        # Unlike atexit's, these run in a forked worker too.
        util.Finalize(None, _store_descriptors, (watched,), exitpriority=_AFTER_QUEUES_FLUSH)

    at_exit()
    util.register_after_fork(install, at_exit)


def _store_descriptors(watched: dict[int, Channel]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while shared_memory.channels_sent_on() and time.monotonic() < deadline:
        time.sleep(1e-3)
    parent = multiprocessing.parent_process()
    if parent is None:
        return
    # Others may keep the file open for long, and need not look for what was dropped here.
    shared_memory.ALLOCATOR.trim()
    try:
        status = os.open(f"/proc/{parent.pid}/stat", os.O_RDONLY)
    except (FileNotFoundError, ProcessLookupError):
        return
    # The descriptors are left for the exit to close.
    if not (stored := shared_memory.store_arenas()):
        return
    arenas = {arena["fd"]: arena["holder"] for arena in stored}
    channels = list(watched.values())
    pipes = {each.inode: each.pipe for each in channels}
    folder = os.open(arena_files.FOLDER, os.O_RDONLY)
    script = Path(__file__).with_name("fd_store.py")
    store = subprocess.Popen(
        [sys.executable, "-I", "-S", script, repr((status, arenas, pipes))],
        pass_fds=[status, folder, *arenas, *(fd for fd in pipes.values() if fd is not None)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
    )
    store.returncode = 0  # It is meant to outlive this process, so Popen need not warn.
    for arena in stored:
        arena_files.announce(folder, arena["arena_id"], store.pid, arena["fd"])
