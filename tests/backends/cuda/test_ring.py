"""The pinned ring, as Python code uses it."""

import io

import numpy as np
import pytest

import interop
from interop.backends.cuda import ring
from interop.errors import DeviceError
from tests.backends.cuda.support import HOST_WAITS, capture, fails_without, stall
from tests.kernels.support import noise

SIZE = 5000
PIECES = [slice(start, min(start + 256, SIZE)) for start in range(0, SIZE, 256)]


def run_ring(*arguments):
    from interop.backends.cuda.native import run_ring  # It needs a device.

    run_ring(*arguments)


def bytes_of(chunk, piece):
    return interop.Tensor.from_buffer(chunk, "uint8", piece.stop - piece.start)


def test_a_file_is_read_straight_into_the_chunks_and_written_straight_from_them(small_chunks, a):
    source, sink = io.BytesIO(noise(SIZE)), io.BytesIO()
    tensor = interop.empty(SIZE, "uint8", device="cuda", stream=a)

    def send(piece, chunk):
        interop.copy(tensor[piece], bytes_of(chunk, piece), stream=a, non_blocking=True)

    def fetch(piece, chunk):
        interop.copy(bytes_of(chunk, piece), tensor[piece], stream=a, non_blocking=True)

    stall(a)
    run_ring(PIECES, a, lambda piece, chunk: source.readinto(bytes_of(chunk, piece)), send, None)
    assert not a.done
    run_ring(PIECES, a, None, fetch, lambda piece, chunk: sink.write(bytes_of(chunk, piece)))
    assert sink.getvalue() == source.getvalue()


@fails_without(HOST_WAITS)
def test_a_chunk_is_drained_only_once_its_work_has_ended(small_chunks, a):
    tensor, arrived = interop.asarray(noise(SIZE, 1), device="cuda").cupy(), []

    def fetch(piece, chunk):
        tensor[piece].data.copy_to_host_async(chunk.ptr, tensor[piece].size, a)

    interop.asarray(tensor).synchronize()
    stall(a)
    run_ring(PIECES, a, None, fetch, lambda *both: arrived.append(bytes_of(*both[::-1]).tobytes()))
    assert b"".join(arrived) == noise(SIZE, 1).tobytes()


@pytest.mark.parametrize("failing", range(3))
def test_a_callback_that_raises_loses_no_chunk(failing, small_chunks, a):
    callbacks = [lambda piece, chunk: None] * 3
    callbacks[failing] = lambda piece, chunk: 1 / (piece - 5)
    for _ in range(ring.CHUNKS + 1):
        with pytest.raises(ZeroDivisionError):
            run_ring(range(9), a, *callbacks)
    assert np.array_equal(interop.asarray(noise(SIZE), device="cuda").numpy(), noise(SIZE))


def test_a_graph_cannot_capture_it(a):
    with capture(a), pytest.raises(DeviceError, match="CUDA graph"):
        run_ring(PIECES, a, None, print, None)
