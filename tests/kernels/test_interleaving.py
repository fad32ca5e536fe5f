"""Items that lie side by side in the destination, on every instruction set."""

import numpy as np
import pytest

import interop
from interop.backends.cpu import native
from tests.support import aligned, assert_same


@pytest.fixture(autouse=True, params=native.instruction_sets())
def each_set(request, restored_engine):
    native.select_instruction_set(request.param)


def noise(rng, shape, dtype):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(rng.bytes(count), dtype).reshape(shape)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "c16"])
def test_columns_of_every_count(dtype):
    rng = np.random.default_rng(0)
    for count in [*range(2, 19), 33, 256, 257, 600]:
        rows = int(rng.choice([2, 15, 64, 131, 4099 if count < 20 else 70]))
        columns = [noise(rng, rows, dtype) for _ in range(count)]
        assert_same(interop.stack(columns, axis=1), np.stack(columns, 1))
        wider = np.zeros((rows, count + 2), dtype)
        interop.stack(columns, axis=1, out=wider[:, 1:-1])
        assert_same(wider, np.pad(np.stack(columns, 1), ((0, 0), (1, 1))))


def test_columns_that_are_cast_strided_or_adjacent_to_each_other():
    values = np.random.default_rng(0).integers(0, 1000, (8, 5003))
    floats = values.astype(np.float32)
    columns = [*floats[:3], values[3], floats[4, ::-1], values[5].astype(">i2"), *floats[:5:-1]]
    columns.append(np.broadcast_to(np.float32(7), 5003))
    result = interop.stack(columns, axis=1, dtype="float32")
    assert_same(result, np.stack(columns, 1).astype(np.float32))


@pytest.mark.parametrize("widths", [(1,) * 5, (3, 1, 4)], ids=["columns", "blocks"])
def test_results_large_enough_to_stream_between_guards(widths):
    rng, rows = np.random.default_rng(0), 300_007
    native.select_tuning("general")  # It streams the soonest.
    items = [noise(rng, (rows, width), "u4") for width in widths]
    wanted = np.concatenate(items, 1)
    memory = aligned(np.zeros(wanted.size + 64, "u4"), 4)
    interop.concat(items, axis=1, out=memory[32:-32].reshape(wanted.shape))
    assert np.array_equal(memory, np.pad(wanted.ravel(), 32))
