import signal

import numpy as np
import pytest

import interop
from interop.errors import OutOfMemoryError
from tests.support import no_collections


def doubled(leaf, levels=40):
    for _ in range(levels):
        leaf = [leaf, leaf]
    return leaf


HUGE = {
    "wide": lambda: [[[0.0] * 10**5] * 10**5] * 100,
    "deep": lambda: doubled(0.0),
    "empty rows": lambda: doubled([]),
    "arrays": lambda: doubled(np.ones(2**20), 30),
    "strings": lambda: doubled("a"),
}


@pytest.mark.parametrize("dtype", [None, "string"])
@pytest.mark.parametrize("make", HUGE.values(), ids=HUGE)
def test_lists_that_cannot_fit_are_refused_before_they_are_walked(make, dtype):
    with pytest.raises(OutOfMemoryError, match="lists of shape"):
        interop.asarray(make(), dtype=dtype)


@pytest.mark.parametrize("dtype", [None, "string"])
def test_a_huge_list_behind_a_small_one_is_ragged(dtype):
    with pytest.raises(ValueError, match="ragged at axis 1"):
        interop.asarray([0, doubled(0)], dtype=dtype)


@no_collections()
def test_a_signal_stops_the_walk():
    def stop(*_):
        raise TimeoutError

    literal = [[[0.0] * 500] * 500] * 500
    previous = signal.signal(signal.SIGVTALRM, stop)
    try:
        with pytest.raises(TimeoutError) as caught:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            interop.asarray(literal)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert any("with_arrays_for_tensors" in entry.name for entry in caught.traceback)


def test_tolist_of_too_much_names_its_shape():
    with pytest.raises(OutOfMemoryError, match="lists of shape"):
        interop.zeros(1, "int8").broadcast_to((2**24, 2**24)).tolist()


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32"])
@pytest.mark.parametrize("source", [300, 2**70, [2**63, 1], 1e9, np.array([300, -1])], ids=repr)
@pytest.mark.parametrize("repeats", [1, 2])
def test_copy_many_treats_a_source_as_copy_does(source, dtype, saturate, repeats):
    def outcome(write):
        dst = np.zeros(2, dtype)
        try:
            write(dst)
        except interop.InteropError as error:
            return type(error), dst.tolist()
        return dst.tolist()

    assert outcome(lambda dst: interop.copy(dst, source, saturate=saturate)) == outcome(
        lambda dst: interop.copy_many([dst] * repeats, [source] * repeats, saturate=saturate)
    )
