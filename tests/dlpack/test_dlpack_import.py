import gc
import random

import numpy as np
import pytest

import interop
from tests.dlpack.producers import (
    IS_COPIED,
    PADDED,
    READ_ONLY,
    Deleter,
    Producer,
    capsule_name,
    contents,
)

both_structs = pytest.mark.parametrize("version", [None, (1, 3)], ids=["legacy", "versioned"])
ROWS = [[0, 1, 2], [3, 4, 5]]


@both_structs
def test_a_capsule_is_renamed_and_released_once_after_its_last_view(version):
    producer = Producer(version=version)
    capsule = producer.capsule()
    row = interop.from_dlpack(capsule)[1]
    assert capsule_name(capsule) == b"used_" + producer.name
    del capsule
    assert (producer.releases, row.tolist()) == (0, ROWS[1])
    del row
    assert producer.releases == 1


@both_structs
def test_a_second_import_raises_and_the_first_stays_valid(version):
    producer = Producer(version=version)
    capsule = producer.capsule()
    first = interop.from_dlpack(capsule)
    with pytest.raises(BufferError, match="used already"):
        interop.from_dlpack(capsule)
    assert (producer.releases, first.tolist()) == (0, ROWS)


def test_explain_and_a_refused_convert_leave_a_capsule_unconsumed():
    capsule = Producer(strides=(-3, 1), byte_offset=12).capsule()
    assert interop.explain(capsule, "numpy", dtype="int8").copies
    with pytest.raises(interop.CopyRequiredError):
        interop.convert(capsule, "numpy", dtype="int8", copy=False)
    assert interop.convert(capsule, "numpy").tolist() == ROWS[::-1]


@both_structs
def test_null_strides_are_row_major_and_a_null_deleter_is_skipped(version):
    tensor = interop.from_dlpack(Producer(version=version, strides=None, deleter=Deleter()))
    assert (tensor.strides, tensor.tolist()) == ((3, 1), ROWS)


def test_data_starts_at_the_byte_offset():
    assert interop.from_dlpack(Producer(byte_offset=32)).tolist() == [[8, 9, 10], [11, 12, 13]]


def test_a_scalar_needs_no_shape_and_an_empty_tensor_no_pointer():
    assert interop.from_dlpack(Producer(shape=None, strides=None, byte_offset=8)).tolist() == 2
    assert interop.from_dlpack(Producer(shape=(2, 0), data=None)).numpy().shape == (2, 0)


def test_the_producers_arrays_are_left_unchanged():
    producer = Producer(shape=(1, 3), strides=(2**62, 1))
    interop.from_dlpack(producer).T.contiguous()
    tensor = producer.managed.tensor
    assert (tensor.shape[:2], tensor.strides[:2]) == ([1, 3], [2**62, 1])


def test_a_newer_minor_version_is_read():
    assert interop.from_dlpack(Producer(version=(1, 99))).tolist() == ROWS


MALFORMED = [
    ({"version": (2, 0), "ndim": -7, "shape": None}, "DLPack 2.0"),
    ({"version": (0, 8)}, "DLPack 0.8"),
    ({"code": 99}, "code 99"),
    ({"code": 3, "bits": 64}, "code 3"),
    ({"bits": 24}, "24 bits"),
    ({"code": 6, "bits": 1}, "1 bits"),
    ({"code": 15, "bits": 8}, "code 15"),
    ({"code": 17, "bits": 8}, "code 17"),
    ({"lanes": 4}, "4 lanes"),
    ({"lanes": 0}, "0 lanes"),
    ({"device_type": 99}, "device"),
    ({"device_type": 4, "device_id": -1}, "device"),
    ({"ndim": -1}, "-1 axes"),
    ({"ndim": 2**31 - 1}, "axes"),
    ({"shape": None, "ndim": 2}, "shape is NULL"),
    ({"shape": (2, -3)}, "negative"),
    ({"shape": (2**40, 2**40)}, "overflows"),
    ({"strides": (2**62, 1)}, "overflows"),
    ({"strides": (-(2**56), 1)}, "address space"),
    ({"data": None}, "NULL"),
    ({"byte_offset": 2**64 - 8}, "wrapped"),
]


@pytest.mark.parametrize(("fields", "cause"), MALFORMED)
def test_a_malformed_tensor_is_refused_and_released_once(fields, cause):
    producer = Producer(**fields)
    capsule = producer.capsule()
    with pytest.raises(BufferError, match=cause):
        interop.from_dlpack(capsule)
    del capsule
    gc.collect()
    assert producer.releases == 1


def test_random_structs_are_refused_or_described_and_always_released_once():
    rng = random.Random(0)
    extremes = [0, 1, 1, 2, 3, -1, 2**31, 2**55, 2**62, 2**63 - 1, -(2**63)]
    accepted = 0
    for _ in range(3000):
        ndim = rng.randrange(4)
        producer = Producer(
            version=rng.choice([None, (1, 0), (1, 4), (1, 4), (3, 0)]),
            flags=rng.getrandbits(64),
            shape=rng.choices(extremes, k=ndim),
            strides=rng.choice([None, rng.choices(extremes, k=ndim)]),
            code=rng.choice([0, 1, 2, 17, rng.randrange(256)]),
            bits=rng.choice([4, 8, 32, rng.randrange(256)]),
            byte_offset=rng.choice([0, 0, 2**63, 2**64 - 1]),
        )
        capsule = producer.capsule()
        try:
            tensor = interop.from_dlpack(capsule)
        except BufferError as error:
            assert isinstance(error, interop.InteropError)
        else:
            assert tensor.shape == tuple(producer.managed.tensor.shape[:ndim])
            assert tensor.buffer.nbytes >= (tensor.size > 0)
            accepted += 1
            del tensor
        del capsule
        assert producer.releases == 1
    assert 100 < accepted < 2900


def test_flags_are_read_and_the_copied_flag_is_not_passed_on():
    assert interop.from_dlpack(Producer(flags=READ_ONLY)).readonly
    assert interop.from_dlpack(Producer(code=0, bits=4)).is_packed
    assert not interop.from_dlpack(Producer(code=0, bits=4, flags=PADDED)).is_packed
    tensor = interop.from_dlpack(Producer(flags=IS_COPIED))
    assert contents(tensor.__dlpack__(max_version=(1, 3))).flags == 0


def test_a_producer_that_copies_is_reported_and_refused_under_copy_false():
    assert interop.explain(Producer(flags=IS_COPIED), "numpy").copies
    with pytest.raises(interop.CopyRequiredError):
        interop.from_dlpack(Producer(flags=IS_COPIED), copy=False)


def test_a_host_producer_is_asked_for_a_version_and_given_no_stream():
    producer = Producer(version=None)
    assert interop.from_dlpack(producer).tolist() == ROWS
    (call,) = producer.calls
    assert list(call) == ["max_version"] and call["max_version"] >= (1, 3)


def test_an_old_producer_is_retried_and_copy_is_honoured_for_it():
    class Old(Producer):
        def __dlpack__(self, stream=None):
            return self.capsule()

    producer = Old(version=None)
    tensor = interop.from_dlpack(producer, copy=True, device="cpu")
    assert tensor.tolist() == ROWS and tensor.data_ptr != producer.memory.ctypes.data


def test_a_producers_own_error_passes_through():
    class Failing(Producer):
        def __dlpack__(self, **keywords):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        interop.from_dlpack(Failing())


@pytest.mark.parametrize("answer", [(4, 0), None, (1,), ("cpu", 0), (2**40, 0)])
def test_a_producer_that_lies_about_its_device_is_refused(answer):
    class Liar(Producer):
        def __dlpack_device__(self):
            return answer

        def __dlpack__(self, **keywords):
            return self.memory.__dlpack__(**keywords)

    with pytest.raises(BufferError, match=r"gave opencl|not two integers"):
        interop.from_dlpack(Liar())


def test_what_is_not_dlpack_is_refused():
    class Confused(Producer):
        def __dlpack__(self, **keywords):
            return "a capsule"

    with pytest.raises(AttributeError, match="no __dlpack__"):
        interop.from_dlpack([1, 2])
    with pytest.raises(BufferError, match="expected a DLPack capsule"):
        interop.from_dlpack(Confused())
    with pytest.raises(TypeError):
        interop.from_dlpack(obj=np.zeros(1))


def test_a_release_keeps_a_pending_exception():
    producer = Producer()
    with pytest.raises(ZeroDivisionError):
        _ = [interop.from_dlpack(producer), 1 / 0]
    assert producer.releases == 1


def test_an_untouchable_device_passes_through_as_a_view_of_its_handle():
    tensor = interop.from_dlpack(Producer(device_type=4, device_id=1, data=0x1000, byte_offset=16))
    exported = contents(tensor[1].__dlpack__(max_version=(1, 3))).tensor
    assert (str(tensor.device), tensor.__dlpack_device__()) == ("opencl:1", (4, 1))
    assert (exported.data, exported.byte_offset, exported.shape[0]) == (0x1000, 28, 3)
    assert "opencl:1" in repr(tensor)
    for touch in (tensor.tolist, tensor.tobytes, tensor.numpy, tensor.T.contiguous):
        with pytest.raises(RuntimeError, match="opencl:1"):
            touch()
    with pytest.raises(BufferError, match="opencl:1"):
        memoryview(tensor)


def test_the_producer_is_asked_to_move_memory_off_an_untouchable_device():
    class Remote(Producer):
        def __dlpack_device__(self):
            return 4, 0

    producer = Remote()
    assert interop.from_dlpack(producer, device="cpu").tolist() == ROWS
    assert producer.calls[0]["dl_device"] == (1, 0)
    with pytest.raises(interop.CopyRequiredError):
        interop.from_dlpack(producer, device="cpu", copy=False)
