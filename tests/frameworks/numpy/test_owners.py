"""A result holds the owner of an array's memory, not only the array."""

import array
import ctypes
import mmap
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import interop

OWNERS = {
    "mmap": (lambda: mmap.mmap(-1, 64), lambda owner: owner.close()),
    "bytearray": (lambda: bytearray(64), lambda owner: owner.clear()),
    "array": (lambda: array.array("b", bytes(64)), lambda owner: owner.extend(bytes(1 << 20))),
}
ARRAYS = {
    "plain": lambda owner: np.ndarray(9, "f4", owner),
    "a view": lambda owner: np.ndarray(9, "f4", owner)[1:].view(np.recarray)[::2],
    "windows": lambda owner: sliding_window_view(np.ndarray(9, "f4", owner), 2, writeable=True),
    "over a memoryview": lambda owner: np.ndarray(9, "f4", memoryview(owner)),
    "as a memoryview": lambda owner: memoryview(np.ndarray(9, "f4", owner)),
    "over ctypes": lambda owner: np.ndarray(9, "f4", (ctypes.c_char * 64).from_buffer(owner)),
}


@pytest.mark.parametrize(("make", "free"), OWNERS.values(), ids=OWNERS)
@pytest.mark.parametrize("over", ARRAYS.values(), ids=ARRAYS)
def test_the_owner_cannot_free_the_memory_while_a_result_lives(make, free, over):
    owner = make()
    result = interop.convert(over(owner), "torch")
    with pytest.raises(BufferError):
        free(owner)
    assert not result.any()
    del result
    free(owner)


@pytest.mark.parametrize(("make", "free"), OWNERS.values(), ids=OWNERS)
def test_an_array_whose_memory_is_gone_is_refused(make, free):
    owner = make()
    dangling = np.ndarray(9, "f4", owner)
    free(owner)
    for use in (
        lambda: interop.asarray(dangling),
        lambda: interop.copy(dangling, np.ones(9)),
        lambda: interop.copy(np.ones(9), dangling),
        lambda: interop.copy_many([np.ones(9), dangling], [0, 0]),
    ):
        with pytest.raises(interop.InteropError, match="under this array has been"):
            use()


def test_releasing_numpys_own_export_does_not_release_ours():
    owner = bytearray(8)
    source = np.frombuffer(owner)
    result = interop.asarray(source)
    source.base.release()
    with pytest.raises(BufferError):
        owner.clear()
    assert result.tolist() == [0]


def test_shared_memory_stays_open():
    block = SharedMemory(create=True, size=64)
    block.unlink()
    result = interop.asarray(np.ndarray(9, "f4", block.buf))
    with pytest.raises(BufferError):
        block.close()
    assert result.tolist() == [0] * 9
    del result
    block.close()


def test_torchs_array_is_refused_once_its_storage_has_moved():
    import torch

    tensor = torch.ones(2)
    dangling = tensor.numpy()
    tensor.share_memory_()
    with pytest.raises(interop.InteropError, match="resized or moved"):
        interop.asarray(dangling)
