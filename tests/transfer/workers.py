"""What the other processes do. It imports little, since each spawned worker loads it."""

import contextlib
import os
import signal
import time
from pathlib import Path

import numpy as np

import interop

WAIT = 60
MIB = 1 << 20
LARGE = 300_000  # Bytes: enough for a chunk of its own.


def filled(value, size=LARGE):
    return interop.transfer.share(np.full(size, value, np.uint8))


def values(tensor):
    array = tensor.numpy()
    return {int(array.min()), int(array.max())}


def arena_files(pid="self"):
    links = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if str(link.readlink()).startswith("/dev/shm/#"):
                links.append(link)
    return links


def arena_bytes(pid="self"):
    """The memory that the arenas which a process has open take in /dev/shm."""
    return sum(link.stat().st_blocks * 512 for link in arena_files(pid))


def descriptor_stores():
    """The ids of those that this process's workers have left."""
    mine, found = f"/proc/{os.getpid()}/stat", []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"fd_store.py" in (process / "cmdline").read_bytes() and any(
                str(link.readlink()) == mine for link in (process / "fd").iterdir()
            ):
                found.append(int(process.name))
    return found


def eventually(condition):
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def receive(connection):
    assert connection.poll(WAIT)
    return connection.recv()


def increment(tree):
    for tensor in tree.values():
        tensor.numpy()[...] += 1
    return tree


def echo(receive, send):
    send(increment(receive()))


def send_and_drop(queue, count):
    for value in range(count):
        queue.put([filled(value), filled(value, 10)])


def send_and_wait(connection):
    connection.send(filled(7))
    connection.send(filled(8))
    time.sleep(WAIT)


def send_and_idle(connection):
    _anchor = filled(0)
    connection.send(filled(1, 8 << 20))
    interop.memory.trim()
    connection.send(None)
    time.sleep(WAIT)


def send_for_ever(connection):
    for index in range(10**9):
        connection.send((index % 251, filled(index % 251), filled(index % 251, 1000)))


def receive_for_ever(connection):
    held = [connection.recv() for _ in range(3)]
    connection.send("holding")
    while True:
        held = [*held[1:], connection.recv()]


def forward_and_die(source, destination):
    destination.send(source.recv())
    os.kill(os.getpid(), signal.SIGKILL)


def die_while_sending():
    class Fatal:
        def __reduce__(self):
            os.kill(os.getpid(), signal.SIGKILL)

    return filled(2), Fatal()


def send_all(put, count):
    for value in range(count):
        put(filled(value, MIB))


def nap(_):
    time.sleep(WAIT)


def send_and_end(connection, count, ending):
    send_all(connection.send, count)
    if ending == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
