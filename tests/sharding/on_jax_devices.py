"""JAX with 8 CPU devices in one process."""

import types

import jax
import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import interop
from interop import convert, explain
from interop.transfer import prefetch
from tests.checkpoint.support import recorded_reads

VALUES = np.arange(8 * 16, dtype=np.float32).reshape(8, 16)
SPECS = [P(), P("x"), P(None, "y"), P("x", "y"), P("y", "x"), P(("x", "y")), P(None, ("y", "x"))]


def start(rank, ranks, folder, port):
    jax.config.update("jax_num_cpu_devices", 8)
    mesh = Mesh(np.array(jax.devices("cpu")).reshape(2, 4), ("x", "y"))
    return types.SimpleNamespace(
        on=lambda spec: NamedSharding(mesh, spec), mesh=mesh, folder=folder
    )


def stop():
    pass


def assert_placed(array, values, sharding):
    assert array.sharding == sharding and array.dtype == values.dtype
    for shard in array.addressable_shards:
        assert np.array_equal(shard.data, values[shard.index])
    assert np.array_equal(jax.jit(lambda x: x + x)(array), 2 * values)


def pointers(array):
    return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]


def check_restoring_onto_the_templates_shardings(world):
    sharding = world.on(P("x", "y"))
    keys = jax.device_put(jax.random.split(jax.random.key(0), 8), world.on(P("y")))
    state = {"w": jax.device_put(VALUES, sharding), "keys": keys, "step": jax.numpy.int32(3)}
    interop.checkpoint.save(path := world.folder / "restored", state)
    abstract = {
        "w": jax.ShapeDtypeStruct(VALUES.shape, "f4", sharding=sharding),
        "keys": jax.ShapeDtypeStruct(keys.shape, keys.dtype, sharding=keys.sharding),
        "step": jax.ShapeDtypeStruct((), "i4"),
    }
    elsewhere = state | {"w": jax.device_put(VALUES, world.on(P("y")))}
    for template, source in [(abstract, path), (state, path), (abstract, elsewhere)]:
        restored = interop.checkpoint.restore(template, source)
        assert_placed(restored["w"], VALUES, sharding)
        assert restored["keys"].sharding == keys.sharding and (restored["keys"] == keys).all()
        assert jax.jit(lambda s: s["w"] * s["step"])(restored)[0, 1] == 3
    named = NamedSharding(world.mesh.abstract_mesh, P("x", "y"))
    template = {"w": jax.ShapeDtypeStruct(VALUES.shape, "f4", sharding=named)}
    with pytest.raises(interop.InteropError, match="abstract"):
        interop.checkpoint.restore(template, path, strict=False)
    with jax.set_mesh(world.mesh):
        restored = interop.checkpoint.restore(template, path, strict=False)
    assert_placed(restored["w"], VALUES, sharding)


def check_placing_and_reading(world):
    for spec in SPECS:
        source = VALUES.copy(order="F")
        placed = convert(source, "jax", device=world.on(spec), dtype="float16")
        source[...] = -1
        assert_placed(placed, VALUES.astype("f2"), world.on(spec))
        assert np.array_equal(convert(placed, "numpy", dtype="float32"), VALUES)
        assert interop.asarray(placed).tolist() == VALUES.tolist()
        interop.copy(source, placed)
        assert np.array_equal(source, VALUES)
        assert convert(placed, "jax", device=jax.devices()[3]).devices() == {jax.devices()[3]}


def check_a_gather_allocates_only_its_result(world):
    placed = jax.device_put(VALUES, world.on(P("x", "y")))
    with interop.memory.use(counted := interop.memory.Statistics(interop.memory.allocator("pool"))):
        convert(placed, "numpy", dtype={"float32": "float16", "float16": "int8"})
    assert (counted.total_count, counted.peak_bytes) == (1, VALUES.size * 2)


def check_a_replicated_slice_is_copied_once(world):
    placed = convert(VALUES, "jax", device=world.on(P("x")))
    assert len(set(pointers(placed))) == 2
    donated = jax.jit(lambda x: x + 1, donate_argnums=0)(placed)
    assert np.array_equal(donated, VALUES + 1)


def check_resharding(world):
    for before in SPECS:
        source = jax.device_put(VALUES, world.on(before))
        assert convert(source, "jax") is convert(source, "jax", device=world.on(before)) is source
        assert_placed(convert(source, "jax", dtype="int32"), VALUES.astype("i4"), source.sharding)
        assert not set(pointers(convert(source, "jax", copy=True))) & set(pointers(source))
        for after in SPECS[1::2]:
            assert_placed(convert(source, "jax", device=world.on(after)), VALUES, world.on(after))


def check_a_function_chooses_for_each_leaf(world):
    seen = []

    def place(path, tensor):
        seen.append((path, tensor.shape))
        return None if tensor.ndim == 0 else world.on(P("x") if path == "a.0" else P())

    tree = {"a": [VALUES], "b": VALUES, "step": np.int32(3), "name": "n"}
    result = convert(tree, "jax", device=place)
    assert seen == [("a.0", (8, 16)), ("b", (8, 16)), ("step", ())]
    assert_placed(result["a"][0], VALUES, world.on(P("x")))
    assert_placed(result["b"], VALUES, world.on(P()))
    assert (result["step"], result["name"]) == (3, "n")


def check_like(world):
    model = jax.device_put(VALUES, world.on(P("y")))
    assert_placed(convert(VALUES, like=model), VALUES, model.sharding)
    assert_placed(interop.zeros((8, 16), "float32", like=model), 0 * VALUES, model.sharding)


def check_empty_scalar_and_narrow_tensors(world):
    for values, spec in [
        (np.zeros((0, 4), "f4"), P("x", "y")),
        (np.array(3, "i4"), P()),
        (VALUES % 3 == 0, P("x", "y")),
        ((VALUES % 4).astype(jax.numpy.int4), P("x")),
    ]:
        placed = convert(values, "jax", device=world.on(spec))
        back = convert(placed, "numpy")
        assert (back.dtype, back.shape, back.tolist()) == (
            values.dtype,
            values.shape,
            values.tolist(),
        )


def check_under_a_mesh_with_explicit_axes(world):
    mesh = jax.make_mesh((8,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,))
    sharding = NamedSharding(mesh, P("x"))
    with jax.set_mesh(mesh):
        for values in (VALUES, np.ones((8, 1 << 22), "f4")):
            placed = convert(values, "jax", device=sharding)
            assert placed.sharding == sharding and np.array_equal(
                convert(placed + 1, "numpy"), values + 1
            )


def check_explain_and_copy_false(world):
    placed = jax.device_put(VALUES, world.on(P("x")))
    assert explain(placed, "numpy") == interop.Route(True, "it is gathered from 2 shards")
    assert not explain(placed, "jax").copies
    assert not explain(jax.device_put(VALUES, world.on(P())), "numpy").copies
    route = explain({"w": VALUES}, "jax", device=world.on(P("x")))["w"]
    assert route.copies and route.reason.startswith("8 of 8 local shards: jax assumes")
    with pytest.raises(interop.CopyRequiredError, match="gathered from 2 shards"):
        convert(placed, "numpy", copy=False)
    aligned = interop.asarray(VALUES, copy=True)
    shared = convert(aligned, "jax", device=world.on(P("x")), copy=False)
    assert set(pointers(shared)) == {aligned.data_ptr, aligned[4:].data_ptr}


def check_prefetch(world):
    def batches():
        values = VALUES.copy()
        for _ in range(3):
            yield {"x": values}
            values += 1

    for step, batch in enumerate(list(prefetch(batches(), "jax", device=world.on(P("x"))))):
        assert_placed(batch["x"], VALUES + step, world.on(P("x")))
    (batch,) = prefetch([VALUES], "jax", device=jax.devices()[2])
    assert batch.devices() == {jax.devices()[2]}


def check_stack_and_concat(world):
    samples = [{"x": row.reshape(4, 4).T, "n": i, "ids": [7] * i} for i, row in enumerate(VALUES)]
    expected = interop.stack(samples, pad=-1, to="numpy", dtype="int32")
    batch = interop.stack(samples, pad=-1, device=world.on(P(("x", "y"))))
    for key, values in expected.items():
        assert_placed(batch[key], values, world.on(P(("x", "y"))))
    parts = [VALUES[:3], VALUES[3:3], VALUES[3:, :10]]
    padded = np.where(np.arange(8)[:, None] < 3, VALUES, np.where(np.arange(16) < 10, VALUES, 0))
    for spec in SPECS:
        assert_placed(interop.concat(parts, pad=0, device=world.on(spec)), padded, world.on(spec))
        columns = interop.stack(
            list(VALUES.T), axis=1, to="jax", device=lambda *_, s=spec: world.on(s)
        )
        assert_placed(columns, VALUES, world.on(spec))
    assert np.array_equal(interop.stack([columns, columns], to="numpy"), [VALUES, VALUES])


def check_checkpoints(world):
    cube = np.arange(8 * 8 * 6, dtype=np.int16).reshape(8, 8, 6)
    path = world.folder / "w.safetensors"
    for spec, other in zip(SPECS, SPECS[::-1], strict=True):
        tree = jax.device_put({"w": VALUES, "cube": cube}, world.on(spec))
        interop.checkpoint.save(path, tree, dtype="float16")
        saved = safetensors.numpy.load_file(path)
        assert np.array_equal(saved["w"], VALUES) and np.array_equal(saved["cube"], cube)
        loaded = interop.checkpoint.load(path, device=world.on(other), dtype="float32")
        assert_placed(loaded["w"], VALUES, world.on(other))
        assert_placed(loaded["cube"], cube, world.on(other))
        interop.copy(filled := {"w": np.zeros((8, 16)), "cube": np.zeros_like(cube)}, loaded)
        assert np.array_equal(filled["w"], VALUES) and np.array_equal(filled["cube"], cube)
    interop.checkpoint.save(world.folder / "w.npz", tree)
    assert np.array_equal(np.load(world.folder / "w.npz")["cube"], cube)


def check_a_replicated_slice_is_read_once(world):
    path, totals = world.folder / "w.npy", []
    np.save(path, np.asfortranarray(VALUES))
    loaded = interop.checkpoint.load(
        path, device=world.on(P("x")), progress=lambda _, total: totals.append(total)
    )
    assert_placed(loaded, VALUES, world.on(P("x")))
    assert totals[-1] == VALUES.nbytes


def check_slices_of_columns_share_their_reads(world):
    path, values = world.folder / "wide.npy", np.arange(3000 * 768, dtype="f4").reshape(3000, 768)
    np.save(path, values)
    columns = world.on(P(None, ("x", "y")))
    with recorded_reads(pytest.MonkeyPatch()) as reads:
        loaded = interop.checkpoint.load(path, device=columns)
    assert_placed(loaded, values, columns)
    assert values.nbytes <= sum(size for _, size in reads) < 1.1 * values.nbytes


def check_packed_values_in_a_checkpoint(world):
    values, path = (VALUES % 4).astype(ml_dtypes.float4_e2m1fn), world.folder / "f4.safetensors"
    interop.checkpoint.save(path, {"w": jax.device_put(values, world.on(P("x", "y")))})
    loaded = interop.checkpoint.load(path, device=world.on(P("y")), dtype="float32")
    assert_placed(loaded["w"], VALUES % 4, world.on(P("y")))
    with pytest.raises(interop.InteropError, match="whole bytes"):
        interop.checkpoint.load(path, device=world.on(P(None, "y")))


def check_a_random_key_is_placed_by_jax(world):
    assert convert([jax.random.key(0)], "jax", device=world.on(P()))[0].sharding == world.on(P())


def check_bad_placements(world):
    sharded = world.on(P("y"))
    for action, message in [
        (
            lambda: convert({"w": VALUES[:3]}, "jax", device=sharded),
            r"\['w'\]: shape \(3, 16\) does",
        ),
        (lambda: convert(VALUES[0], "jax", device=world.on(P("x", "y"))), "does not fit"),
        (lambda: convert(VALUES, "numpy", device=sharded), "needs the target 'jax'"),
        (lambda: interop.asarray(VALUES, device=sharded), "on one device"),
        (lambda: convert(VALUES, "jax", device=world.mesh), "a device is a string"),
        (lambda: convert(VALUES.astype("f8"), "jax", device=sharded), "x64"),
        (lambda: interop.copy(jax.device_put(VALUES, sharded), 0), "immutable"),
    ]:
        with pytest.raises(interop.InteropError, match=message):
            action()


def check_padding_on_the_left_and_arrows_rows(world):
    rows = [list(range(1, 2 * i)) for i in range(8)]
    expected = np.array([[0] * (16 - len(row)) + row for row in rows], "int32")
    options = {"pad": 0, "pad_multiple": 8, "pad_side": "left"}
    for spec in SPECS:
        for items in (rows, [np.array(row, "int64") for row in rows], pa.array(rows)):
            batch = interop.stack(items, to="jax", device=world.on(spec), **options)
            assert_placed(batch, expected, world.on(spec))
        halves = [expected[:4, 8:], expected[4:]]
        batch = interop.concat(halves, device=world.on(spec), **options)
        assert_placed(batch, expected, world.on(spec))


def check_sharded_items_stack_with_no_device_given(world):
    for spec in (P(), P("x")):
        array = jax.device_put(VALUES, world.on(spec))
        assert np.array_equal(interop.stack([array, array]), np.stack([VALUES, VALUES]))


def check_what_is_no_device_is_refused(world):
    np.save(path := world.folder / "refused.npy", VALUES)
    for device in (NamedSharding(world.mesh.abstract_mesh, P("x")), lambda *_: lambda *_: "cpu"):
        with pytest.raises(interop.InteropError, match=r"abstract|not a device"):
            interop.checkpoint.load(path, "jax", device=device)
