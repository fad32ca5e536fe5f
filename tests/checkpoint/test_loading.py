"""`load` and `open`, on files from each format's own writer."""

import gc
import os
import pickle
import resource
import signal
import threading
import zipfile
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop import checkpoint, errors
from interop.checkpoint.mapping import stored_under
from interop.checkpoint.reading import Fill, read_tensors
from tests.checkpoint import support
from tests.checkpoint.support import WRITERS, assert_equal, random_array, recorded_reads, weights
from tests.support import assert_same, no_collections, run_script


@pytest.fixture
def path(tmp_path):
    return tmp_path / "no-extension"


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_loads_opens_and_casts(kind, path, any_pieces):
    WRITERS[kind](path, expected := weights())
    for to, cls in (("numpy", np.ndarray), ("torch", torch.Tensor), (None, interop.Tensor)):
        loaded = checkpoint.load(path, to)
        assert {type(value) for value in loaded.values()} == {cls}
        assert_equal(loaded, expected)
    with checkpoint.open(path) as opened:
        tensors = dict(opened)
    assert all(type(tensor) is interop.Tensor and tensor.readonly for tensor in tensors.values())
    assert_equal(tensors, expected)
    cast = {
        k: v.astype(ml_dtypes.bfloat16) if v.dtype.kind == "f" else v for k, v in expected.items()
    }
    assert_equal(checkpoint.load(path, "torch", dtype="bfloat16"), cast)


@pytest.mark.parametrize("kind", ["safetensors", "torch"])
def test_every_type(kind, path, any_pieces):
    expected = {name: random_array((7, 50), name) for name in support.SAFETENSORS_TYPES}
    WRITERS[kind](path, expected)
    assert_equal(checkpoint.load(path, "torch"), expected)


@pytest.mark.parametrize("save", [safetensors.torch.save_file, torch.save])
def test_packed_float4(save, path, any_pieces):
    pairs = random_array((9, 50), "uint8")
    save({"w": torch.from_numpy(pairs).view(torch.float4_e2m1fn_x2)}, path)
    values = np.stack([pairs & 15, pairs >> 4], -1).reshape(9, 100).view(ml_dtypes.float4_e2m1fn)
    assert_same(checkpoint.load(path, "torch")["w"].view(torch.uint8).numpy(), pairs)
    assert_same(checkpoint.load(path, "numpy")["w"], values)
    assert_same(checkpoint.load(path, "numpy", dtype="float32")["w"], values.astype("f4"))
    assert_same(checkpoint.open(path)["w"][2:].numpy(), values[2:])


def test_packed_float6_passes_through(path, tmp_path, any_pieces):
    data = random_array(600, "uint8").tobytes()
    path.write_bytes(
        support.raw_safetensors({"w": support.entry("F6_E2M3", [8, 100], 0, 600)}, data)
    )
    loaded = checkpoint.load(path)
    assert (loaded["w"].shape, loaded["w"].tobytes()) == ((8, 100), data)
    checkpoint.save(tmp_path, loaded)
    assert (tmp_path / "model.safetensors").read_bytes().endswith(data)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f4", "<i2", ">c16", "?"])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_any_order_and_version(order, dtype, version, tmp_path, small_pieces):
    array = np.asarray(random_array((5, 11, 7)) * 99, dtype, order=order)
    with (path := tmp_path / "values.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    expected = array.astype(array.dtype.newbyteorder("="))
    assert_same(checkpoint.load(path, "numpy"), expected)
    assert_same(checkpoint.open(path)["values"].numpy(), expected)
    assert_same(checkpoint.load(path, "numpy", dtype="complex128"), array.astype("c16"))


def test_an_npy_header_from_python_2_with_no_padding(path):
    header = b"{'shape': (3L,), 'fortran_order': False, 'descr': '<i2'}\n"
    path.write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + b"\1\0\2\0\3\0")
    with pytest.warns(UserWarning, match="Python 2"):
        assert checkpoint.load(path).tolist() == [1, 2, 3]


def test_bfloat16_that_numpy_saved_without_its_name(tmp_path):
    np.save(tmp_path / "w.npy", values := random_array(5, "bfloat16"))
    assert_same(checkpoint.load(tmp_path, "numpy"), values)


def test_an_entry_that_is_no_tensor_is_refused_only_when_it_is_wanted(path):
    odd = {
        "objects": np.array([{}, None]),
        "text": np.array(["a"]),
        "nameless": np.zeros(2, ml_dtypes.float8_e4m3fn),
    }
    support.write_npz(path, {"a/b": np.ones(2), **odd})
    assert_equal(checkpoint.load(path, "numpy", keys=["a/b"]), {"a/b": np.ones(2)})
    opened = checkpoint.open(path)
    for name, why in (("objects", "could run code"), ("text", "<U1"), ("nameless", "8-bit")):
        assert name in opened
        with pytest.raises(errors.FormatError, match=f"no-extension: '{name}' cannot.*{why}"):
            checkpoint.load(path, keys=name)
        with pytest.raises(errors.FormatError, match=why):
            opened[name]


@pytest.mark.parametrize("padding", range(0, 256, 11))
def test_a_header_of_any_length_and_so_data_at_any_offset(padding, path):
    values = random_array(9)
    header = {"__metadata__": None, "w": support.entry("F32", [9], 0, 36) | {"unknown": 1}}
    path.write_bytes(support.raw_safetensors(header, values.tobytes(), b" " * padding))
    assert_same(checkpoint.load(path, "numpy")["w"], values)
    assert_same(checkpoint.open(path)["w"].astype("float64").numpy(), values.astype("f8"))


@pytest.mark.parametrize("length", [0x7B, 0x80, 0x280, 0x4B50, 0x7B20, 0x3C])
def test_a_length_that_starts_like_another_format(length, path):
    path.write_bytes(support.raw_safetensors(b" {}".ljust(length)))
    assert checkpoint.load(path) == {}


def test_a_true_that_is_not_a_one_is_made_one(path):
    path.write_bytes(support.raw_safetensors({"b": support.entry("BOOL", [3], 0, 3)}, b"\0\7\1"))
    assert checkpoint.load(path, "torch")["b"].view(torch.uint8).tolist() == [0, 1, 1]


def test_results_reach_jax_and_tensorflow_in_the_memory_that_was_read_into(path, monkeypatch):
    support.write_safetensors(path, expected := {"a": random_array(5), "b": random_array(500)})
    filled = []

    def record(fills, report, verified):
        filled[:] = [fill.destination.data_ptr for fill in fills]
        read_tensors(fills, report)

    monkeypatch.setattr("interop.checkpoint.loading.read_tensors", record)
    for to in ("tensorflow", "jax"):
        assert_equal(loaded := checkpoint.load(path, to), expected)
        assert [interop.asarray(array).data_ptr for array in loaded.values()] == filled
    doubled = jax.jit(lambda x: 2 * x, donate_argnums=0)(loaded["b"])
    assert loaded["b"].is_deleted() and np.array_equal(doubled, 2 * expected["b"])


def test_what_the_target_refuses_is_named_before_any_data_is_read(path, monkeypatch):
    support.write_safetensors(path, weights())
    with (
        recorded_reads(monkeypatch) as reads,
        pytest.raises(errors.DTypeError, match=r"'layer.0.weight'.*x64"),
    ):
        checkpoint.load(path, "jax")
    assert max(offset for offset, _ in reads) == 8
    with pytest.raises(errors.DTypeError, match="casts only complex"):
        checkpoint.load(path, dtype="complex128")


def test_keys_are_applied_before_anything_is_read(path, monkeypatch):
    arrays = {name: random_array(20_000, seed=ord(name)) for name in "abcd"}
    support.write_safetensors(path, arrays)
    with recorded_reads(monkeypatch) as reads:
        assert_equal(checkpoint.load(path, keys=["d", "b"]), {k: arrays[k] for k in "bd"})
    assert [size for _, size in reads if size > 1000] == [80_000] * 2
    assert list(checkpoint.load(path, keys=lambda name: name > "b")) == ["c", "d"]
    assert checkpoint.load(path, keys=[]) == {}
    with pytest.raises(errors.MissingKeyError, match="no 'aa', 'z'; there is 'a'"):
        checkpoint.load(path, keys=["a", "aa", "z"])
    with pytest.raises(errors.ArgumentTypeError, match="keys"):
        checkpoint.load(path, keys=[1])


def test_small_tensors_are_read_together_in_the_files_order(path, monkeypatch):
    support.write_safetensors(
        path, arrays := {str(i): random_array(1000, seed=i) for i in range(600)}
    )
    with recorded_reads(monkeypatch) as reads:
        assert_equal(checkpoint.load(path, keys=list(arrays)[::-1]), arrays)
    data = [read for read in reads if read[0] > 8]
    assert data == sorted(data) and len(data) <= 3


def test_loaded_memory_does_not_depend_on_the_file_and_mapped_memory_does(path):
    support.write_safetensors(path, {"w": np.zeros(4, "f4")})
    owned, mapped = checkpoint.load(path, "torch"), checkpoint.load(path, "torch", copy=False)
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(5).tobytes())
    assert (owned["w"][3], mapped["w"][3]) == (0, 5)
    mapped["w"] += 1
    assert checkpoint.load(path)["w"].tolist() == [0, 0, 0, 5]


def test_copy_false_refuses_what_copy_none_reads(path):
    WRITERS["compressed npz"](path, expected := weights())
    with pytest.raises(errors.CopyRequiredError, match=r"'embed'.*compressed"):
        checkpoint.load(path, copy=False)
    assert_equal(checkpoint.load(path, copy=None), expected)
    support.write_safetensors(path, expected)
    with pytest.raises(errors.CopyRequiredError, match="is cast"):
        checkpoint.load(path, dtype="float32", copy=False)
    loaded = checkpoint.load(path, dtype="float32", copy=None)
    assert [loaded[name].buffer.owns_memory for name in ("embed", "layer.0.bias")] == [False, True]


def test_the_allocator_gives_the_results_and_nothing_else(path, small_pieces):
    support.write_safetensors(path, {"w": random_array(1000)})
    counted = interop.memory.Statistics(interop.memory.allocator("aligned"))
    loaded = checkpoint.load(path, dtype="float16", allocator=counted)
    assert (counted.total_count, counted.live_bytes) == (1, loaded["w"].nbytes)


def test_what_leaves_an_open_checkpoint_can_be_saved_over_its_file(path):
    torch.save(expected := {"w": torch.rand(300, 64), "b": torch.rand(64)}, path)
    with checkpoint.open(path) as opened:
        address = opened["w"].data_ptr
        results = {to: interop.convert(dict(opened), to) for to in ("numpy", "jax", "tensorflow")}
        results["method"] = {name: tensor.numpy() for name, tensor in opened.items()}
        results["np.asarray"] = {"w": np.asarray(opened["w"].T).T}
        results["np.asarray, whole"] = {"w": np.asarray(opened["w"])}
        assert "mapped file" in str(interop.explain(opened["w"], "numpy"))
        shared = interop.convert(opened["w"], "numpy", copy=False)
        assert shared.ctypes.data == address
        results["shared, and then converted"] = {"w": interop.convert(shared, "jax")}
    assert all(interop.asarray(tree["w"]).data_ptr != address for tree in results.values())
    torch.save(results["numpy"], path)
    assert_equal(torch.load(path, weights_only=False), expected)
    for tree in results.values():
        assert_same(np.asarray(tree["w"]), expected["w"].numpy())


def test_a_mapped_file_that_has_been_rewritten_is_an_error_and_not_a_crash(path):
    support.write_safetensors(path, {"w": np.ones(10_000)})
    w = (opened := checkpoint.open(path))["w"]
    path.write_bytes(b"")
    for read in (
        lambda: opened["w"],
        lambda: interop.convert(w[5000:], "torch"),
        lambda: np.asarray(w),
    ):
        with pytest.raises(errors.FormatError, match="changed while it was in use"):
            read()


def test_the_members_of_an_npz_file_are_those_that_numpy_gives(path):
    support.write_npz(path, {"a": np.ones(2)})
    with zipfile.ZipFile(path, "a") as archive:
        for number, name in enumerate(["a", "bare", "UPPER.NPY"]):
            with archive.open(name, "w") as member:
                np.save(member, np.arange(number + 3))
        archive.writestr("notes.json", "{}")
    with np.load(path) as file:
        expected = {name: file[name] for name in [*file, "a.npy"]}
    with zipfile.ZipFile(path, "a") as archive:
        for name in ("folder/", "__MACOSX/._a.npy", ".DS_Store"):
            archive.writestr(name, "")
    loaded = checkpoint.load(path, "numpy")
    assert loaded.pop("notes.json") == expected.pop("notes.json") == b"{}"
    assert_equal(loaded, expected)


def resident_kilobytes(path):
    lines = Path("/proc/self/smaps").read_text().partition(str(path))[2].splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Rss"))


def test_a_slice_of_an_open_checkpoint_touches_only_its_pages(path, monkeypatch):
    support.write_safetensors(path, {"w": (values := random_array((4096, 1024), "int32"))})
    with recorded_reads(monkeypatch) as reads, checkpoint.open(path) as opened:
        assert resident_kilobytes(path) == 0
        view = opened["w"][2000:2010].T
    result = interop.convert(view, "numpy", dtype="float64")
    assert_same(result, values[2000:2010].T.astype("f8"))
    assert resident_kilobytes(path) <= 4096 and sum(size for _, size in reads) < 4096


def test_a_checkpoint_is_a_read_only_mapping_that_its_tensors_outlive(path):
    support.write_safetensors(path, expected := weights(), {"by": "me"})
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    with checkpoint.open(path) as opened:
        assert (len(opened), dict(opened.metadata), opened.get("no")) == (6, {"by": "me"}, None)
        embed, converted = opened["embed"], interop.convert(opened, "torch")
        with pytest.raises(errors.ReadOnlyError):
            interop.copy(embed, 0)
        with pytest.raises(errors.MissingKeyError, match="has no 'no'"):
            opened["no"]
        with pytest.raises(errors.ArgumentTypeError, match="pickled"):
            pickle.dumps(opened)
    assert len(os.listdir("/proc/self/fd")) == descriptors  # noqa: PTH208
    with pytest.raises(errors.ArgumentError, match="closed"):
        opened["embed"]
    assert_equal(converted, expected)
    converted["embed"] += 1
    assert_same(embed.numpy(), expected["embed"])
    del embed
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_any_view_of_a_stored_tensor_can_be_read_without_its_map(path, small_pieces, monkeypatch):
    support.write_safetensors(path, {"w": (values := random_array((6, 9, 40)))})
    stored = checkpoint.open(path)["w"]
    cuts = st.builds(slice, st.integers(0, 4), st.sampled_from([None, 5, -1]), st.integers(1, 12))

    @settings(max_examples=60)
    @given(st.tuples(cuts, cuts, cuts), st.permutations(range(3)), st.sampled_from(["f4", "f8"]))
    def check(index, order, dtype):
        result = np.zeros_like(expected := values[index].transpose(order), dtype, order="C")
        read_tensors([Fill(stored_under(stored[index].permute(order)), interop.asarray(result))])
        assert_same(result, expected.astype(dtype))

    check()
    with recorded_reads(monkeypatch) as reads:
        read_tensors([Fill(stored_under(stored[2:4]), interop.empty((2, 9, 40), "float16"))])
    assert sum(size for _, size in reads) == values[2:4].nbytes


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("dtype", [None, "float64"])
def test_a_file_that_shrinks_during_a_load_is_an_error(kind, dtype, path, small_pieces):
    WRITERS[kind](path, {str(i): random_array(3000, seed=i) for i in range(30)})
    with pytest.raises(errors.FormatError, match=r"no-extension: .*(shrank|changed)"):
        checkpoint.load(path, dtype=dtype, progress=lambda *_: os.truncate(path, 100))


def test_a_file_that_is_rewritten_in_place_is_an_error_and_one_that_is_replaced_is_not(tmp_path):
    checkpoint.save(path := tmp_path / "model.safetensors", old := {"w": random_array(3 << 17)})

    def replace(done, total):
        checkpoint.save(path, {"w": np.ones(3 << 17, "f4")}, fsync=False)

    assert_same(
        checkpoint.load(path, dtype="f8", progress=replace)["w"].numpy(), old["w"].astype("f8")
    )
    os.utime(path, (0, 0))
    with pytest.raises(errors.FormatError, match="changed"):
        checkpoint.load(path, dtype="f8", progress=lambda *_: path.write_bytes(path.read_bytes()))


def test_progress_rises_to_the_total_on_the_callers_thread(path, small_pieces, capsys):
    support.write_safetensors(path, {"w": random_array(5000)})
    calls = []
    checkpoint.load(path, progress=lambda *both: calls.append((*both, threading.get_ident())))
    done = [call[0] for call in calls]
    assert done == sorted(set(done)) and done[-1] == 20_000 and len(done) > 10
    assert {call[1:] for call in calls} == {(20_000, threading.get_ident())}
    checkpoint.load(path, progress=True)
    assert capsys.readouterr().err.endswith("\rLoaded 0 of 0 MB\n")


@no_collections()
def test_ctrl_c_stops_a_load_and_its_threads_and_frees_its_memory(path, small_pieces, monkeypatch):
    support.write_safetensors(path, {"w": random_array(1 << 20)})
    counted = interop.memory.Statistics(interop.memory.allocator("aligned"))

    def interrupt(offset):
        if 10_000 <= offset < 10_512:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with recorded_reads(monkeypatch, interrupt) as reads:
        try:
            checkpoint.load(path, allocator=counted)
        except KeyboardInterrupt:
            reads.append("interrupted")
    assert reads[-1] == "interrupted" and len(reads) < 8000 and counted.live_bytes == 0


def test_a_save_that_replaces_the_shards_during_a_load_or_a_fill(tmp_path, monkeypatch):
    old, new = ({name: np.full(9, value) for name in "abc"} for value in (1, 2))
    pending = []

    def replace(offset):
        if offset > 8 and pending:
            checkpoint.save(tmp_path, pending.pop(), max_shard_bytes=1, fsync=False)

    checkpoint.save(tmp_path, old, max_shard_bytes=1)
    with recorded_reads(monkeypatch, replace):
        pending.append(new)
        assert_equal(checkpoint.load(tmp_path), new)
        pending.append(old)
        interop.copy(filled := {name: np.zeros(9, int) for name in old}, checkpoint.open(tmp_path))
    assert_equal(filled, new)
    assert_equal(checkpoint.load(tmp_path), old)


@pytest.mark.parametrize("count", [30, 150])
def test_more_shards_than_descriptors(count, tmp_path):
    arrays = {f"w{i}": np.full(2, i) for i in range(count)}
    checkpoint.save(tmp_path, arrays, max_shard_bytes=1)
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/proc/self/fd")))  # noqa: PTH208
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 10, before[1]))
    try:
        loaded, opened = checkpoint.load(tmp_path), dict(checkpoint.open(tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert_equal(loaded, arrays)
    assert_equal(opened, arrays)


def test_dropped_results_are_freed_without_the_collector(path):
    WRITERS["torch"](path, weights())
    counted = interop.memory.Statistics(interop.memory.allocator("aligned"))
    with no_collections():
        checkpoint.load(path, "torch", keys=["embed"], allocator=counted)
        assert (counted.total_count, counted.live_bytes) == (1, 0)


def test_exit_is_quiet_with_a_view_that_outlives_the_modules(path):
    support.write_safetensors(path, {"w": random_array(8)})
    script = f"""
        import os, sys
        from interop import checkpoint
        # At exit, Python empties the modules that something still holds, the newest first.
        sys.kept = list(sys.modules.values())
        os.kept = checkpoint.open({str(path)!r})["w"]
    """
    run_script(script, no_stderr=True)
