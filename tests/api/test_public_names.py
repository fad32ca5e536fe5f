"""What the released docs promise. Names and optional arguments may be added, but none may go."""

import importlib.metadata
import inspect
import operator
import pickle

import jax
import numpy as np
import pytest
import torch

import interop
from interop import Device, DType, errors
from interop.formats import Limits, ResourceHandle
from tests.support import run_script

CONVERT = """obj, to=None, *, like=None, dtype=None, device=None, order=None, copy=None,
    stream=None, non_blocking=False, allocator=None, saturate=False, ignore_readonly=False"""
ALLOCATE = "shape, dtype, *, like=None, device=None, allocator=None, stream=None, label=None"
JOIN = """items, *, axis=0, to=None, dtype=None, device=None, allocator=None, pad=None,
    pad_to=None, pad_multiple=None, pad_side='right', out=None"""
COPY = "dst_index=None, src_index=None, axis=0, stream=None, non_blocking=False, saturate=False"
SIGNATURES = {
    "convert": CONVERT,
    "explain": CONVERT,
    "asarray": "obj, *, dtype=None, device=None, copy=None, stream=None",
    "from_dlpack": "obj, /, *, device=None, copy=None",
    "empty": ALLOCATE,
    "zeros": ALLOCATE,
    "copy": f"dst, src, *, strict=True, {COPY}",
    "copy_many": f"dsts, srcs, *, {COPY}",
    "take": """obj, index, *, axis=0, to=None, dtype=None, device=None, allocator=None, pad=None,
        pad_to=None, pad_multiple=None, pad_side='right', out=None""",
    "scaled": "values, scale=None, offset=None, *, block=None, dtype='float32'",
    "stack": JOIN,
    "concat": JOIN,
    "borrow": """obj, *, dtype=None, shape=None, order=None, align=None, device=None, stream=None,
        write=False, copy=None""",
    "custom_op": "*, results",
    "bridge": "function, framework, *, results=None, backward=None",
    "Spec": "shape, dtype",
    "framework_of": "obj",
    "register_container": "cls, flatten, unflatten",
    "register_framework": """name, types, *, wrap, unwrap=None, dtypes, strides='row-major',
        alignment=1, devices=('cpu',), readonly='ignored'""",
    "set_num_threads": "n",
    "warm_up": "casts=(), *, saturate=False, device=None, architecture=None",
    "Route": "copies, reason",
    "Tensor.permute": "self, /, *axes",
    "Tensor.reshape": "self, /, shape",
    "Tensor.broadcast_to": "self, /, shape",
    "Tensor.view": "self, /, dtype",
    "Tensor.contiguous": "self, /, *, stream=None",
    "Tensor.astype": "self, /, dtype, *, stream=None, saturate=False",
    "Tensor.to": "self, /, device, *, stream=None, non_blocking=False",
    "Tensor.bitcast": "self, /, dtype, shape=None, *, stream=None",
    "Tensor.numpy": "self, /",
    "Tensor.cupy": "self, /",
    "Tensor.tobytes": "self, /",
    "Tensor.tolist": "self, /",
    "Tensor.is_aligned": "self, /, alignment=64",
    "Tensor.move": "self, /",
    "Tensor.record_stream": "self, /, stream",
    "Tensor.synchronize": "self, /",
    "Tensor.from_buffer": "buffer, dtype, shape, *, strides=None, offset=0",
    "Tensor.__dlpack__": "self, /, *, stream=None, max_version=None, dl_device=None, copy=None",
    "Buffer.wrap": """ptr, nbytes, *, device='cpu', owner=None, deallocator=None,
        deallocator_arg=None, owns_memory=False, readonly=False""",
    "Buffer.from_bytes": "data",
    "Buffer.describe": "self, /",
    "memory.allocator": "name, **options",
    "memory.use": "allocator",
    "memory.stats": "",
    "memory.trim": "",
    "memory.Allocator.acquire": "self, /, nbytes, device, stream, label",
    "memory.Limit": "upstream, max_bytes",
    "memory.Statistics": "upstream",
    "memory.Tracker": "upstream",
    "memory.Tracker.report": "self, /",
    "checkpoint.open": "path, *, verify=True, storage_options=None",
    "checkpoint.load": """path, to=None, *, dtype=None, device=None, copy=True, keys=None,
        allocator=None, progress=None, verify=True, storage_options=None""",
    "checkpoint.save": """path, tree, *, dtype=None, metadata=None, max_shard_bytes=None,
        group=None, fsync=None, progress=None, wait=True""",
    "checkpoint.restore": """template, source, *, strict=True, device=None, progress=None,
        verify=True, storage_options=None""",
    "transfer.share": "obj, *, dtype=None",
    "transfer.prefetch": """iterable, to, *, dtype=None, device=None, depth=2, allocator=None,
        saturate=False""",
    "delegates.DelegatedTensor": "delegate, shape, dtype, handle=None",
    "delegates.DelegatedTensor.read_host": "self, /",
    "delegates.DelegatedTensor.read_handle": "self, /",
    "delegates.DelegatedTensor.edit_host": "self, /",
    "delegates.DelegatedTensor.edit_handle": "self, /, *, discard=False",
    "delegates.DelegatedTensor.set_handle": "self, /, handle, *, holds_values",
    "delegates.DelegatedTensor.release": "self, /",
    "delegates.Delegate.copy_from_handle": "self, /, handle, host",
    "delegates.Delegate.copy_to_handle": "self, /, handle, host",
    "delegates.Delegate.free_handle": "self, /, handle",
    "delegates.Delegate.new_handle": "self, /, like",
    "delegates.Delegate.prepare": "self, /",
    "delegates.OpenClDelegate": "queue=None",
    "delegates.CudaDelegate": "device='cuda'",
    "delegates.load_plugin": "path, options=None",
    "delegates.include_dir": "",
    "formats.to_tensor_proto": "tensor, *, stream=None, limits=Limits()",
    "formats.from_tensor_proto": "data, *, limits=Limits(), keep_unknown=False",
    "formats.Limits": "*, max_bytes=2**32, max_elements=2**26, max_depth=64",
    "formats.ResourceHandle": "",
    "formats.Variant": "type_name, metadata=b'', tensors=()",
    "formats.TensorList": """elements=(), *, element_dtype=None, element_shape=None,
        max_elements=None""",
    "formats.Optional": "components=None",
    "formats.register_variant": "type_name, cls, *, encode, decode",
    "formats.encode_variant": "obj",
    "formats.decode_variant": "variant, *, keep_unknown=False",
    "formats.encode_list": "items",
    "formats.decode_list": "data, count, *, limits=Limits()",
    "formats.message_to_buffer": "message",
    "formats.buffer_to_message": "data, message_type",
    "formats.TfDataType.of": "dtype",
    "formats.TfLiteType.of": "dtype",
    "formats.FlatbufferType.of": "dtype",
    "formats.TfStatus.of": "outcome",
    "formats.TfStatus.check": "self, /, message=''",
    "formats.TfLiteStatus.of": "outcome",
    "formats.TfLiteStatus.check": "self, /, message=''",
    "formats.tflite.Runner": "interpreter",
    "formats.tflite.Runner.set_inputs": "self, /, values, *, quantize=False, stream=None",
    "formats.tflite.Runner.invoke": "self, /",
    "formats.tflite.Runner.output": "self, /, key=0, *, dequantize=False",
    "formats.tflite.Runner.view_output": "self, /, key=0",
    "formats.tflite.shape_and_type": "tensor",
    "formats.tflite.to_bytes": "tensor, *, stream=None",
    "formats.tflite.from_bytes": "data, dtype, shape, *, resources=None, limits=Limits()",
    "formats.tflite.resource_handle": "id",
    "formats.tflite.resource_id": "handle",
}
# An expression in the package's names, and the attributes of its value.
ATTRIBUTES = {
    "Tensor": """shape strides dtype device ndim size nbytes data_ptr buffer readonly is_contiguous
        is_packed can_move T __getitem__ __len__ __iter__ __array__ __array_interface__
        __cuda_array_interface__ __dlpack_device__ __dlpack_c_exchange_api__""",
    "DType": "name itemsize bits",
    "Device": "type index",
    "Spec(1, 'int8')": "shape dtype ndim size",
    "custom_op(results=())(print)": "backward torch_operator",
    "bridge(print, 'numpy', results=())": "backward",
    "Buffer": "ptr nbytes device owns_memory readonly",
    "Buffer.from_bytes(b'a').describe()": """requested_bytes allocated_bytes allocator_name
        allocation_id label ptr has_single_reference""",
    "Route(True, 'why')": "copies reason",
    "memory.Statistics(memory.allocator('pool'))": "live_bytes peak_bytes live_count total_count",
    "transfer.prefetch([], 'numpy')": "close get_state set_state __enter__ __exit__ __next__",
    "checkpoint.Checkpoint": "close __enter__ __exit__ __getitem__ __iter__ __len__",
    "delegates": "DelegateError Delegate.flags DelegatedTensor.stale",
    "formats": "FormatError LimitError",
    "formats.TfDataType.FLOAT": "dtype",
    "formats.FlatbufferType.FLOAT32": "dtype",
    "formats.TfLiteType.FLOAT32": "dtype name flex_name",
    "formats.TfStatus": """OK INVALID_ARGUMENT RESOURCE_EXHAUSTED OUT_OF_RANGE FAILED_PRECONDITION
        INTERNAL CANCELLED DEADLINE_EXCEEDED UNIMPLEMENTED UNKNOWN""",
    "formats.TfLiteStatus": "OK CANCELLED ERROR",
}
ERRORS = {
    "InteropError": [Exception],
    "CopyRequiredError": [BufferError, ValueError],
    "ArgumentError": [ValueError],
    "ArgumentTypeError": [TypeError],
    "NotDLPackError": [TypeError, AttributeError],
    "DTypeError": [TypeError, ValueError],
    "LayoutError": [ValueError],
    "IndexingError": [IndexError],
    "ReadOnlyError": [ValueError],
    "MoveError": [ValueError, RuntimeError],
    "DeviceError": [RuntimeError],
    "ExchangeError": [BufferError],
    "UnsupportedSourceError": [BufferError, TypeError, ValueError],
    "OutOfMemoryError": [MemoryError],
    "MissingFrameworkError": [ImportError],
    "FormatError": [ValueError],
    "LimitError": [errors.FormatError],
    "MissingFileError": [FileNotFoundError],
    "DownloadError": [OSError],
    "MissingKeyError": [KeyError],
    "MismatchError": [ValueError],
    "GradientError": [RuntimeError],
    "PeerError": [RuntimeError],
    "StatusError": [RuntimeError],
    "DelegateError": [RuntimeError],
}
# As version 0.2.0 wrote them. tests/transfer/golden has the tensors.
PICKLES = {
    b"cinterop.core.native\nas_dtype\n(Vint8\ntR.": DType("int8"),
    b"cinterop.core.native\nas_device\n(Vcuda:1\ntR.": Device("cuda:1"),
    b"ccopy_reg\n_reconstructor\n(cinterop.core.route\nRoute\nc__builtin__\nobject\nNtR"
    b"(lI01\naVwhy\nab.": interop.Route(True, "why"),
    b"ccopy_reg\n_reconstructor\n(cinterop.core.resource\nResourceHandle\nc__builtin__\nobject\nNtR"
    b"(lV\naV\naVa\naI0\naV\na(tab.": ResourceHandle(name="a"),
}


def signature_of(parameters):
    return inspect.signature(eval(f"(lambda {parameters}: None)", {"Limits": Limits}))


def assert_takes_every_call(now, released):
    """Each way to pass the released arguments binds them to the same parameters and defaults."""
    positional = [p for p in released.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    required = {name: 0 for name, p in released.parameters.items() if p.default is p.empty}
    for index, (name, old) in enumerate(released.parameters.items()):
        if old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD):
            assert old.kind in [new.kind for new in now.parameters.values()], name
            del required[name]
            continue
        assert name in now.parameters
        new = now.parameters[name]
        assert new.kind in (old.kind, old.POSITIONAL_OR_KEYWORD), name
        assert old not in positional or list(now.parameters).index(name) == index, name
        assert old.default is old.empty or new.default == old.default, name
    for name, new in now.parameters.items():
        variadic = new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD)
        assert variadic or new.default is not new.empty or name in required, name


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_documented_call_still_works(name):
    function = operator.attrgetter(name)(interop)
    assert_takes_every_call(inspect.signature(function), signature_of(SIGNATURES[name]))


@pytest.mark.parametrize("now", ["a, b=1, *, c=2, d=3", "a=0, b=1, *, c=2", "a, b=1, c=2, **more"])
def test_a_signature_may_grow(now):
    assert_takes_every_call(signature_of(now), signature_of("a, b=1, *, c=2"))


@pytest.mark.parametrize(
    "now",
    [
        *("a, b=1", "x, b=1, *, c=2", "a, b=1, *, c=3", "a, b, *, c=2", "a, b=1, *, c=2, d"),
        *("a, *, b=1, c=2", "a, /, b=1, *, c=2", "a, d=3, b=1, *, c=2"),
    ],
)
def test_a_signature_that_breaks_a_call_is_noticed(now):
    with pytest.raises(AssertionError):
        assert_takes_every_call(signature_of(now), signature_of("a, b=1, *, c=2"))


@pytest.mark.parametrize("expression", ATTRIBUTES)
def test_the_documented_attributes_are_there(expression):
    owner = eval(expression, {name: getattr(interop, name) for name in interop.__all__})
    operator.attrgetter(*ATTRIBUTES[expression].split())(owner)


@pytest.mark.parametrize("stored", PICKLES, ids=lambda stored: type(PICKLES[stored]).__name__)
def test_a_stored_pickle_still_opens(stored):
    loaded = pickle.loads(stored)
    assert loaded == PICKLES[stored] and type(loaded) is type(PICKLES[stored])


def test_a_stored_tensor_names_a_function_that_is_still_there():
    rebuild = pickle.loads(b"cinterop.transfer.pickling\nrebuild\n.")
    header = {"version": 1, "dtype": "int8", "shape": (2,), "axes": (0,), "packed": False}
    assert rebuild(header | {"readonly": True, "device": "cpu"}, b"\1\2").tolist() == [1, 2]


def test_a_star_import_gives_every_public_name():
    """In a new process, where the packages that load at first use have not been imported."""
    names = run_script("from interop import *; print(*dir())").split()
    documented = {name.partition(".")[0] for name in SIGNATURES}
    others = {"DType", "Device", "InteropError", "CopyRequiredError", "errors"}
    assert documented | others <= set(names)


def test_the_version_is_the_distributions():
    assert interop.__version__ == importlib.metadata.version("tensor-interop")


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_ours_and_a_built_in_one(name):
    error = getattr(errors, name)
    assert all(issubclass(error, base) for base in (interop.InteropError, *ERRORS[name]))
    loaded = pickle.loads(pickle.dumps(error("why")))
    assert (type(loaded), str(loaded), error.__module__) == (error, "why", "interop.errors")


def test_other_packages_give_the_same_error_classes():
    for name in ("CopyRequiredError", "formats.FormatError", "formats.LimitError"):
        assert operator.attrgetter(name)(interop) is getattr(errors, name.rpartition(".")[2])
    assert interop.delegates.DelegateError is errors.DelegateError


@pytest.mark.parametrize("spec", ["float32", np.float32, np.dtype("f4"), torch.float32])
def test_dtype_takes_any_frameworks_spelling(spec):
    dtype = DType(spec)
    assert dtype is interop.empty(1, "float32").dtype is DType(dtype) is eval(repr(dtype))
    assert (dtype.name, dtype.itemsize, dtype.bits) == ("float32", 4, 32)


def test_device_takes_any_frameworks_spelling():
    device = Device("cuda:1")
    assert (device.type, device.index, device) == ("cuda", 1, "cuda:1")
    assert device is Device(torch.device("cuda", 1)) is Device(device) is eval(repr(device))
    assert Device("cpu") is Device(jax.devices("cpu")[0]) is interop.empty(1, "int8").device


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("DType('float33')", errors.DTypeError, "unknown dtype 'float33'"),
        ("DType(None)", errors.DTypeError, "unknown dtype None"),
        ("DType([])", errors.DTypeError, "unknown dtype"),
        ("DType('>f4')", errors.DTypeError, "byte order"),
        ("DType()", errors.ArgumentTypeError, "takes one name"),
        ("DType('int8', 'int8')", errors.ArgumentTypeError, "takes one name"),
        ("DType(spec='int8')", errors.ArgumentTypeError, "takes one name"),
        ("DType('int8', align=True)", errors.ArgumentTypeError, "takes one name"),
        ("Device('gpu')", errors.ArgumentError, "unknown device 'gpu'"),
        ("Device('cuda:-1')", errors.ArgumentError, "unknown device"),
        ("Device('cuda:99999999999')", errors.ArgumentError, "unknown device"),
        ("Device(1)", errors.ArgumentTypeError, "a device is a string"),
        ("Device()", errors.ArgumentTypeError, "takes one name"),
        ("Device('cuda', 1)", errors.ArgumentTypeError, "takes one name"),
        ("Device('cuda', index=1)", errors.ArgumentTypeError, "takes one name"),
    ],
)
def test_a_bad_argument_to_a_constructor_is_named(call, error, message):
    with pytest.raises(error, match=message):
        eval(call)


@pytest.mark.parametrize(
    ("cls", "name", "other"), [(DType, "int8", "bool"), (Device, "cpu", "cuda")]
)
def test_there_is_no_way_to_a_blank_or_changed_instance(cls, name, other):
    assert cls.__new__(cls, name) is cls(name)
    for make in (cls.__new__, object.__new__):
        with pytest.raises(TypeError):
            make(cls)
    with pytest.raises(TypeError):
        type("Subclass", (cls,), {})
    cls(name).__init__(other)
    assert str(cls(name)) == name
