"""Large pinned blocks, and pinning in place."""

import gc
import mmap
import weakref

import cupy
import numpy as np
import pytest
import torch
from cuda.bindings.driver import CUresult

import interop
from interop.errors import ArgumentError, DTypeError
from interop.memory import pin, trim
from tests import cudasim
from tests.backends.cuda.operands import calls
from tests.backends.cuda.support import (
    filled,
    in_thread,
    pinned_bytes,
    poll,
    read,
    run_on_device,
    stall,
)
from tests.kernels.support import noise

MIB = 1 << 20


def is_pinned(array):
    return cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == 1


@pytest.mark.parametrize("size", [MIB, MIB + 1, 3 * MIB, 4 * MIB - 9, 5 * MIB + 7, 1025 * MIB])
def test_a_large_block_wastes_under_5_percent(size):
    tensor = interop.empty(size, "uint8", device="pinned")
    assert size <= tensor.buffer.describe().allocated_bytes < 1.05 * size
    assert tensor.is_aligned() and is_pinned(tensor.numpy()[-1:])


def test_a_large_block_is_reused_once_its_work_has_ended(a, prompt_recall):
    def block(size):
        return interop.empty(size, "uint8", device="pinned")

    first, dst = block(3 * MIB), filled(0)
    address = first.data_ptr
    stall(a)
    interop.copy(dst, first[:256], stream=a, non_blocking=True)
    del first
    assert (second := block(3 * MIB)).data_ptr != address
    a.synchronize()
    assert block(5 * MIB // 2).data_ptr != address
    assert block(3 * MIB - 999).data_ptr == address != second.data_ptr


@pytest.mark.simulator
def test_the_cache_is_bounded_and_trim_empties_it():
    before = cudasim.count("cuMemFreeHost")
    for size in (1025 * MIB, 3 * MIB):
        interop.empty(size, "uint8", device="pinned")
    assert cudasim.count("cuMemFreeHost") == before + 1
    trim()
    assert cudasim.count("cuMemFreeHost") == before + 2


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1, 3:50:2].T], ids=["whole", "view"])
def test_the_result_is_the_same_memory_and_skips_the_ring(view, small_chunks):
    array = view(noise(6000).copy().reshape(60, 100))
    tensor = pin(array)
    assert (tensor.device, tensor.data_ptr) == ("pinned", array.ctypes.data)
    assert tensor.strides == array.strides
    for source in (tensor, array):
        with calls(transfers=int(array.flags.c_contiguous), launches=1 - array.flags.c_contiguous):
            on_device = interop.asarray(source, device="cuda")
        assert np.array_equal(on_device.numpy(), array)
    interop.copy(tensor, interop.zeros(array.shape, "uint8", device="cuda"))
    assert not array.any()


def test_it_is_undone_after_the_last_view_and_before_the_memory_goes():
    array = np.ones(5000, np.uint8)
    alive, export = weakref.ref(array), pin(array)[5:].numpy()
    trim()
    assert is_pinned(array)
    del export
    trim()
    assert not is_pinned(array)
    pin(array)
    del array
    assert is_pinned(alive())
    trim()
    assert alive() is None


@pytest.mark.simulator
def test_it_is_not_undone_in_a_deleter_nor_under_a_transfer_of_the_original(a):
    array, dst = np.full(256, 4, np.uint8), filled(0)
    cycle = [pin(array)]
    cycle.append(cycle)
    stall(a)
    interop.copy(dst, array, stream=a, non_blocking=True)
    gc.collect()
    before = cudasim.count("all"), cudasim.count("copy of released memory")
    del cycle
    gc.collect()
    assert cudasim.count("all") == before[0]
    poll()
    assert read(dst.data.ptr, a) == {4} and cudasim.count("copy of released memory") == before[1]
    in_thread(poll)
    assert not is_pinned(array)


def test_a_part_of_pinned_memory_keeps_it_pinned():
    array = np.ones(9000, np.uint8)
    whole = pin(array)
    part, again = pin(array[100:200]), pin(array)
    del whole, again
    trim()
    assert is_pinned(array[-1:])
    del part
    trim()
    assert not is_pinned(array)


def test_neighbours_on_one_page_are_pinned_apart():
    array = np.frombuffer(mmap.mmap(-1, 4096), np.uint8)
    first, second = pin([array[:100], array[100:200]])
    del first
    trim()
    interop.copy(second, filled(6, 100))
    assert is_pinned(array[100:]) and set(array[100:200]) == {6}


@pytest.mark.parametrize("other", [slice(0, 150), slice(150, 300), slice(None)], ids=str)
def test_a_partial_overlap_is_refused_until_the_first_is_dropped(other):
    array = np.ones(300, np.uint8)
    first = pin(array[100:200])
    with pytest.raises(ArgumentError, match="part of this memory is pinned already"):
        pin(array[other])
    del first
    assert pin(array[other]).device == "pinned"


def test_memory_that_was_pinned_by_another_is_left_pinned():
    array, ours = pinned_bytes(1), interop.empty(9, "int8", device="pinned")
    assert pin(array).device == "pinned" and pin(ours).data_ptr == ours.data_ptr
    trim()
    assert is_pinned(array)


def test_read_only_memory_stays_read_only():
    writable = np.ones(256, np.uint8)
    mapping = np.frombuffer(mmap.mmap(-1, 5000, prot=mmap.PROT_READ), np.uint8)
    for array in (np.broadcast_to(writable, 256), mapping):
        tensor = pin(array)
        assert np.array_equal(tensor.to("cuda").numpy(), array)
        with pytest.raises(ValueError, match="read-only"):
            interop.copy(tensor, 0)
        interop.copy(writable, filled(2))
    assert set(writable) == {2}


def test_shared_memory_torch_tensors_and_empty_ones():
    batch = {
        "shared": interop.zeros(999, "uint8", allocator="shared"),
        "torch": torch.zeros(5),
        "empty": np.ones((0, 3)),
    }
    pinned = pin(batch)
    assert {str(tensor.device) for tensor in pinned.values()} == {"pinned"}
    interop.copy(pinned["torch"], filled(3, 5))
    assert batch["torch"].tolist() == [3] * 5 and batch["torch"]._version == 1
    assert is_pinned(batch["shared"].numpy())


def test_what_cannot_be_pinned_is_refused():
    managed = interop.empty(9, "uint8", device="managed")
    for obj, error, words in [
        (filled(0), ArgumentError, "on cuda:0"),
        (managed.numpy(), ArgumentError, "managed"),
        (np.ones(3, ">i4"), interop.CopyRequiredError, "pinned in place: .* byte order"),
        (interop.asarray([b"a"]), DTypeError, "no bytes"),
    ]:
        with pytest.raises(error, match=words):
            pin(obj)


@pytest.mark.simulator
def test_a_refusal_by_the_driver_leaves_nothing_behind():
    array, failure = np.ones(9), CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with cudasim.failing("cuMemHostRegister_v2", failure), pytest.raises(MemoryError, match="72 b"):
        pin(array)
    assert not is_pinned(array) and pin(array).device == "pinned"


def test_a_forked_child_unpins_nothing_and_exit_is_quiet():
    script = """
        import os, sys, warnings
        import numpy as np
        import interop

        warnings.simplefilter("ignore", DeprecationWarning)
        held = [interop.memory.pin(np.arange(3)), interop.empty(3 << 20, "int8", device="pinned")]
        interop.empty(5 << 20, "int8", device="pinned")
        if not os.fork():
            held.clear()
            interop.memory.trim()
            try:
                interop.memory.pin(np.arange(3))
            except interop.InteropError as error:
                print("'spawn'" in str(error), flush=True)
            sys.exit()
        assert os.wait()[1] == 0
        print(held[0].to("cuda").tolist())
    """
    assert run_on_device(script, no_stderr=True) == "True\n[0, 1, 2]\n"
