"""What tests of several folders share."""

import contextlib
import gc
import os
import resource
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).parent.parent


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def aligned(array, offset=0):
    """A contiguous copy that starts `offset` bytes past a multiple of 64."""
    memory = np.empty(array.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    result = np.ndarray(array.shape, array.dtype, memory, start)
    result[...] = array
    return result


def assert_same(actual, expected):
    """The same dtype, shape and bits."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def resident_bytes():
    """Resident memory without mapped files, whose pages come and go with the machine's load."""
    resident, shared = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (resident - shared) * resource.getpagesize()


def limit_address_space(spare_bytes):
    """Lets this process map only this much more. Start it with `prompt_frees()`."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare_bytes, resource.RLIM_INFINITY))


def prompt_frees():
    """An environment in which ASan, if it runs, does not hold on to freed memory."""
    options = f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=0"
    return os.environ | {"ASAN_OPTIONS": options}


@contextlib.contextmanager
def no_collections():
    """When the collector runs, and what it finds, depend on which tests came before.

    That matters to a test of signals too, since Python drops an exception raised in a finalizer.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def try_python(*arguments, timeout=240, environment=None, cwd=ROOT):
    """Runs a new interpreter, and returns the finished process."""
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=timeout
    )


def run_python(*arguments, no_stderr=False, **options):
    """Runs a new interpreter, which must exit with 0, and returns what it printed."""
    done = try_python(*arguments, **options)
    assert done.returncode == 0, f"{done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    assert not (no_stderr and done.stderr), done.stderr[-4000:]
    return done.stdout


def run_script(source, **options):
    return run_python("-c", textwrap.dedent(source), **options)


@contextlib.contextmanager
def no_jax_compilation():
    import jax.monitoring

    events = []

    def listen(event, seconds, **details):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "compile" in event]
