"""Where the frameworks' releases differ. `make test-versions` runs this on old ones too."""

import gc
import os
import sys
import weakref

import jax
import ml_dtypes
import numpy as np
import onnx
import pyarrow as pa
import pytest
import tensorflow as tf
import torch

import interop
from interop.frameworks.jax import adapter as jax_adapter
from interop.frameworks.jax import memory as jax_memory
from interop.frameworks.versions import is_too_old
from interop.probes import jax_device_put
from interop.transfer import prefetch
from tests.frameworks.natives import NATIVES, onnx_session, release
from tests.support import aligned, run_script

TOO_OLD = {
    "torch": ("2.3.1+cu121", "2.4"),
    "jax": ("0.4.34", "0.4.35"),
    "tensorflow": ("2.17.1", "2.18"),
    "pyarrow": ("16.1.0", "17"),
    "onnxruntime": ("1.19.2", "1.20"),
}


def test_a_release_that_is_too_old_is_refused_as_source_and_as_target():
    printed = run_script(f"""
        import sys, types, numpy as np, interop
        for name, (version, _) in {TOO_OLD}.items():
            sys.modules[name] = types.SimpleNamespace(__version__=version, __spec__=None)
            theirs = type("Array", (), {{"__module__": name}})()
            for source, to in ((np.ones(1), name), ([theirs], "numpy")):
                try:
                    interop.convert(source, to)
                except interop.errors.MissingFrameworkError as error:
                    print(error)
    """)
    for name, (version, oldest) in TOO_OLD.items():
        assert printed.count(f"needs {name} {oldest} or later, and this is {version};") == 2


@pytest.mark.parametrize("version", ["2.4.0", "2.4.0a0+git1", "2.10.0.dev1", "10.0", "0.0.0", "?"])
def test_later_and_unknown_versions_are_accepted(version):
    assert not is_too_old("torch", version)


def test_arrows_mapped_file_is_never_written(tmp_path):
    (path := tmp_path / "values").write_bytes(np.ones(16, np.int32).tobytes())
    with pa.memory_map(str(path)) as file:
        column = pa.Array.from_buffers(pa.int32(), 16, [None, file.read_buffer()])
        with pytest.raises(interop.CopyRequiredError, match="read-only"):
            interop.convert(column, "torch", copy=False)
        with pytest.raises(interop.errors.ReadOnlyError):
            interop.copy(column, 0)
        assert not interop.convert(column, "torch").zero_().any()
        assert column.to_pylist() == [1] * 16


def test_arrows_unusual_columns():
    no_buffer = pa.Array.from_buffers(pa.int8(), 0, [None, None])
    assert interop.convert(no_buffer, "torch").shape == (0,)
    rows = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2))
    row, name = interop.convert([rows[1], pa.scalar("name")], "numpy")
    assert (row.tolist(), name) == ([[4, 5], [6, 7]], pa.scalar("name"))
    for views in (pa.array(["é"], pa.string_view()), pa.array([b"\0"], pa.binary_view())):
        assert interop.convert(views, "pyarrow", copy=True).equals(views)


@pytest.mark.parametrize("dtype", ["float32", "bool", "float8_e4m3fn"])
def test_an_io_binding_keeps_its_input_alive(dtype):
    source = np.ones(1 << 16, getattr(ml_dtypes, dtype, dtype))
    session = onnx_session("Cast", onnx.helper.np_dtype_to_tensor_dtype(source.dtype))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", interop.convert(source, "onnxruntime"))
    binding.bind_output("y")
    shared, memory = not interop.explain(source, "onnxruntime").copies, weakref.ref(source)
    del source
    assert (memory() is not None) == shared
    session.run_with_iobinding(binding)
    assert (binding.copy_outputs_to_cpu()[0] == 1).all()


def test_a_view_keeps_an_ort_value_alive():
    value = NATIVES["onnxruntime"].make(np.ones(1 << 20, np.float32))
    view = interop.convert(value, "numpy", copy=False)
    del value
    gc.collect()
    NATIVES["onnxruntime"].make(np.zeros(1 << 20, np.float32))
    assert view.all()


def test_tensorflows_variables_and_quantized_types_are_read():
    assert interop.asarray(tf.Variable([1.0, 2.0])).tolist() == [1, 2]
    quantized = interop.asarray(tf.constant([1, -2], tf.qint8))
    assert (quantized.dtype, quantized.view("int8").tolist()) == ("qint8", [1, -2])


def test_float8_keeps_torchs_view_and_its_version():
    source = torch.arange(6.0).reshape(2, 3).to(torch.float8_e5m2).T[1:]
    array = interop.convert(source, "numpy", copy=False)
    assert array.astype(np.float32).tolist() == [[1, 4], [2, 5]]
    interop.copy(source, 8)
    assert source._version == 1 and interop.convert(array, "torch").float().eq(8).all()


@pytest.mark.parametrize("size", [64, 16 << 20])
@pytest.mark.parametrize("copy", [None, False])
def test_donation_on_the_host_leaves_the_source_alone(size, copy):
    source = aligned(np.ones(size, np.uint8))
    result = jax.jit(lambda x: x + 1, donate_argnums=0)(interop.convert(source, "jax", copy=copy))
    assert result[-1] == 2 and source[-1] == 1


def test_jax_gets_plain_arrays_inside_jit():
    source = aligned(np.ones((2, 8), np.float32))

    def constants():
        arrays = [interop.convert(source, "jax", copy=copy) for copy in (None, False)]
        arrays.append(jax_memory.unstaged(jax_adapter._from_dlpack(interop.asarray(source))))
        assert not any(isinstance(array, jax.core.Tracer) for array in arrays)
        return sum(arrays)

    assert (jax.jit(constants)() == 3).all()


def test_what_the_gpu_relies_on_holds_for_the_real_jax_on_the_host():
    """Its own copy has the same bits elsewhere, and an exported array's memory is not donated."""
    (device,) = (own := jax.numpy.full(64, np.nan)).devices()
    with jax.debug_nans(True):
        copy = jax_memory.unstaged(own)
    assert copy.unsafe_buffer_pointer() != own.unsafe_buffer_pointer() and np.isnan(copy).all()

    own = jax.numpy.ones(64).block_until_ready()
    address, references = own.unsafe_buffer_pointer(), sys.getrefcount(own)
    array = jax_adapter._undonatable(own, device, False)
    assert array.unsafe_buffer_pointer() == address and array.committed != bool(jax_device_put())
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(array).unsafe_buffer_pointer() != address
    del array
    gc.collect()
    assert sys.getrefcount(own) == references


def test_a_transposed_array_is_shared_only_if_jax_reads_it_rightly():
    source = aligned(np.arange(6, dtype=np.float32).reshape(2, 3)).T
    try:
        shared = interop.convert(source, "jax", copy=False)
    except interop.CopyRequiredError:
        assert release(jax) < (0, 8)
        return
    for array in (shared, jax_adapter._undonatable(shared, shared.device, True)):
        assert (array + 0).tolist() == array.tolist() == source.tolist()


def test_jaxs_own_memory_is_on_one_device_under_a_mesh():
    script = """
        import jax, numpy as np, interop
        from interop.frameworks.jax import adapter, memory as jax_memory

        first, second = jax.devices("cpu")
        mesh = jax.sharding.Mesh([first, second], ["x"])
        use = getattr(jax, "set_mesh", None) or getattr(jax.sharding, "use_mesh", lambda m: m)
        with use(mesh):
            large = interop.convert(np.ones(1 << 22, "f4"), "jax", device=second)
            copy = jax_memory.unstaged(adapter._from_dlpack(interop.zeros(16, "float32")))
            assert adapter._RELEASE < (0, 5, 3) or not jax.sharding.get_abstract_mesh().empty
        assert (large.device, copy.device, large[-1], copy[-1]) == (second, first, 1, 0)
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    run_script(script, environment=os.environ | flags)


def test_prefetch_carries_the_loops_modes_to_its_thread():
    def modes():
        while True:
            is_wide = jax.dtypes.canonicalize_dtype(float) == np.float64
            yield np.array([is_wide, torch.is_autocast_enabled("cpu"), torch.is_grad_enabled()])

    enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
    with enable_x64(), torch.autocast("cpu"), torch.no_grad(), prefetch(modes(), "numpy") as items:
        assert [next(items).tolist() for _ in range(4)] == [[True, True, False]] * 4
