"""`save(..., wait=False)`."""

import concurrent.futures
import errno
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import tracemalloc
import weakref

import jax
import ml_dtypes
import numpy as np
import pytest
import torch

import interop
from interop import checkpoint, errors
from interop.checkpoint import background
from tests.checkpoint.support import assert_equal, random_array, weights
from tests.support import ROOT, run_python


@pytest.fixture(autouse=True)
def no_save_is_left():
    yield
    background.await_earlier_save()


@pytest.fixture
def gate(monkeypatch):
    """The writing thread waits until this is set."""
    event, enter = threading.Event(), background._run
    monkeypatch.setattr(background, "_run", lambda *a: (event.wait(30), enter(*a)))
    yield event
    event.set()


@pytest.fixture
def full_disk(monkeypatch):
    def pwrite(descriptor, data, offset, real=os.pwrite):
        if offset:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(descriptor, data, offset)

    return lambda: monkeypatch.setattr(os, "pwrite", pwrite)


@pytest.mark.parametrize(
    ("name", "options"),
    [("w.safetensors", {}), ("w", {"max_shard_bytes": 600, "dtype": "float16"}), ("w.npz", {})],
)
def test_the_files_are_those_of_the_moment_of_the_call(name, options, gate, tmp_path, monkeypatch):
    values = random_array((6, 8))
    tree = weights() | {"a": values, "tied": values, "turned": torch.from_numpy(values).T}
    tree |= {"swapped": values.astype(">f4"), "scaled": interop.scaled(values, np.float32(2))}
    if name != "w.npz":
        tree |= {"losses": [1.0], "float4": values.astype(ml_dtypes.float4_e2m1fn)}
    for folder in ("now", "later"):
        (tmp_path / folder).mkdir()
    checkpoint.save(tmp_path / "now" / name, tree, **options)
    monkeypatch.chdir(tmp_path / "later")
    pending = checkpoint.save(name, tree, wait=False, **options)
    monkeypatch.chdir(tmp_path)
    values[:], tree["embed"][:] = 0, 0
    tree.get("losses", []).append(2.0)
    assert isinstance(pending, concurrent.futures.Future) and not pending.cancel()
    with pytest.raises(TimeoutError):
        pending.result(0)
    gate.set()
    assert pending.result() is None

    def contents(folder):
        return {f.name: f.read_bytes() for f in (tmp_path / folder).rglob("*") if f.is_file()}

    if name == "w.npz":  # A zip file has the time in it.
        assert_equal(*(dict(np.load(tmp_path / folder / name)) for folder in ("now", "later")))
    else:
        assert contents("later") == contents("now")


def test_the_tensors_can_be_freed_or_donated_meanwhile(gate, tmp_path):
    tree = {"numpy": np.ones(9), "jax": jax.numpy.ones(1 << 16) + 1}
    freed, address = weakref.ref(tree["numpy"]), tree["jax"].unsafe_buffer_pointer()
    pending = checkpoint.save(tmp_path, tree, wait=False)
    stepped = jax.jit(lambda x: x * 0, donate_argnums=0)(tree["jax"])
    del tree
    gc.collect()
    assert freed() is None and stepped.unsafe_buffer_pointer() == address
    gate.set()
    pending.result()
    assert (checkpoint.load(tmp_path, "numpy")["jax"] == 2).all()


@pytest.mark.parametrize("wait", [False, True])
def test_a_second_save_waits_for_the_first(wait, gate, tmp_path):
    first = checkpoint.save(tmp_path, {"w": np.zeros(4), "step": 1}, wait=False)
    threading.Timer(0.1, gate.set).start()
    checkpoint.save(tmp_path / "model.safetensors", {"w": np.ones(4), "step": 2}, wait=wait)
    assert first.done()
    background.await_earlier_save()
    assert checkpoint.load(tmp_path)["step"] == 2


def test_threads_take_turns_with_the_snapshot(tmp_path):
    def save(number):
        tree = {"w": np.full(1 << 16, number)}
        checkpoint.save(tmp_path / str(number), tree, wait=False).result()
        assert_equal(checkpoint.load(tmp_path / str(number), "numpy"), tree)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(16)))


def test_memory_holds_one_snapshot_until_it_is_trimmed(tmp_path):
    tree = dict.fromkeys(["w", "tied"], np.ones(16 << 20, "u1"))
    interop.memory.trim()
    tracemalloc.start()
    try:
        for _ in range(3):
            pending = checkpoint.save(tmp_path, tree, wait=False, fsync=False)
        pending.result()
        kept, peak = tracemalloc.get_traced_memory()
        assert 16 << 20 <= kept <= peak < 20 << 20
        for thread in threading.enumerate():
            if thread.name == "interop-save":
                thread.join()
        interop.memory.trim()
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()


def test_bad_arguments_are_refused_at_the_call(tmp_path):
    with pytest.raises(errors.ArgumentTypeError, match="'f'"):
        checkpoint.save(tmp_path, {"f": len}, wait=False)
    for name in ("w.safetensors", "w.npz"):
        with pytest.raises(errors.MissingFileError):
            checkpoint.save(tmp_path / "absent" / name, {"w": np.ones(1)}, wait=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_asked", [True, False])
def test_a_failure_is_raised_once(is_asked, tmp_path, full_disk, monkeypatch, capsys):
    checkpoint.save(tmp_path, {"w": np.ones(4), "step": 1})
    full_disk()
    pending = checkpoint.save(tmp_path, {"w": np.ones(4), "step": 2}, wait=False)
    concurrent.futures.wait([pending])
    monkeypatch.undo()
    assert f"The background save to {tmp_path} failed" in capsys.readouterr().err
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        pending.result() if is_asked else checkpoint.save(tmp_path, {"step": 3}, wait=False)
    assert checkpoint.load(tmp_path)["step"] == 1 and len(list(tmp_path.iterdir())) == 1
    checkpoint.save(tmp_path, {"step": 4})
    assert checkpoint.load(tmp_path)["step"] == 4


def test_ctrl_c_before_the_thread_starts_leaves_nothing_to_wait_for(tmp_path, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        checkpoint.save(tmp_path, {"w": np.ones(4)}, wait=False)
    assert not list(tmp_path.iterdir())


def run(tmp_path, on_write, last_lines):
    script = f"""
        import atexit, os, signal, sys, time
        atexit.register(print, "handlers ran")
        import numpy as np
        from interop import checkpoint
        save = lambda step, **options: checkpoint.save(
            sys.argv[1], {{"w": np.full(1 << 16, step), "step": step}}, **options
        )
        save(1)
        def pwrite(descriptor, data, offset, real=os.pwrite):
            if offset:
                time.sleep(0.2)
                {on_write}
            return real(descriptor, data, offset)
        os.pwrite = pwrite
        {last_lines}
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    loaded = checkpoint.load(tmp_path, "numpy")
    assert (loaded["w"] == loaded["step"]).all()
    return ended, loaded["step"]


@pytest.mark.parametrize(
    "last_lines",
    [
        "save(2, wait=False)",
        "atexit.register(save, 2, wait=False)",
        # The child has no writing thread, and must not wait for one.
        "save(2, wait=False); os.waitpid(os.fork() or os._exit(bool(checkpoint.save("
        "sys.argv[1] + '/child', {'step': 0}))), 0)",
    ],
)
def test_exit_waits(last_lines, tmp_path):
    ended, step = run(tmp_path, "pass", last_lines)
    assert (ended.returncode, step) == (0, 2), ended.stderr


@pytest.mark.parametrize(("asks", "status"), [("", 1), (".exception()", 0)])
def test_a_failure_that_nobody_asks_about_fails_the_process(asks, status, tmp_path):
    ended, step = run(tmp_path, "raise OSError(28, 'No space')", f"save(2, wait=False){asks}")
    assert (ended.returncode, step) == (status, 1)
    assert "No space" in ended.stderr and ended.stdout == "handlers ran\n"


CHILDREN = """
import multiprocessing, os, sys, threading, time
import numpy as np

def child(path, how, queue):
    from interop import checkpoint  # With fork, only the child has it.
    def pwrite(descriptor, data, offset, real=os.pwrite):
        if offset and how != "succeeds":
            raise OSError(28, "No space")
        return real(descriptor, data, offset)
    def after_the_target():
        threading.main_thread().join()
        pending.exception() if how == "asks late" else print("the thread ended")
    os.pwrite = pwrite
    pending = checkpoint.save(path, {"w": np.ones(1 << 16)}, wait=False)
    threading.Thread(target=after_the_target).start()
    queue.put(how)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    context.set_forkserver_preload(["__main__", "interop.checkpoint"])
    queue = context.Queue()
    for how in ("succeeds", "asks late", "fails"):
        process = context.Process(target=child, args=(sys.argv[1], how, queue))
        process.start()
        process.join()
        print(queue.get_nowait(), process.exitcode, flush=True)
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_it_fails_a_multiprocessing_child_once_its_threads_and_queues_end(method, tmp_path):
    (script := tmp_path / "children.py").write_text(CHILDREN)
    printed = run_python(script, tmp_path / "run", method).splitlines()
    assert printed == [
        "the thread ended",
        "succeeds 0",
        "asks late 0",
        "the thread ended",
        "fails 1",
    ]


def test_a_kill_leaves_the_old_checkpoint(tmp_path):
    ended, step = run(tmp_path, "os.kill(os.getpid(), signal.SIGKILL)", "save(2, wait=False)")
    assert (ended.returncode, step) == (-signal.SIGKILL, 1)


@pytest.mark.parametrize("moment", ["_start_thread", "await_earlier_save"])
@pytest.mark.parametrize("wait", [False, True])
def test_a_signal_handler_saves_while_a_save_is_starting(moment, wait, gate, tmp_path, monkeypatch):
    def handler(*_):
        checkpoint.save(tmp_path / "handler", {"w": np.full(9, 2)}, wait=wait)

    real = getattr(background, moment)

    def interrupted(*arguments):
        monkeypatch.setattr(background, moment, real)
        if moment == "_start_thread":
            signal.raise_signal(signal.SIGUSR1)
            return real(*arguments)
        real()
        return signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(background, moment, interrupted)
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        checkpoint.save(tmp_path / "loop", {"w": np.full(9, 1)}, wait=False)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    gate.set()
    background.await_earlier_save()
    assert checkpoint.load(tmp_path / "loop")["w"].tolist() == [1] * 9
    assert checkpoint.load(tmp_path / "handler")["w"].tolist() == [2] * 9
