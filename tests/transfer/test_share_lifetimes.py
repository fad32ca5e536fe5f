"""A handle's memory comes back once nobody can receive it, and a survivor keeps little else."""

import gc
import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest

import interop
from interop.transfer import share
from tests.transfer import workers
from tests.transfer.workers import (
    MIB,
    WAIT,
    arena_bytes,
    descriptor_stores,
    eventually,
    filled,
    receive,
    values,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning")
CONTEXT = multiprocessing.get_context("forkserver")


@pytest.fixture
def growth():
    """Bytes of /dev/shm since the test began, with the cache empty."""

    def used():
        interop.memory.trim()
        return arena_bytes()

    gc.collect()
    before = used()
    return lambda: used() - before


def test_receiving_one_handle_twice_leaves_the_others_good():
    tensor = filled(1)
    first, second = (bytes(ForkingPickler.dumps(tensor)) for _ in range(2))
    del tensor
    assert values(pickle.loads(first)) == {1}
    with pytest.raises(interop.InteropError, match="received before"):
        pickle.loads(first)
    interop.memory.trim()
    _other = filled(2)
    assert values(pickle.loads(second)) == {1}


def test_a_message_that_fails_to_pickle_keeps_nothing(growth):
    earlier = bytes(ForkingPickler.dumps(tensor := filled(7)))
    for _ in range(20):
        with pytest.raises(TypeError, match="pickle"):
            ForkingPickler.dumps([tensor, filled(1, MIB), (_ for _ in ())])
    del tensor
    assert growth() < MIB
    assert values(pickle.loads(earlier)) == {7}


@pytest.mark.parametrize("duplex", [False, True], ids=["pipe", "socket"])
def test_handles_last_exactly_as_long_as_their_channel_has_a_reader(duplex, growth):
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    reader, writer = multiprocessing.Pipe(duplex)
    workers.send_all(writer.send, 4)
    writer.close()
    assert growth() > 4 * MIB
    assert [values(reader.recv()) for _ in range(2)] == [{0}, {1}]
    assert 2 * MIB < growth() < 3 * MIB
    reader.close()
    assert growth() < MIB
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors


def test_a_reader_sees_the_end_of_a_pipe_that_is_being_watched():
    reader, writer = multiprocessing.Pipe(False)
    writer.send(filled(1))
    writer.close()
    interop.memory.trim()
    reader.recv()
    with pytest.raises(EOFError):
        receive(reader)


def test_a_queue_does_not_keep_the_last_thing_that_it_sent(growth):
    queue = CONTEXT.Queue()
    queue.put(filled(1, 2 * MIB))
    queue.get(timeout=WAIT)
    eventually(lambda: growth() < MIB)


def test_leaving_a_pool_early_frees_the_arguments_on_their_way(growth):
    for _ in range(3):
        with CONTEXT.Pool(1) as pool:
            for _ in range(4):
                pool.apply_async(workers.nap, [filled(1, MIB)])
            eventually(pool._taskqueue.empty)
        del pool
        gc.collect()
    assert growth() < MIB


@pytest.mark.parametrize("ending", ["returns", "is killed"])
@pytest.mark.parametrize("duplex", [False, True], ids=["pipe", "socket"])
def test_a_kept_tensor_does_not_keep_what_was_never_read(ending, duplex, growth):
    reader, writer = multiprocessing.Pipe(duplex)
    worker = CONTEXT.Process(target=workers.send_and_end, args=(writer, 6, ending))
    worker.start()
    writer.close()
    kept = receive(reader)
    worker.join(WAIT)
    assert len(descriptor_stores()) == (ending == "returns")
    assert growth() > 6 * MIB and values(receive(reader)) == {1}
    reader.close()
    eventually(lambda: not descriptor_stores())
    eventually(lambda: growth() < 2 * MIB)
    assert values(kept) == {0}


def test_the_descriptor_store_is_found_without_a_search(start, monkeypatch):
    reader, writer = multiprocessing.Pipe(False)
    start("forkserver", workers.send_and_end, writer, 1, "returns").join(WAIT)
    looked_at, readlink = [], Path.readlink
    with monkeypatch.context() as patch:
        patch.setattr(Path, "readlink", lambda path: looked_at.append(path) or readlink(path))
        patch.setattr(Path, "iterdir", None)
        assert values(receive(reader)) == {0}
    assert len(looked_at) == 2
    eventually(lambda: not descriptor_stores())


def test_what_an_ended_child_inherited_is_freed_when_the_parent_drops_it(start):
    reader, writer = multiprocessing.Pipe(False)
    sender = start("forkserver", workers.send_and_idle, writer)
    tensor, _ = receive(reader), receive(reader)
    before = arena_bytes(sender.pid)
    start("fork", int).join(WAIT)
    del tensor
    assert before - arena_bytes(sender.pid) >= 8 * MIB


def test_kept_labels_do_not_keep_their_batches(growth):
    batch = {"label": np.array(3), "features": [np.ones(60_000, "u1") for _ in range(8)]}
    labels = [share(batch)["label"] for _ in range(200)]
    assert growth() < 64 << 10
    assert {label.tolist() for label in labels} == {3}


def test_locks_do_not_grow_with_the_number_of_chunks():
    """The kernel walks a file's locks at each change, which made a fork quadratic."""
    held = [interop.empty(70_000, "uint8", allocator="shared") for _ in range(600)][::2]
    interop.memory.trim()
    for link in workers.arena_files():
        assert Path(f"/proc/self/fdinfo/{link.name}").read_text().count("lock:") == 1
    for value, tensor in enumerate(held):
        interop.copy(tensor, value % 251)
    assert [values(tensor) for tensor in held] == [{i % 251} for i in range(300)]
