"""Device tensors into the formats, and the element types that a device refuses."""

import cupy
import numpy as np
import pytest

import interop
from interop.formats import from_tensor_proto, tflite, to_tensor_proto
from tests.backends.cuda import support

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.needs("google.protobuf")
def test_a_strided_device_tensor_is_encoded():
    on_device = cupy.asarray(VALUES).T[::2]
    assert bytes(to_tensor_proto(on_device)) == bytes(to_tensor_proto(VALUES.T[::2]))
    packed = tflite.to_bytes(interop.asarray([1, -2, 7], dtype="int4", device="cuda"))
    assert bytes(packed) == b"\xe1\x07"


@pytest.mark.needs("google.protobuf")
def test_encoding_waits_for_the_stream(a):
    source, late = cupy.asarray(VALUES), cupy.asarray(0 * VALUES)
    support.synchronize_devices()
    support.stall(a)
    late.data.copy_from_device_async(source.data, source.nbytes, a)
    with a:
        assert from_tensor_proto(to_tensor_proto(late, stream=a)).tolist() == VALUES.tolist()


@pytest.mark.needs("ai_edge_litert")
def test_a_device_tensor_fills_an_interpreter():
    from tests.formats.models import pass_through

    runner = tflite.Runner(pass_through("FLOAT16", [6, 4]))
    runner.set_inputs([cupy.asarray(VALUES).T])
    runner.invoke()
    assert runner.output().tolist() == VALUES.T.tolist()


@pytest.mark.needs("google.protobuf")
def test_quantized_tensors_go_to_the_device_and_back():
    tensor = interop.asarray([[-1, 2], [3, 4]], dtype="qint16", device="cuda")
    back = from_tensor_proto(to_tensor_proto(tensor.T))
    assert (back.dtype, back.tolist()) == ("qint16", [[-1, 3], [2, 4]])


@pytest.mark.parametrize("dtype", ["string", "variant", "resource"])
@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.to("cuda"),
        lambda t: t.to("pinned"),
        lambda t: t.cupy(),
        lambda t: interop.explain(t, "cupy"),
        lambda t: interop.empty(2, t.dtype, device="cuda"),
        lambda t: interop.copy(cupy.empty(2, np.uint64), t),
        lambda t: interop.copy_many([cupy.empty(2, np.uint64)], [t]),
        lambda t: t.__dlpack__(dl_device=(2, 0)),
    ],
)
def test_the_gpu_refuses_objects_by_name(dtype, call):
    with pytest.raises(interop.InteropError, match=dtype):
        call(interop.zeros(2, dtype))


def test_in_a_tree_text_passes_through_and_other_objects_are_refused():
    text = interop.asarray([b"label"], dtype="string")
    assert interop.convert([VALUES, text], "cupy")[1].tolist() == [b"label"]
    for dtype in ("variant", "resource"):
        with pytest.raises(interop.InteropError, match=dtype):
            interop.convert([VALUES, interop.zeros(2, dtype)], "cupy")
