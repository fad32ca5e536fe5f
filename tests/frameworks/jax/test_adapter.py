import ast
import contextlib
import gc
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.flax
import torch

import interop
from interop.transfer import prefetch
from tests.support import aligned, no_jax_compilation, run_script


def test_64_bit_data_is_refused_while_x64_is_off():
    source = torch.tensor([2**40 + 5])
    with pytest.raises(TypeError, match=r"1099511627781 does not fit.*x64"):
        interop.convert(source, "jax")
    assert interop.convert(source, "jax", dtype="float32").tolist() == [2**40]
    with jax.enable_x64():
        assert interop.convert(source, "jax").tolist() == [2**40 + 5]


def test_copy_true_is_untouched_by_later_writes():
    source = torch.ones(64)
    result = interop.convert(source, "jax", copy=True)
    source.zero_()
    assert result.sum() == 64


def test_its_arrays_are_never_written_and_torch_shares_them_only_on_request():
    array = jnp.ones(4)
    assert not interop.convert(array, "numpy").flags.writeable
    assert interop.convert(array, "torch", copy=False).data_ptr() == array.unsafe_buffer_pointer()
    with pytest.raises(ValueError, match="immutable"):
        interop.copy(array, 0)


@pytest.mark.parametrize("through", ["jax", "tensorflow"])
def test_read_only_memory_stays_so_through_a_framework_that_forgets(through):
    source = aligned(np.ones(16, np.float32))
    source.flags.writeable = False
    shared = interop.convert(source, through, copy=False)
    gc.collect()
    interop.convert(shared, "torch").zero_()
    assert source.all()


def test_a_pending_computation_is_waited_for():
    result = jnp.ones((600, 600)) @ jnp.ones((600, 600))
    assert (interop.convert(result, "numpy") == 600).all()


def test_donating_a_shared_array_does_not_write_to_its_source():
    source = torch.ones(1024)
    shared = interop.convert(source, "jax", copy=False)
    jax.jit(lambda x: x + 1, donate_argnums=0)(shared).block_until_ready()
    assert source.sum() == 1024


def deleted():
    array = jnp.ones(2)
    array.delete()
    return array


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: interop.asarray(deleted()), "deleted"),
        (lambda: interop.asarray(jax.random.key(0)), "random key"),
        (lambda: jax.jit(interop.asarray)(jnp.ones(2)), "tracer"),
    ],
)
def test_what_has_no_plain_values_is_refused(action, cause):
    with pytest.raises(interop.InteropError, match=cause):
        action()


def test_several_devices():
    run_script("""
        import interop, jax, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        first, second = jax.devices("cpu")
        small, large = interop.zeros((4, 4), "float32"), np.ones(1 << 22, "f4")
        for source, copy in [(small, None), (small, False), (small.T, False), (large, None),
                             (jax.numpy.ones(4), None), (small.astype("int4"), None)]:
            placed = interop.convert(source, "jax", device=second, copy=copy)
            assert placed.committed and placed.device == second
            assert interop.convert(placed, "jax", dtype="float16").device == second
            assert interop.convert(placed, "jax", device="cpu") is placed
            assert interop.convert(placed, "jax", device=first).device == first
            free = interop.convert(source, "jax", copy=copy)
            if copy is False and not source.is_contiguous:
                assert free.committed  # Or JAX would ignore its layout.
            else:
                assert (free.astype("f4") + placed.astype("f4")).device == second
        with jax.default_device(second):
            assert interop.convert(small, "jax").device == second
        assert interop.convert(jax.random.key(0), "jax", device=second).device == second
    """)


def test_exports_and_imports_are_alive_at_exit():
    run_script("""
        import jax, numpy as np, torch, interop
        kept = [interop.convert(interop.zeros(64, "float32"), to) for to in ("torch", "jax")]
        kept += [interop.asarray(x) for x in kept] + [interop.zeros(3, "int8").__dlpack__()]
        kept += [kept, kept[1] + 1]
    """)


def test_a_constant_can_be_converted_inside_jit():
    values = interop.asarray([1, -2], dtype="int4")
    assert jax.jit(lambda: interop.convert(values, "jax").astype("int8"))().tolist() == [1, -2]


def test_the_advice_for_64_bit_data_is_safe_to_follow():
    tree = {"ids": np.arange(3), "w": np.float64([0.5])}
    with pytest.raises(TypeError, match=r"dtype=(\{.*\})") as caught:
        interop.convert(tree, "jax")
    advice = ast.literal_eval(re.search(r"dtype=(\{.*\})", str(caught.value))[1])
    assert interop.convert(tree, "jax", dtype=advice)["w"].tolist() == [0.5]
    with pytest.raises(TypeError, match=r"does not fit .* jax_enable_x64$"):
        interop.convert(np.array([2**40 + 5]), "jax")


@pytest.mark.parametrize("source", [aligned(np.arange(6, dtype="f4")), jnp.arange(6.0)])
def test_it_gets_row_major_memory_unless_sharing_is_demanded(source):
    transposed = interop.asarray(source).reshape((2, 3)).T
    saved = safetensors.flax.save({"w": interop.convert(transposed, "jax")})
    assert safetensors.flax.load(saved)["w"].tolist() == transposed.tolist()
    shared = interop.convert(transposed, "jax", copy=False)
    assert shared.unsafe_buffer_pointer() == transposed.data_ptr and shared.committed
    assert shared.tolist() == transposed.tolist()


def loaded(values, folder):
    interop.checkpoint.save(folder, {"w": values})
    return interop.checkpoint.load(folder, "jax")["w"]


def restored(values, folder):
    interop.checkpoint.save(folder, {"w": values})
    template = {"w": jax.ShapeDtypeStruct(values.shape, values.dtype)}
    return interop.checkpoint.restore(template, folder)["w"]


COPIES = {
    "convert": lambda values, _: interop.convert(values, "jax"),
    "cast": lambda values, _: interop.convert(values.astype("f8"), "jax", dtype="float32"),
    "placed": lambda values, _: interop.convert(values, "jax", device=jax.devices()[0]),
    "tree": lambda values, _: interop.convert({"w": values}, "jax")["w"],
    "stack": lambda values, _: interop.stack(list(values), to="jax"),
    "concat": lambda values, _: interop.concat([values[:1], values[1:]], to="jax"),
    "take": lambda values, _: interop.take(values, range(len(values)), to="jax"),
    "prefetch": lambda values, _: next(prefetch([values], "jax")),
    "load": loaded,
    "restore": restored,
}


@jax.jit
def step_until(stop, matrix):
    """Runs until the host sets `stop`, or for some seconds. The index stops XLA hoisting it."""
    return jax.lax.while_loop(
        lambda state: (stop[state[0] % len(stop)] == 0) & (state[0] < 1 << 22),
        lambda state: (state[0] + 1, state[1] @ state[1]),
        (0, matrix),
    )[1]


@contextlib.contextmanager
def a_running_step():
    """It ends when the block does, unless something in the block waits for it."""
    stop = aligned(np.zeros(16, np.int32))
    result = step_until(interop.convert(stop, "jax", copy=False), np.zeros((64, 64), np.float32))
    try:
        yield
        assert not result.is_ready()
    finally:
        stop[:] = 1
        result.block_until_ready()


@pytest.mark.parametrize("how", COPIES)
def test_a_large_copy_neither_waits_for_a_step_nor_compiles_and_can_be_donated(how, tmp_path):
    rows = 65 + list(COPIES).index(how)  # A shape that nothing has been compiled for.
    values = np.arange(rows << 16, dtype=np.float32).reshape(rows, -1)
    with a_running_step(), no_jax_compilation():
        array = COPIES[how](values, tmp_path)
    result = jax.jit(jnp.negative, donate_argnums=0)(array)
    assert array.is_deleted()
    others = [COPIES["convert"](np.zeros_like(values), None) for _ in range(2)]
    assert np.array_equal(result, -values) and values[0, 1] == 1 and not np.any(others[0])


def test_a_large_copy_comes_from_the_allocator_that_was_named_and_works_inside_jit():
    counted, source = interop.memory.Statistics("pool"), np.ones(1 << 22, np.float32)
    kept = interop.convert(source, "jax", allocator=counted)
    assert counted.live_bytes == kept.nbytes
    assert jax.jit(lambda: interop.convert(source, "jax")[-1])() == 1


@pytest.mark.parametrize("copy", [None, True])
def test_what_we_cannot_read_still_goes_from_jax_to_jax(copy):
    tree = {"key": jax.random.key(3), "w": jnp.ones(2)}
    result = interop.convert(tree, "jax", dtype="bfloat16", copy=copy)
    assert result["w"].dtype == jnp.bfloat16 and result["key"] == tree["key"]
    assert (result["key"] is tree["key"]) == (copy is None)
    assert interop.explain(tree, "jax", copy=copy)["key"].copies == bool(copy)
    assert jax.grad(lambda x: interop.convert(x, "jax", copy=copy) * 3)(1.0) == 3
    with pytest.raises(interop.InteropError, match="random key"):
        interop.convert(tree["key"], "jax", dtype="uint32")


def test_a_copy_keeps_a_weak_type_and_a_cast_does_not():
    for weak in (jnp.asarray(2.0), jnp.full(1 << 22, 2.0)):
        copied = interop.convert(weak, "jax", copy=True)
        assert copied.unsafe_buffer_pointer() != weak.unsafe_buffer_pointer()
        product = copied * jnp.ones((), "bfloat16")
        assert product.dtype == "bfloat16" and (product == 2).all() and not copied.committed
        assert not interop.convert(weak, "jax", dtype="float16").weak_type
    assert not interop.stack([jnp.asarray(2.0), jnp.float32(1)]).weak_type


def test_meshes_and_kinds_of_memory():
    run_script("""
        import interop, jax, jax.numpy as jnp, numpy as np, pytest
        from interop.probes import jax_device_put, jax_mesh_settings
        from jax.sharding import NamedSharding, PartitionSpec as P, SingleDeviceSharding
        jax.config.update("jax_num_cpu_devices", 2)
        devices = jax.devices("cpu")
        one, two = jax.make_mesh((1,), ("x",), devices=devices[1:]), jax.make_mesh((2,), ("x",))
        shardings = [SingleDeviceSharding(devices[1]), NamedSharding(one, P("x")),
                     NamedSharding(two, P("x"))]

        def addresses(array):
            return {shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards}

        for sharding in shardings + [each.with_memory_kind("pinned_host") for each in shardings]:
            for size in (4, 1 << 23):
                values = np.arange(size, dtype="f4") % 7
                array = jax.device_put(values, sharding)
                for options in ({"dtype": "float16"}, {"copy": True}):
                    result = interop.convert(array, "jax", **options)
                    assert result.sharding == sharding and result.committed, (sharding, result)
                    assert np.array_equal(result, values)
                    assert not addresses(result) & addresses(array)
            assert interop.convert(array, "jax") is array
            if sharding.memory_kind == "pinned_host":
                with pytest.raises(interop.errors.DeviceError, match="pinned_host"):
                    interop.convert(values, like=array)
            else:
                assert interop.convert(values, like=array).sharding == sharding

        on_one = jax.device_put(jnp.arange(4.0), shardings[1])
        assert interop.take(on_one, [3, 0]).sharding == shardings[1]
        assert interop.take(on_one, np.array(3)).sharding.mesh == one
        assert interop.stack([on_one, on_one]).sharding.mesh == one

        for sharding in shardings:
            weak = jax.device_put(jnp.full(4, 2.0), sharding)
            copied = interop.convert(weak, "jax", copy=True)
            assert weak.weak_type and (copied.weak_type or not jax_device_put())
            assert copied.sharding == sharding and copied.tolist() == [2] * 4
            keys = jax.device_put(jax.random.split(jax.random.key(0), 2), sharding)
            expected = jax.random.key_data(keys).tolist()
            for device in (sharding, NamedSharding(two, P()), devices[1], None):
                source = keys.copy()
                copied = interop.convert(source, "jax", device=device, copy=True)
                assert not addresses(copied) & addresses(source)
                source.delete()
                assert jax.random.key_data(copied).tolist() == expected

        large = np.ones(1 << 22, "f4")
        with jax.set_mesh(two):
            try:
                assert jax.jit(lambda: interop.convert(large, "jax")[-1])() == 1
            except ValueError as error:
                assert "set_mesh" in str(error) and not jax_mesh_settings()
            assert jax.sharding.get_abstract_mesh() == two.abstract_mesh
            pinned = jax.device_put(np.ones(2, "f4"), shardings[2].with_memory_kind("pinned_host"))
            assert interop.convert(pinned, "jax", copy=True).sharding == pinned.sharding
    """)
