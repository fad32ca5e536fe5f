"""Tensors by value: pickle and copy."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import interop
from interop.transfer.pickling import VERSION
from tests.support import run_script
from tests.transfer import samples
from tests.transfer.samples import VIEWS, assert_equal, frozen, packed, sample

GOLDEN = Path(__file__).parent / "golden"
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def out_of_band(tensor):
    buffers = []
    return pickle.dumps(tensor, 5, buffer_callback=buffers.append), buffers


def every_copy(tensor):
    pickled = [pickle.loads(pickle.dumps(tensor, protocol)) for protocol in PROTOCOLS]
    return [*pickled, copy.copy(tensor), copy.deepcopy(tensor)]


@pytest.mark.parametrize("name", samples.FIXED_SIZE)
def test_every_dtype_goes_out_of_band_with_no_copy(name):
    tensor = sample(name, (64, 64))
    stream, buffers = out_of_band(tensor)
    loaded = pickle.loads(stream, buffers=buffers)
    assert_equal(loaded, tensor)
    assert len(stream) < 300 and loaded.data_ptr == tensor.data_ptr and not loaded.readonly


@pytest.mark.parametrize("name", samples.FIXED_SIZE)
def test_every_view_of_every_dtype_is_copied_by_every_protocol(name):
    for view in VIEWS.values():
        tensor = view(sample(name))
        for result in every_copy(tensor):
            assert_equal(result, tensor)
            assert not result.readonly and (result.data_ptr != tensor.data_ptr or not tensor.size)


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_sends_only_its_own_elements(view):
    tensor = VIEWS[view](sample("float32"))
    stream, buffers = out_of_band(tensor)
    loaded = pickle.loads(stream, buffers=buffers)
    assert [buffer.raw().nbytes for buffer in buffers] == [tensor.nbytes]
    assert_equal(loaded, tensor)
    if view in samples.DENSE_VIEWS:
        assert (loaded.data_ptr, loaded.strides) == (tensor.data_ptr, tensor.strides)


@pytest.mark.parametrize("name", samples.SUB_BYTE)
@pytest.mark.parametrize("count", [24, 25])
def test_packed_values_stay_packed(name, count):
    tensor = packed(name, count)
    stream, buffers = out_of_band(tensor)
    assert pickle.loads(stream, buffers=buffers).data_ptr == tensor.data_ptr
    for result in every_copy(tensor):
        assert result.is_packed and result.shape == (count,)
        assert result.bitcast("uint8", -1).tolist() == tensor.bitcast("uint8", -1).tolist()


@pytest.mark.parametrize("view", [lambda t: t[:1], lambda t: t.reshape((4, 6))[::2, 2:]])
def test_a_view_of_packed_values(view):
    tensor = view(packed("int4"))
    for result in every_copy(tensor):
        assert result.is_packed and result.tolist() == tensor.tolist()


def test_neither_side_of_an_out_of_band_pickle_allocates_the_data():
    tensor = interop.zeros((1024, 1024), "bfloat16").T
    tracemalloc.start()
    try:
        stream, buffers = out_of_band(tensor)
        pickle.loads(stream, buffers=buffers)
        assert tracemalloc.get_traced_memory()[1] < tensor.nbytes // 4
    finally:
        tracemalloc.stop()


def test_a_buffer_keeps_its_tensor_alive_and_unmoved():
    tensor = sample("int32")
    expected = tensor.tobytes()
    _, (buffer,) = out_of_band(tensor)
    assert not tensor.can_move
    del tensor
    assert buffer.raw() == expected


def test_read_only_survives_a_pickle_but_not_a_copy():
    tensor = frozen(sample("int8"))
    stream, (buffer,) = out_of_band(tensor)
    assert buffer.raw().readonly and pickle.loads(stream, buffers=[bytearray(buffer)]).readonly
    assert [each.readonly for each in every_copy(tensor)] == [True] * len(PROTOCOLS) + [False] * 2


def test_a_read_only_buffer_is_viewed_and_never_written():
    stream, (buffer,) = out_of_band(sample("int8"))
    store = bytes(buffer)
    loaded = pickle.loads(stream, buffers=[store])
    assert loaded.readonly and loaded.data_ptr == np.frombuffer(store, np.uint8).ctypes.data


def test_a_misaligned_buffer_is_still_safe_to_hand_on():
    tensor = sample("complex128")
    stream, (buffer,) = out_of_band(tensor)
    loaded = pickle.loads(stream, buffers=[memoryview(bytearray(b"x" + bytes(buffer)))[1:]])
    result = interop.convert(loaded, "torch")
    assert result.data_ptr() % 16 == 0 and result.numpy().tobytes() == tensor.tobytes()


@pytest.mark.parametrize("name", samples.OBJECTS)
def test_objects(name):
    tensor = samples.object_samples()[name]
    for result in every_copy(tensor):
        assert_equal(result, tensor)
        assert result.buffer is not tensor.buffer


def test_tensors_inside_a_variant_go_out_of_band():
    inner = sample("float32")
    stream, buffers = out_of_band(interop.asarray([{"t": inner}], dtype="variant"))
    assert pickle.loads(stream, buffers=buffers).tolist()[0]["t"].data_ptr == inner.data_ptr


def test_only_a_deep_copy_copies_a_variants_elements_and_a_cycle_survives():
    element = {}
    tensor = element["self"] = interop.asarray([element], dtype="variant")
    assert copy.copy(tensor).tolist()[0] is element
    for result in (copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert result.tolist()[0] is not element and result.tolist()[0]["self"] is result


def test_one_tensor_in_two_places_stays_one():
    tensor = sample("uint8")
    for first, second in (copy.deepcopy([tensor] * 2), pickle.loads(pickle.dumps([tensor] * 2))):
        assert first is second is not tensor


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_every_released_format_still_loads(version, protocol):
    loaded = pickle.loads((GOLDEN / f"v{version}-protocol{protocol}.pickle").read_bytes())
    expected = samples.golden()
    assert len(loaded) >= 59
    for name, tensor in loaded.items():
        assert_equal(tensor, expected[name])
        assert tensor.readonly == (name == "read-only")


class Recorder(pickle.Unpickler):
    """Gives the calls that a pickle would make, since the bytes vary with Python's memo."""

    def find_class(self, module, name):
        if module == "interop.transfer.pickling":
            return lambda *arguments: (name, *arguments)
        return super().find_class(module, name)


@pytest.mark.parametrize("protocol", [2, 5])
def test_what_is_written_matches_the_golden_file_of_this_version(protocol, tmp_path):
    written = tmp_path / "written.pickle"
    written.write_bytes(pickle.dumps(samples.golden(), protocol))
    with (
        written.open("rb") as new,
        (GOLDEN / f"v{VERSION}-protocol{protocol}.pickle").open("rb") as old,
    ):
        now, then = Recorder(new).load(), Recorder(old).load()
    assert {name: now[name] for name in then} == then, f"raise VERSION, and keep {written}"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*reads version 1"),
        ({"shape": (2, 3, 5)}, "needs 60 contiguous bytes, but its buffer has 48"),
        ({"shape": (2, -3, -4)}, "negative"),
        ({"shape": (2**40, 2**40, 1)}, "overflows"),
        ({"axes": (0, 0, 1)}, "not an order"),
        ({"dtype": "int3"}, "unknown dtype"),
        ({"dtype": "string"}, "no string elements"),
        ({"packed": True}, "packed int16"),
        ({"device": "nowhere"}, "unknown device"),
        ({"axes": None}, "damaged: it has no axes"),
    ],
)
def test_a_damaged_or_newer_pickle_is_an_error(change, message):
    rebuild, (header, payload) = sample("int16").__reduce_ex__(5)
    header = {name: value for name, value in (header | change).items() if value is not None}
    with pytest.raises(interop.InteropError, match=message):
        rebuild(header, payload)


def test_the_wrong_buffer_is_an_error():
    stream, _ = out_of_band(sample("int16"))
    for wrong in (bytearray(47), memoryview(bytearray(96))[::2]):
        with pytest.raises(interop.InteropError, match="needs 48 contiguous bytes"):
            pickle.loads(stream, buffers=[wrong])


def test_a_pickle_from_a_gpu_names_the_missing_device(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    printed = run_script("""
        import interop
        rebuild, (header, payload) = interop.zeros(1, "int8").__reduce_ex__(5)
        try:
            rebuild(header | {"device": "cuda:1"}, payload)
        except interop.InteropError as error:
            print(error)
    """)
    assert "saved from cuda:1" in printed


def test_pickling_needs_no_import_and_import_does_not_load_it():
    run_script("""
        import pickle, sys
        import interop
        late = ("multiprocessing", "dask", "interop.transfer.pickling", "interop.transfer.flat")
        assert not [name for name in late if name in sys.modules]
        assert pickle.loads(pickle.dumps(interop.asarray([1, 2]))).tolist() == [1, 2]
        assert interop.transfer.share([interop.asarray(3)])[0].tolist() == 3
    """)


def test_a_read_only_buffer_out_of_band_is_not_taken_for_immutable():
    memory = interop.zeros(64, "float32").numpy()  # Aligned, so that JAX could share it.
    view, buffers = memory[:], []
    view.flags.writeable = False
    data = pickle.dumps(interop.asarray(view), 5, buffer_callback=buffers.append)
    loaded = pickle.loads(data, buffers=buffers)
    in_jax = interop.convert(loaded, "jax")
    memory[:] = 1
    assert (loaded.tolist(), in_jax.tolist()) == ([1] * 64, [0] * 64)
