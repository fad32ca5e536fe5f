import numpy as np
import pytest

import interop
from interop.delegates import CudaDelegate, DelegatedTensor, DelegateError
from tests.backends.cuda import support


def test_each_side_sees_what_the_other_wrote(a):
    mirrored = DelegatedTensor(CudaDelegate(), 256, "uint8")
    interop.copy(mirrored, 3)
    assert set(interop.convert(mirrored, "cupy").get()) == {3}
    with mirrored.edit_handle() as on_device, a:
        support.slow_fill(on_device.cupy(), 4, a)
    assert set(interop.convert(mirrored, "numpy")) == {4}


def test_a_device_consumer_uses_the_device_side_with_no_download():
    on_device = interop.asarray([1, 2], device="cuda")
    mirrored = DelegatedTensor(CudaDelegate(), 2, "int64", on_device)
    assert interop.asarray(mirrored, device="cuda").data_ptr == on_device.data_ptr
    destination = interop.empty(2, "float32", device="cuda")
    interop.copy(destination, mirrored)
    assert interop.convert(mirrored, "cupy").get().tolist() == destination.tolist() == [1, 2]
    assert mirrored.stale == "host"


def test_a_handle_of_another_shape_is_refused():
    mirrored = DelegatedTensor(CudaDelegate(), 2, "int64", interop.asarray([1], device="cuda"))
    for read in (mirrored.read_host, lambda: interop.copy(interop.asarray(np.ones(2)), mirrored)):
        with pytest.raises(DelegateError, match=r"with shape \(2,\)"):
            read()
