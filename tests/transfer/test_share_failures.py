"""Shared memory when processes are killed and resources run out."""

import contextlib
import multiprocessing
import os
import random
import signal
import socket
import stat
import subprocess
import sys
import textwrap
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import pytest

import interop
from tests.support import ROOT, run_script
from tests.transfer import workers
from tests.transfer.workers import LARGE, WAIT, arena_bytes, eventually, filled, receive, values

METHOD = "forkserver"  # This process may have other tests' threads, and gigabytes to fork.


def kill(process):
    process.kill()
    process.join(WAIT)


def connected(start, target):
    near, far = multiprocessing.Pipe()
    for end in (near, far):
        # So that a sender cannot fill /dev/shm while its receiver waits for a core.
        with socket.socket(fileno=os.dup(end.fileno())) as channel:
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    process = start(METHOD, target, far)
    far.close()
    return process, near


def test_what_has_arrived_outlives_a_killed_sender_and_so_does_what_follows_it(start):
    sender, near = connected(start, workers.send_and_wait)
    first = receive(near)
    assert near.poll(WAIT)
    kill(sender)
    assert (values(first), values(near.recv())) == ({7}, {8})


def test_a_handle_whose_memory_died_with_the_sender_is_an_error(start):
    sender, near = connected(start, workers.send_and_wait)
    assert near.poll(WAIT)
    kill(sender)
    with pytest.raises(BufferError, match=f"process {sender.pid} sent is gone") as caught:
        near.recv()
    assert isinstance(caught.value, interop.InteropError)


def test_a_stopped_sender_does_not_block_the_receiver(start):
    sender, near = connected(start, workers.send_and_wait)
    assert near.poll(WAIT)
    os.kill(sender.pid, signal.SIGSTOP)
    assert values(near.recv()) == {7}


@pytest.mark.parametrize("keep", [False, True])
def test_killing_the_sender_at_any_moment_gives_right_data_or_an_error(keep, start):
    rng = random.Random(0)
    for _ in range(12):
        sender, near = connected(start, workers.send_for_ever)
        held, before_kill = [], rng.randrange(1, 40)
        with pytest.raises((EOFError, OSError, interop.InteropError)):
            for index in range(10**6):
                if index == before_kill:
                    time.sleep(rng.random() / 500)
                    sender.kill()
                value, large, small = receive(near)
                assert values(large) == values(small) == {value} == {index % 251}
                if keep:
                    held.append((value, large))
                del large, small
        assert index >= before_kill
        interop.memory.trim()
        assert all(values(tensor) == {value} for value, tensor in held)


def test_killing_the_receiver_at_any_moment_leaves_the_sender_whole(start):
    rng = random.Random(0)
    for _ in range(12):
        receiver, near = connected(start, workers.receive_for_ever)
        sent, before_kill = [], rng.randrange(3, 40)
        with pytest.raises(ConnectionError):
            for index in range(10**6):
                if index == before_kill:
                    assert receive(near) == "holding"
                    receiver.kill()
                tensor = filled(index % 251)
                sent = [*sent[-4:], (index % 251, tensor)]
                near.send(tensor)
        interop.memory.trim()
        assert all(values(tensor) == {value} for value, tensor in sent)


def test_an_executor_reports_a_worker_that_was_killed_while_sending():
    with ProcessPoolExecutor(1, multiprocessing.get_context(METHOD)) as executor:
        earlier = executor.submit(filled, 1).result(WAIT)
        with pytest.raises(BrokenProcessPool):
            executor.submit(workers.die_while_sending).result(WAIT)
    assert values(earlier) == {1}


def test_a_handle_that_a_killed_process_passed_on_is_still_good(start):
    (source, to_middle), (from_middle, sink) = (multiprocessing.Pipe(False) for _ in range(2))
    middle = start(METHOD, workers.forward_and_die, source, sink)
    to_middle.send(filled(5))
    middle.join(WAIT)
    _others = [filled(6) for _ in range(3)]
    interop.memory.trim()
    assert middle.exitcode == -signal.SIGKILL and values(receive(from_middle)) == {5}


@pytest.mark.parametrize("how", ["trim", "unasked"])
def test_what_a_killed_receiver_held_is_freed(how, start):
    receiver, near = connected(start, workers.receive_for_ever)
    _anchor = filled(0)
    interop.memory.trim()
    before = arena_bytes()
    for value in range(3):
        near.send(filled(value, 4 << 20))
    receive(near)
    interop.memory.trim()
    assert arena_bytes() > before + (11 << 20)
    kill(receiver)
    carry_on = interop.memory.trim if how == "trim" else lambda: filled(1)
    eventually(lambda: (carry_on(), arena_bytes() < before + (1 << 20))[1])


def test_the_receiver_frees_memory_while_the_sender_is_idle(start):
    sender, near = connected(start, workers.send_and_idle)
    tensor, _ = receive(near), receive(near)
    before = arena_bytes(sender.pid)
    del tensor
    assert before - arena_bytes(sender.pid) >= 8 << 20


def test_the_file_has_no_name_and_only_its_owner_may_open_it():
    _tensor = filled(1)
    statuses = [link.stat() for link in workers.arena_files()]
    assert statuses
    for status in statuses:
        assert (status.st_nlink, status.st_uid) == (0, os.geteuid())
        assert stat.S_IMODE(status.st_mode) == 0o600


def test_a_refused_open_is_explained(start, monkeypatch):
    sender, near = connected(start, workers.send_and_wait)

    def refuse(path):
        raise PermissionError

    monkeypatch.setattr(Path, "readlink", refuse)
    with pytest.raises(interop.InteropError, match=f"process {sender.pid} is denied"):
        receive(near)


@contextlib.contextmanager
def own_dev_shm(size, source):
    """Runs Python, and any children, over a small /dev/shm that nothing else sees."""
    mount = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && echo mounted && read _ && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", sys.executable]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, "-c", textwrap.dedent(source)], cwd=ROOT, start_new_session=True, **pipes
    ) as process:
        try:
            if process.stdout.readline() != "mounted\n":
                pytest.skip("this machine does not allow a private mount")
            folder = os.open(f"/proc/{process.pid}/root/dev/shm", os.O_RDONLY)
            print(file=process.stdin, flush=True)
            yield process, folder
            os.close(folder)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def used_bytes(folder):
    space = os.fstatvfs(folder)
    return (space.f_blocks - space.f_bfree) * space.f_frsize


@pytest.mark.parametrize("ending", ["exit", "kill the parent", "kill all"])
def test_nothing_stays_in_dev_shm(ending):
    source = """
        import multiprocessing
        from tests.transfer.workers import filled
        near, far = multiprocessing.Pipe()
        mine = filled(1)
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=lambda: far.send(filled(2, 2 << 20)))
        worker.start()
        worker.join()
        print("a descriptor store holds the unread tensor", flush=True)
        input()
    """
    with own_dev_shm("16m", source) as (process, folder):
        assert "store" in process.stdout.readline()
        assert used_bytes(folder) > LARGE + (2 << 20)
        assert not list(Path(f"/proc/{process.pid}/root/dev/shm").iterdir())
        if ending == "exit":
            print(file=process.stdin, flush=True)
        else:
            (os.killpg if ending == "kill all" else os.kill)(process.pid, signal.SIGKILL)
        process.wait(WAIT)
        eventually(lambda: used_bytes(folder) == 0)


def test_the_descriptor_store_goes_once_its_handles_have_arrived():
    source = """
        import multiprocessing
        import interop
        from tests.transfer.workers import filled, values
        near, far = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=lambda: far.send(filled(2)))
        worker.start()
        worker.join()
        print(values(near.recv()), flush=True)
        input()
    """
    with own_dev_shm("16m", source) as (process, folder):
        assert process.stdout.readline() == "{2}\n"
        eventually(lambda: used_bytes(folder) == 0)
        assert process.poll() is None


def test_the_descriptor_store_does_not_hold_what_its_worker_had_dropped():
    source = """
        import multiprocessing
        from tests.transfer.workers import filled
        near, far = multiprocessing.Pipe()

        def work():
            filled(1, 4 << 20)
            far.send(filled(2))

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        print("ended", flush=True)
        input()
    """
    with own_dev_shm("16m", source) as (process, folder):
        assert process.stdout.readline() == "ended\n"
        assert LARGE < used_bytes(folder) < 2 * LARGE


def test_a_full_dev_shm_is_an_error_and_what_was_allocated_can_be_written():
    source = """
        import interop
        for size in (3 << 20, 100_000, 5000, 1 << 60):
            held = []
            try:
                while True:
                    held.append(interop.empty(size, "uint8", allocator="shared"))
            except MemoryError as error:
                assert isinstance(error, interop.InteropError) and "/dev/shm is full" in str(error)
            for tensor in held:
                interop.copy(tensor, 1)
            print(len(held) * size >> 20)
            held = tensor = None
        interop.zeros(15 << 20, "uint8", allocator="shared")
        with open("/dev/shm/other", "wb") as other:
            interop.memory.trim()
            other.write(bytes(16 << 20))
        try:
            interop.transfer.share(interop.asarray(1))
        except MemoryError:
            print("full")
    """
    with own_dev_shm("16m", source) as (process, _):
        assert process.wait(WAIT) == 0
        assert process.stdout.read().split() == ["15", "15", "15", "0", "full"]


def test_an_allocations_pages_are_taken_before_it_is_written():
    source = """
        import interop
        tensor = interop.empty(10 << 20, "uint8", allocator="shared")
        try:
            with open("/dev/shm/other", "wb") as other:
                other.write(bytes(16 << 20))
        except OSError:
            interop.copy(tensor, 1)
            print("written")
    """
    with own_dev_shm("16m", source) as (process, _):
        assert process.wait(WAIT) == 0 and process.stdout.read() == "written\n"


def test_ten_thousand_tensors_need_few_descriptors():
    # Every twentieth is too large for a slab, so there are more chunks than descriptors.
    run_script("""
        import multiprocessing, os, resource, interop
        from tests.transfer.workers import filled, receive, values
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        near, far = multiprocessing.Pipe()

        def send():
            held = [filled(i % 251, 64 if i % 20 else 66_000) for i in range(10_000)]
            for tensor in held:
                far.send(tensor)

        before = len(os.listdir("/proc/self/fd"))
        sender = multiprocessing.get_context("fork").Process(target=send, daemon=True)
        sender.start()
        held = [receive(near) for _ in range(10_000)]
        sender.join()
        sender.close()
        assert all(values(tensor) == {i % 251} for i, tensor in enumerate(held))
        assert len(os.listdir("/proc/self/fd")) == before + 1
        del held
        assert len(os.listdir("/proc/self/fd")) == before
    """)


def test_running_out_of_descriptors_is_an_error_that_loses_nothing():
    printed = run_script("""
        import multiprocessing, pickle, resource, interop
        from tests.transfer.workers import filled, send_and_wait, values
        interop.memory.allocator("shared")
        near, far = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        context.Process(target=send_and_wait, args=(far,), daemon=True).start()
        message = near.recv_bytes()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        for action in (lambda: interop.empty(1, "int8", allocator="shared"),
                       lambda: pickle.loads(message)):
            try:
                action()
            except interop.InteropError as error:
                print(error)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert values(pickle.loads(message)) == {7}
    """)
    assert printed.count("Too many open files") == 2
