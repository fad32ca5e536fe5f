import pytest

import interop
from interop.backends.cpu.native import num_threads
from interop.checkpoint import cutting, reading, writing
from tests.checkpoint import servers


@pytest.fixture
def small_pieces(monkeypatch):
    """Small tensors are cut, joined and shared among threads as large ones are."""
    monkeypatch.setattr(cutting, "DIRECT_BYTES", 512)
    monkeypatch.setattr(cutting, "SMALLEST_DIRECT", 256)
    monkeypatch.setattr(reading, "BUFFER_BYTES", 192)
    monkeypatch.setattr(reading, "_LARGEST_GAP", 32)
    monkeypatch.setattr(reading, "_BYTES_PER_THREAD", 64)
    monkeypatch.setattr(writing, "BUFFER_BYTES", 192)
    before = num_threads()
    interop.set_num_threads(3)
    yield
    interop.set_num_threads(before)


@pytest.fixture(params=["whole", "in pieces"])
def any_pieces(request):
    if request.param == "in pieces":
        request.getfixturevalue("small_pieces")


@pytest.fixture
def server(tmp_path):
    """Serves the test's own folder."""
    with servers.Server(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def s3():
    with servers.s3_server() as client_and_options:
        yield client_and_options
