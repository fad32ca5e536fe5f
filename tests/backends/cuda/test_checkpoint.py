"""Checkpoints to and from a GPU, through the pinned ring."""

import cupy
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import interop
from interop import checkpoint, errors
from interop.backends.cpu.native import num_threads
from interop.backends.cuda import ring
from interop.checkpoint import joint_saving
from tests.backends.cuda.operands import calls
from tests.backends.cuda.support import HOST_WAITS, fails_without, slow_fill, stall, torch_stream
from tests.checkpoint.servers import Server
from tests.checkpoint.support import assert_equal, random_array, recorded_reads, to_torch, weights
from tests.support import assert_same


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def threads(request, monkeypatch):
    monkeypatch.setattr("interop.checkpoint.reading._BYTES_PER_THREAD", 64)
    before = num_threads()
    interop.set_num_threads(request.param)
    yield
    interop.set_num_threads(before)


def on_host(arrays):
    return {name: array.get() for name, array in arrays.items()}


def test_a_load_reads_straight_into_the_ring_and_casts(path, small_chunks, threads, a, monkeypatch):
    safetensors.numpy.save_file(expected := weights(), path)
    with a, recorded_reads(monkeypatch) as reads:
        stall(a)
        assert_equal(on_host(checkpoint.load(path, "cupy")), expected)
        cast = on_host(checkpoint.load(path, "cupy", dtype={"float32": "float16"}))
    assert_equal(cast, expected | {k: expected[k].astype("f2") for k in ("embed", "nothing")})
    assert ring.CHUNK_BYTES / 2 < max(n for at, n in reads if at > 8) <= ring.CHUNK_BYTES


@fails_without(HOST_WAITS)
def test_a_chunk_is_read_into_only_once_it_has_crossed(path, small_chunks, a):
    safetensors.numpy.save_file(expected := {"w": random_array(3000)}, path)
    with a:
        stall(a)
        assert_equal(on_host(checkpoint.load(path, "cupy")), expected)


def test_a_load_does_not_wait_for_the_gpu_and_small_tensors_cross_together(path, a):
    safetensors.numpy.save_file(
        expected := {str(i): random_array(9, seed=i) for i in range(50)}, path
    )
    with a:
        checkpoint.load(path, "cupy")  # The first use of a kernel may wait.
        stall(a)
        with calls(launches=1):
            loaded = checkpoint.load(path, "cupy")
        assert not a.done
        assert_equal(on_host(loaded), expected)


def test_odd_layouts_and_compressed_members(tmp_path, small_chunks, threads):
    values = random_array((30, 7))
    np.savez_compressed(
        path := tmp_path / "w.npz", f=np.asfortranarray(values), b=values.astype(">f4")
    )
    assert_equal(on_host(checkpoint.load(path, "cupy")), {"f": values, "b": values})


def test_packed_values_cross_both_ways(path, small_chunks):
    values = (random_array((20, 50), "uint8") & 15).view(ml_dtypes.float4_e2m1fn)
    checkpoint.save(path, {"w": values})
    packed = checkpoint.load(path, device="cuda")
    checkpoint.save(path, packed | {"padded": interop.asarray(values, device="cuda")}, fsync=False)
    assert packed["w"].is_packed
    cast = on_host(checkpoint.load(path, "cupy", dtype="float32"))
    assert_equal(cast, dict.fromkeys(["w", "padded"], values.astype("f4")))


@pytest.mark.parametrize(
    "device", ["pinned", "managed", pytest.param("cuda:1", marks=pytest.mark.two_gpus)]
)
def test_other_devices(device, path, small_chunks, threads):
    safetensors.numpy.save_file(
        expected := weights() | {"large": random_array(1 << 14 if device != "cuda:1" else 9)}, path
    )
    loaded = checkpoint.load(path, device=device)
    assert all(tensor.device == device for tensor in loaded.values())
    checkpoint.save(path, loaded, fsync=False)
    assert_equal(safetensors.numpy.load_file(path), expected)
    assert cupy.cuda.runtime.getDevice() == 0


def test_torch_gets_its_tensors_on_its_own_stream(path, small_chunks, threads, a):
    safetensors.numpy.save_file(expected := {"w": random_array(500)}, path)
    with torch_stream(a):
        stall(a)
        loaded = checkpoint.load(path, "torch", device="cuda")["w"]
        found = np.empty(500, "f4")
        memory = cupy.cuda.UnownedMemory(loaded.data_ptr(), found.nbytes, loaded, 0)
        cupy.ndarray(500, "f4", cupy.cuda.MemoryPointer(memory, 0)).get(a, out=found)
    assert_same(found, expected["w"])


def test_a_model_on_the_gpu_is_filled_after_its_earlier_work(path, small_chunks, threads, a):
    safetensors.numpy.save_file({"w": (values := random_array((40, 30))), "b": values[0]}, path)
    with a, checkpoint.open(path) as opened:
        model = {"w": cupy.empty((30, 40), "f2"), "b": cupy.empty(30, "f4"), "host": np.zeros(30)}
        slow_fill(model["w"], 7, a)
        interop.copy(model, {"w": opened["w"].T, "b": opened["b"], "host": opened["b"]})
        assert_same(model["w"].get(), values.T.astype("f2"))
        assert_same(model["b"].get(), values[0])
    assert_same(model["host"], values[0].astype("f8"))


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz"])
def test_a_save_follows_earlier_work_and_transposes_and_casts(name, tmp_path, small_chunks, a):
    values = random_array((40, 30))
    with a:
        tree = {"t": cupy.asarray(values).T, "host": values, "late": cupy.empty(900, "u1")}
        slow_fill(tree["late"], 7, a)
        checkpoint.save(path := tmp_path / name, tree, dtype="float16")
    saved = np.load(path) if name == "w.npz" else safetensors.numpy.load_file(path)
    halves = values.astype("f2")
    assert_equal(saved, {"t": halves.T, "host": halves, "late": np.full(900, 7, "u1")})


def test_a_snapshot_follows_earlier_work_into_pinned_memory(path, a, monkeypatch):
    values, devices, write = random_array((40, 30)), [], joint_saving.write_tensors

    def record(pairs, *rest):
        devices.extend(tensor.device.type for _, tensor in pairs)
        write(pairs, *rest)

    monkeypatch.setattr(joint_saving, "write_tensors", record)
    with a:
        tree = {"t": cupy.asarray(values).T, "host": values, "late": cupy.empty(900, "u1")}
        slow_fill(tree["late"], 7, a)
        pending = checkpoint.save(path, tree, dtype="float16", wait=False)
    interop.copy(tree["late"], 0)
    pending.result()
    halves = values.astype("f2")
    expected = {"t": halves.T, "host": halves, "late": np.full(900, 7, "u1")}
    assert_equal(safetensors.numpy.load_file(path), expected)
    assert devices == ["pinned", "cpu", "pinned"]
    interop.memory.trim()


def test_a_file_that_shrinks_loses_no_chunk(path, small_chunks, threads):
    for _ in range(3):
        safetensors.numpy.save_file({"w": random_array(9000)}, path)
        with pytest.raises(errors.FormatError, match=r"shrank|changed"):
            checkpoint.load(path, "cupy", progress=lambda *_: path.write_bytes(b""))
    assert len(ring.RING._returned) == ring.RING._count


@pytest.mark.filterwarnings("ignore")
def test_remote_and_distributed_checkpoints_reach_the_gpu(tmp_path, small_chunks, threads):
    import torch.distributed.checkpoint as dcp

    safetensors.numpy.save_file(expected := weights(), tmp_path / "w.safetensors")
    state = {name: to_torch(array) for name, array in expected.items()}
    dcp.save(state, checkpoint_id=tmp_path / "run", no_dist=True)
    with Server(tmp_path) as server:
        for source in (f"{server.url}/w.safetensors", f"{server.url}/run/", tmp_path / "run"):
            assert_equal(on_host(checkpoint.load(source, "cupy", device="cuda")), expected)
