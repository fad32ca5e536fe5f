"""These tests run on the simulator, or with ``--gpu`` on hardware, in a process of their own."""

import contextlib
import gc
import importlib.util
import os
import sys

import cupy
import pytest

import interop
from interop.memory import trim
from tests import cudasim
from tests.backends.cuda import support
from tests.support import no_collections

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

MARKERS = {
    "hardware": "needs a real GPU",
    "simulator": "needs the simulator's counters or injected failures",
    "needs": "names a package that a GPU machine may lack",
    "starts_jax": "runs last, since JAX then polls its streams, which spoils a global capture",
    "two_gpus": "needs a second device",
}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run tests/backends/cuda on real devices")
    parser.addoption("--installed-only", action="store_true", help="honour the `needs` marker")
    parser.addoption("--no-pool", action="store_true", help="let a sanitizer see each allocation")


def pytest_configure(config):
    support.simulated = not config.getoption("--gpu", False)
    if support.simulated:
        cudasim.install()
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def lacks(item):
    packages = [marker.args[0] for marker in item.iter_markers("needs")]
    optional = item.config.getoption("--installed-only", False)
    names = [name for package in packages for name in (package.partition(".")[0], package)]
    return optional and not all(map(importlib.util.find_spec, names))


def pytest_collection_modifyitems(config, items):
    unmet = {"hardware"}
    if not support.simulated:
        unmet = {"simulator"} | ({"two_gpus"} if cupy.cuda.runtime.getDeviceCount() < 2 else set())
    dropped = [item for item in items if any(map(item.get_closest_marker, unmet)) or lacks(item)]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]
    items.sort(key=lambda item: item.get_closest_marker("starts_jax") is not None)


@pytest.fixture(scope="session", autouse=True)
def devices(pytestconfig):
    cupy.cuda.Device(0).use()
    if pytestconfig.getoption("--no-pool", False):
        cupy.cuda.set_allocator(None)
    # Loaded now, a kernel cannot outlast a stall that a test relies on. One that does not compile
    # should fail only the tests that use it.
    with contextlib.suppress(interop.InteropError):
        if not support.simulated and not pytestconfig.getoption("--no-pool"):
            cudasim.device.install()
            interop.warm_up()
        interop.copy(support.filled(0), support.filled(1))
    # Collections inside tests then skip the frameworks' objects.
    gc.freeze()


@pytest.fixture(autouse=True)
def idle_devices():
    """Leaves no work queued for the next test."""
    stale = support.simulated and cudasim.count("stale handle")
    # Freeing an earlier test's garbage would call the driver, and could run the late streams.
    with no_collections():
        yield
    cupy.cuda.Device(0).use()  # A test's own calls to JAX leave current the GPU that it used last.
    support.synchronize_devices()
    trim()
    # A reused block could hold, from an earlier test, just the bytes that a late copy would bring.
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    # The simulator protects all live device memory around each operation, at a cost for each page.
    cupy.get_default_memory_pool().free_all_blocks()
    if support.simulated:
        assert cudasim.count("stale handle") == stale, "a destroyed stream or event was used"


def has_jax_started():
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bridge is not None and bridge.backends_are_initialized()


@pytest.fixture(autouse=True)
def jax_starts_last(request):
    """Without this, a missing mark would only now and then fail some later test."""
    may_start = has_jax_started() or request.node.get_closest_marker("starts_jax")
    yield
    assert may_start or not has_jax_started(), "this test needs the mark starts_jax"


@pytest.fixture
def a():
    return support.new_stream()


@pytest.fixture
def b():
    return support.new_stream()


@pytest.fixture
def pool():
    """An empty pool as CuPy's allocator, so that the next block is the one last freed."""
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


@pytest.fixture
def small_chunks(monkeypatch):
    """Staging chunks of 256 bytes, so that a small copy goes round the ring many times."""
    monkeypatch.setattr("interop.backends.cuda.ring.CHUNK_BYTES", 256)


@pytest.fixture
def prompt_recall(monkeypatch):
    """A borrower is asked about each buffer that is dropped, and not once for many."""
    monkeypatch.setattr("interop.backends.cuda.loans.MOST_BUFFERS", 1)
